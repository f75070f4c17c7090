"""PODNet's distillation of feature maps (Douillard et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.losses.precision import full_precision


@full_precision
def pooled_outputs_distance(maps: Tensor, past: Tensor) -> Tensor:
    """Compare where each channel's energy lies, by row and by column."""

    def profile(values: Tensor) -> Tensor:
        energy = values.square()
        return F.normalize(torch.cat([energy.sum(3), energy.sum(2)], dim=2).flatten(1))

    return (profile(maps) - profile(past)).norm(dim=1).mean()
