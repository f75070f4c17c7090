"""PCA and whitening."""

from torch import Tensor

from everlearn.ops.pca import Axes, principal_axes
from everlearn.ops.projection import Projection

WIDTH = 512
SAMPLES_PER_AXIS = 4
LEAST_VARIANCE = 1e-4  # as a share of the largest; below it, whitening would magnify rounding


def paper_pca(vectors: Tensor, embedding_width: int) -> Projection | None:
    """Centred PCA with no whitening, skipped unless it would reduce something."""
    count = min(WIDTH, embedding_width)
    if count >= min(vectors.shape):
        return None
    axes = principal_axes(vectors, count)
    return Projection(axes.mean.numpy(), axes.directions.numpy(), normalise=False)


def whitening_axes(vectors: Tensor, exact: bool = True) -> Axes:
    """As many axes as the sample can estimate."""
    count = max(1, min(WIDTH, len(vectors) // SAMPLES_PER_AXIS, vectors.shape[1]))
    return principal_axes(vectors, count, exact)


def whitening(axes: Axes, strength: float) -> Projection:
    """Shrink the leading axes towards the last one: not at all at strength 0, fully at 1."""
    variances = axes.variances.clamp(min=LEAST_VARIANCE * float(axes.variances[0]) + 1e-12)
    scales = (variances[-1] / variances) ** (strength / 2)
    keep_rest = len(scales) < min(WIDTH, len(axes.mean))
    return Projection.along(
        axes.mean.numpy(), axes.directions.numpy(), scales.numpy(), keep_rest, True
    )
