"""VICReg in closed form.

For a linear map on frozen features, VICReg's optimum is a generalised eigenproblem (Balestriero
and LeCun 2022): keep the directions in which items vary most, for how little their views and
neighbours do. This solves it, and then keeps as much of the model's own vector as the data asks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from everlearn.boosting.statistics import Statistics
from everlearn.models.architecture import MEAN
from everlearn.ops.projection import Projection

WIDTH, WIDTH_PER_TASK, MOST_WIDTH = 384, 128, 768
STEEPNESS = 0.08
"""Each axis is scaled by its variance to this power."""
RIDGE_WIDTH = 1152  # the ridge is a share of the noise that each of so many features would have
OWN_TRUST, SCARCE_COUNT = 0.035, 1500


@dataclass(frozen=True)
class Shape:
    """The constants that suit a modality, whose views hide more or less of what matters."""

    ridge: float
    view_weight: float
    """Of views against neighbours."""
    sharpness: float
    """How strongly an axis is scaled by the share of its variance that neighbours share."""
    gives_way: bool = True
    """To the model's own vector, for items unlike all that were learnt."""
    early_trust: float = 1
    """In the means of earlier stages. An image's hold its style, which no view changes, so their
    neighbours agree better than they deserve."""

    def trust(self, blocks: Iterable[str]) -> list[float]:
        return [self.early_trust if name.startswith(f"{MEAN}@") else 1 for name in blocks]


SHAPES = {
    "image": Shape(ridge=0.15, view_weight=0.5, sharpness=0.0, early_trust=0.7),
    "audio": Shape(ridge=1.0, view_weight=0.5, sharpness=0.5),
    "text": Shape(ridge=3.0, view_weight=0.15, sharpness=1.0, gives_way=False),
}


def solve(
    statistics: Statistics,
    widths: Sequence[int],
    shape: Shape,
    width: int | None = None,
    own_weight: float | None = None,
) -> Projection:
    """The projection of features whose blocks are `widths` wide, the model's own vector first.

    `own_weight` is how much of that vector is kept beside it. Unset, the data decides. `width`
    counts the projection's axes: unset, there are more for each task.
    """
    width = width or min(MOST_WIDTH, WIDTH + WIDTH_PER_TASK * (len(statistics.centres) - 1))
    scales = block_weights(statistics).repeat_interleave(torch.tensor(widths))
    total, views, neighbours = (
        matrix * scales * scales[:, None]
        for matrix in (statistics.covariance, statistics.views, statistics.neighbours)
    )
    kept = own_share(statistics) if own_weight is None else own_weight
    # With no vector of the model's to lean on, few items must get a milder projection.
    ridge = shape.ridge * (1 if kept else 1 + (SCARCE_COUNT / 3 / float(statistics.count)) ** 2)
    noise = shape.view_weight * _unit_trace(views) + _unit_trace(neighbours)
    noise = noise / (1 + shape.view_weight) + ridge / RIDGE_WIDTH * torch.eye(len(noise))
    variances, axes = generalised_eigenvectors(total, noise, width)
    lost = ((neighbours @ axes) * axes).sum(0) / statistics.weight / (2 * variances)
    gains = (1 - lost).clamp(0.05, 1) ** shape.sharpness * (variances / variances[0]).clamp(
        min=1e-3
    ) ** STEEPNESS
    matrix = scales[:, None] * axes * gains / (variances * gains**2).sum().sqrt()
    return _beside_own(statistics, matrix, widths, kept, shape.gives_way)


def generalised_eigenvectors(total: Tensor, noise: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest λ of total·v = λ·noise·v, and their v as columns with vᵀ·noise·v = 1."""
    lower = torch.linalg.cholesky(noise)
    half = torch.linalg.solve_triangular(lower, total, upper=False)
    values, vectors = torch.linalg.eigh(torch.linalg.solve_triangular(lower, half.T, upper=False))
    values, vectors = values.flip(0)[:count], vectors.flip(1)[:, :count]
    # Past the rank of a small sample, axes are arbitrary.
    vectors = vectors * (values > 1e-5 * values[0])
    return values.clamp(min=1e-12), torch.linalg.solve_triangular(lower.T, vectors, upper=True)


def block_weights(statistics: Statistics) -> Tensor:
    """Blocks are brought to like variance, and then count by how well their neighbours hold."""
    agreement = statistics.agreement / statistics.agreement.max()
    return agreement**2 / statistics.variances.clamp(min=1e-6).log().mean(0).exp().sqrt()


def own_share(statistics: Statistics) -> float:
    """More of the model's own vector is kept if its neighbours already hold, or items are few."""
    agreement = float(statistics.agreement[0] / statistics.weight)
    odds = agreement / max(1 - agreement, 0.05)
    scarcity = SCARCE_COUNT / float(statistics.count)
    return (OWN_TRUST * (odds**2 * (1 + scarcity) + 0.1 * scarcity**2)) ** 0.5


def _beside_own(
    statistics: Statistics, matrix: Tensor, widths: Sequence[int], weight: float, gives_way: bool
) -> Projection:
    mean, own = statistics.mean, widths[0]
    if not weight:
        return Projection(mean.numpy(), matrix.numpy())
    if not gives_way:
        kept = weight * torch.eye(len(mean), own)
        offset = torch.cat([torch.zeros(matrix.shape[1]), mean @ kept])
        return Projection(mean.numpy(), torch.cat([matrix, kept], 1).numpy(), True, offset.numpy())
    precisions = 1 / (len(widths) * statistics.variances.clamp(min=1e-4))
    return Projection(
        mean.numpy(),
        matrix.numpy(),
        centres=statistics.centres.numpy(),
        precisions=precisions.repeat_interleave(torch.tensor(widths), dim=1).numpy(),
        own_weights=torch.full((own,), weight).numpy(),
    )


def _unit_trace(matrix: Tensor) -> Tensor:
    return matrix / matrix.trace().clamp(min=1e-12)
