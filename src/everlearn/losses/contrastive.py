"""Losses on cosine similarity."""

from collections.abc import Sequence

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


def contrastive_alignment(
    predicted: Sequence[Tensor], past: Sequence[Tensor], temperature: float
) -> Tensor:
    """Over all views, each prediction picks its own past embedding, and the reverse (CaSSLe)."""
    first, second = torch.cat([*predicted]), torch.cat([*past])
    return pick_own(first, second, temperature, both_ways=True)


@full_precision
def supervised_contrastive(z: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Every other embedding with the same label is a positive (Khosla et al. 2020)."""
    itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
    logits = cosine_logits(z, z, temperature)
    positives = (labels[:, None] == labels) & ~itself
    pull = (logits * positives).sum(1) / positives.sum(1)
    return (logits.masked_fill(itself, -torch.inf).logsumexp(1) - pull).mean()


@full_precision
def info_nce(query: Tensor, key: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Each query picks its key against unit `negatives`, one direction of MoCo (He et al. 2020)."""
    query = F.normalize(query) / temperature
    positive = (query * F.normalize(key)).sum(1)
    return (torch.logaddexp(positive, (query @ negatives.T).logsumexp(1)) - positive).mean()


@full_precision
def pick_own(
    anchors: Tensor, candidates: Tensor, temperature: float, both_ways: bool = False
) -> Tensor:
    """Anchor i picks candidate i."""
    logits = cosine_logits(anchors, candidates, temperature)
    own = torch.arange(len(logits), device=logits.device)
    loss = F.cross_entropy(logits, own)
    return (loss + F.cross_entropy(logits.T, own)) / 2 if both_ways else loss


@full_precision
def against_both_models(
    anchors: Tensor, positives: Tensor, present: Tensor, past: Tensor, temperature: float
) -> Tensor:
    """PNR's contrast (Cha et al. 2024): anchor i's rivals are both models' other embeddings."""
    itself = torch.eye(len(anchors), dtype=torch.bool, device=anchors.device).repeat(1, 2)
    rivals = cosine_logits(anchors, torch.cat([present, past]), temperature)
    pull = F.cosine_similarity(anchors, positives) / temperature
    return (rivals.masked_fill(itself, -torch.inf).logsumexp(1) - pull).mean()
