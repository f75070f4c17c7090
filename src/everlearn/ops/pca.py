"""The directions in which vectors vary most."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.hardware import seeded

ROUNDING = 1e-6


@dataclass(frozen=True)
class Axes:
    """The mean, and the leading principal directions (as columns) with their sums of squares."""

    mean: Tensor
    directions: Tensor
    variances: Tensor


def principal_axes(vectors: Tensor, count: int, exact: bool = True) -> Axes:
    if vectors.is_mps:  # not every supported torch has these decompositions there
        axes = principal_axes(vectors.cpu(), count, exact)
        return Axes(*(part.to(vectors.device) for part in vars(axes).values()))
    mean = vectors.mean(0)
    centred = vectors - mean
    rows, width = centred.shape
    if not exact and min(rows, width) > 2 * count:
        with seeded(0, device=vectors.device):
            _, singular, directions = torch.svd_lowrank(centred, q=count + count // 8, niter=1)
        return Axes(mean, directions[:, :count], singular[:count] ** 2)
    # Whichever of the two Gram matrices is smaller has the same spectrum.
    gram = centred.T @ centred if width <= rows else centred @ centred.T
    variances, directions = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(gram))
    if width > rows:
        directions = F.normalize(centred.T @ directions, dim=0)
        directions *= variances > ROUNDING * variances[0]  # or noise would pass for a direction
    return Axes(mean, directions, variances.clamp(min=0))
