"""Losses on cosine similarity."""

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.losses.precision import full_precision


def cosine_logits(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """Every row of `a` against every row of `b`. Leading batch axes are kept."""
    return (F.normalize(a, dim=-1) / temperature) @ F.normalize(b, dim=-1).mT


@full_precision
def cosine_distance(prediction: Tensor, target: Tensor) -> Tensor:
    """2 − 2·cos, one direction of BYOL (Grill et al. 2020)."""
    return 2 - 2 * (F.normalize(prediction) * F.normalize(target)).sum(1).mean()


@full_precision
def simclr(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """Each of the 2N embeddings picks its partner among the others (Chen et al. 2020)."""
    both = torch.cat([a, b])
    logits = cosine_logits(both, both, temperature).fill_diagonal_(-torch.inf)
    return F.cross_entropy(logits, torch.arange(len(both), device=a.device).roll(len(a)))


@full_precision
def contrastive_alignment(predicted: Tensor, past: Tensor, temperature: float) -> Tensor:
    """Each prediction picks its own past embedding, and the reverse (Fini et al. 2022)."""
    logits = cosine_logits(predicted, past, temperature)
    own = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2
