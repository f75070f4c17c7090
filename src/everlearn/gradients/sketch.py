"""A gradient's short stand-in, computed from its factors."""

import torch
from torch import Tensor, nn

from everlearn.gradients.engine import Factors

DIAGONALS = 4
MOST_ROWS = 1024


class Sketch(nn.Module):
    """Four diagonals of PᵀGQ, for random orthogonal P and Q: Σ (δP) ∘ (aQ), at four offsets.

    Rotation spreads G evenly over the entries, so any of them preserve its inner products up to
    scale. Four diagonals of one rotation cost a quarter of the products of four rotations.
    """

    left: Tensor
    right: Tensor

    def __init__(self, outputs: int, inputs: int, has_bias: bool) -> None:
        super().__init__()
        rows = min(outputs, MOST_ROWS)
        columns = min(max(inputs, rows + DIAGONALS - 1), 2 * rows + DIAGONALS)
        self.width = DIAGONALS * rows
        for name, shape in (("left", (outputs, rows)), ("right", (inputs + has_bias, columns))):
            self.register_buffer(name, nn.init.orthogonal_(torch.empty(shape)).bfloat16())

    def forward(self, factors: Factors) -> Tensor:
        dtype, width = factors.deltas.dtype, factors.inputs.shape[-1]
        left, right = self.left.to(dtype), self.right.to(dtype)
        rows = factors.deltas @ left
        columns = factors.inputs.to(dtype) @ right[:width]
        if len(right) > width:
            columns += right[width]
        count = rows.shape[-1]
        step = (columns.shape[-1] - count) // (DIAGONALS - 1)
        windows = [columns[..., n * step : n * step + count] for n in range(DIAGONALS)]
        return torch.cat([(rows * window).sum(1) for window in windows], dim=1).float()
