"""The directions in which vectors vary most."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDING = 1e-6


@dataclass(frozen=True)
class Axes:
    """The mean, and the leading principal directions (as columns) with their sums of squares."""

    mean: Tensor
    directions: Tensor
    variances: Tensor


def principal_axes(vectors: Tensor, count: int) -> Axes:
    if vectors.is_mps:  # not every supported torch has these decompositions there
        axes = principal_axes(vectors.cpu(), count)
        return Axes(*(part.to(vectors.device) for part in vars(axes).values()))
    mean = vectors.mean(0)
    centred = vectors - mean
    rows, width = centred.shape
    # Whichever of the two Gram matrices is smaller has the same spectrum.
    gram = centred.T @ centred if width <= rows else centred @ centred.T
    variances, directions = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(gram))
    if width > rows:
        directions = F.normalize(centred.T @ directions, dim=0)
        directions *= variances > ROUNDING * variances[0]  # or noise would pass for a direction
    return Axes(mean, directions, variances.clamp(min=0))
