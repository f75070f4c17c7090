"""VICReg (Bardes et al. 2022) and Barlow Twins (Zbontar et al. 2021).

Both penalise the off-diagonal of a D×D matrix, which need not be formed when N < D.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.losses.precision import full_precision, widen


class _Gram(torch.autograd.Function):
    """ZZᵀ, whose symmetry saves one of the two products that autograd would run."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        return z @ z.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.T) @ ctx.saved_tensors[0]


def off_diagonal_energy(a: Tensor, b: Tensor, diagonal: Tensor) -> Tensor:
    """The sum of squares off the `diagonal` of AᵀB, by ‖AᵀB‖² = Σ AAᵀ ∘ BBᵀ where that is less."""
    count, width = a.shape
    if count >= width:
        # Here the diagonal can be nearly all of the total, so subtracting it would cancel.
        return widen(a.T @ b).fill_diagonal_(0).square().sum()
    gram = widen(_Gram.apply(a))
    total = (gram * (gram if b is a else widen(_Gram.apply(b)))).sum()
    return (total - diagonal.square().sum()).clamp(min=0)


@full_precision
def invariance(a: Tensor, b: Tensor) -> Tensor:
    return F.mse_loss(a, b)


@full_precision
def variance_and_covariance(z: Tensor) -> tuple[Tensor, Tensor]:
    """VICReg's two regularisers for one branch."""
    count, width = z.shape
    centred = z - z.mean(0)
    squares = (centred * centred).sum(0)
    variance = F.relu(1 - (squares / (count - 1) + 1e-4).sqrt()).mean()
    return variance, off_diagonal_energy(centred, centred, squares) / ((count - 1) ** 2 * width)


def barlow_twins(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Σ(1 − Cᵢᵢ)² and the sum of the other Cᵢⱼ², for the cross-correlation C.

    Standardised values are small, so their products may stay in bfloat16. Sums are widened.
    """
    count = len(a)
    if not a.dtype == b.dtype == torch.bfloat16:
        a, b = widen(a), widen(b)
    with torch.autocast(a.device.type, enabled=False):
        a, b = (F.batch_norm(z, None, None, training=True) for z in (a, b))
        diagonal = widen(a * b).sum(0)
        off_diagonal = off_diagonal_energy(a, b, diagonal)
    return (1 - diagonal / count).square().sum(), off_diagonal / count**2
