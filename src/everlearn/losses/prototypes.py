"""Losses on scores against prototypes: SwAV (Caron et al. 2020) and DINO (Caron et al. 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.losses.precision import full_precision


@torch.no_grad()
@full_precision
def sinkhorn(scores: Tensor, epsilon: float, rounds: int) -> Tensor:
    """Soft assignments that use every prototype about equally. Each row sums to 1."""
    assignments = ((scores - scores.max()) / epsilon).exp()
    for _ in range(rounds):
        assignments = assignments / assignments.sum(0, keepdim=True)
        assignments = assignments / assignments.sum(1, keepdim=True)
    return assignments


@full_precision
def soft_cross_entropy(scores: Tensor, targets: Tensor, temperature: float) -> Tensor:
    return F.cross_entropy(scores / temperature, targets)
