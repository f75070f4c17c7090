"""PCA and whitening."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.ops.pca import Axes, principal_axes

WIDTH = 512
SAMPLES_PER_AXIS = 4
LEAST_VARIANCE = 1e-4  # as a share of the largest; below it, whitening would magnify rounding


class Projection(nn.Module):
    """Centre, and scale along some directions. The rest of the space is dropped or kept."""

    mean: Tensor
    directions: Tensor
    scales: Tensor

    def __init__(self, keep_rest: bool, normalise: bool) -> None:
        super().__init__()
        self.keep_rest, self.normalise = keep_rest, normalise
        for name in ("mean", "directions", "scales"):
            self.register_buffer(name, torch.empty(0))

    def along(self, axes: Axes, scales: Tensor) -> "Projection":
        self.mean, self.directions, self.scales = axes.mean, axes.directions.half(), scales
        return self

    def forward(self, vectors: Tensor) -> Tensor:
        centred, directions = vectors - self.mean, self.directions.float()
        along = centred @ directions
        if self.keep_rest:
            result = torch.addmm(centred, along * (self.scales - 1), directions.T)
        else:
            result = along * self.scales
        return F.normalize(result) if self.normalise else result


def paper_pca(vectors: Tensor, embedding_width: int) -> Projection | None:
    """Centred PCA with no whitening, skipped unless it would reduce something."""
    count = min(WIDTH, embedding_width)
    if count >= min(vectors.shape):
        return None
    axes = principal_axes(vectors, count)
    return Projection(keep_rest=False, normalise=False).along(axes, torch.ones_like(axes.variances))


def whitening_axes(vectors: Tensor, exact: bool = True) -> Axes:
    """As many axes as the sample can estimate."""
    count = max(1, min(WIDTH, len(vectors) // SAMPLES_PER_AXIS, vectors.shape[1]))
    return principal_axes(vectors, count, exact)


def whitening(axes: Axes, strength: float) -> Projection:
    """Shrink the leading axes towards the last one: not at all at strength 0, fully at 1.

    A small sample spans little of the space, so then the rest is kept for items unlike it.
    """
    variances = axes.variances.clamp(min=LEAST_VARIANCE * float(axes.variances[0]) + 1e-12)
    scales = (variances[-1] / variances) ** (strength / 2)
    keep_rest = len(scales) < min(WIDTH, len(axes.mean))
    return Projection(keep_rest, normalise=True).along(axes, scales)
