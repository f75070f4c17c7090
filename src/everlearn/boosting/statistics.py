"""What the closed form needs to know of data: sums over items, and nothing of any one of them.

Three covariances say how features vary: over all items, between an item and a random view of it,
and between an item and its nearest neighbours. Those of several tasks add.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn import storage
from everlearn.ops.knn import nearest

NEIGHBOURS = 5
AGREEMENT_NEIGHBOURS, AGREEMENT_SAMPLE = 10, 2000
WHITENING_MARGIN = 0.02
"""Half whitening finds better neighbours than its agreement shows, by about this much."""
HALF_WEIGHT_COUNT = 1000
"""A task of so many items weighs half as much as a very large one."""
LEAST_NOISE, LEAST_SHARE_OF_NOISE = 1e-3, 0.3
LABEL_SHARE = 0.8
MATRICES = ("moments", "views", "neighbours")


@dataclass(frozen=True)
class Statistics:
    """Weighted sums. Dividing one by `weight` gives a mean."""

    weight: Tensor
    count: Tensor
    features: Tensor
    moments: Tensor
    """Of x·xᵀ."""
    views: Tensor
    """Of d·dᵀ, for the difference d between an item and a view of it."""
    neighbours: Tensor
    """The same, between items that belong together."""
    agreement: Tensor
    """For each block, the share of an item's neighbours that a view of it finds too."""
    centres: Tensor
    """Tasks × features: each task's mean."""
    variances: Tensor
    """Tasks × blocks."""

    def __add__(self, other: Self) -> Self:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        tasks = {name: torch.cat([getattr(self, name), getattr(other, name)]) for name in _BY_TASK}
        return replace(self, **sums, **tasks)

    @property
    def mean(self) -> Tensor:
        return self.features / self.weight

    @property
    def covariance(self) -> Tensor:
        return self.moments / self.weight - torch.outer(self.mean, self.mean)

    @property
    def noise(self) -> float:
        return float((self.views.trace() + self.neighbours.trace()) / self.weight)

    def as_task(self, widths: Sequence[int], earlier: Self | None = None) -> Self:
        """Weigh the summed parts of one task, to be added to other tasks.

        A task counts by its size only while that is small, so that a large one drowns no other.
        It counts against its own noise, since domains differ in how far features spread; but one
        of nearly equal items must not drown the `earlier` ones either.
        """
        least = max(LEAST_NOISE, LEAST_SHARE_OF_NOISE * earlier.noise if earlier else 0)
        weight = self.count / (self.count + HALF_WEIGHT_COUNT) / max(self.noise, least)
        sums = {name: getattr(self, name) * (weight / self.weight) for name in _SUMS}
        variances = torch.stack([part.sum() for part in self.covariance.diag().split([*widths])])
        sums |= {"count": self.count, "centres": self.mean[None], "variances": variances[None]}
        return replace(self, **sums)

    def of(self, columns: Tensor, blocks: list[int]) -> Self:
        """The statistics of some blocks, whose features are at `columns`."""
        matrices = {name: getattr(self, name)[columns][:, columns] for name in MATRICES}
        by_feature = {"features": self.features[columns], "centres": self.centres[:, columns]}
        by_block = {"agreement": self.agreement[blocks], "variances": self.variances[:, blocks]}
        return replace(self, **matrices, **by_feature, **by_block)

    def carried(self, matrix: Tensor, offset: Tensor) -> Self:
        """The statistics of x · matrix + offset, which stands in for a newer network's features."""
        moved = {name: matrix.T @ getattr(self, name) @ matrix for name in MATRICES}
        linear = self.features @ matrix
        features = linear + self.weight * offset
        moved["moments"] += torch.outer(linear, offset) + torch.outer(offset, features)
        return replace(self, **moved, features=features, centres=self.centres @ matrix + offset)

    def save(self, path: Path) -> None:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        upper = torch.ones_like(self.moments, dtype=torch.bool).triu()  # they are symmetric
        storage.write_tensors(path, stored | {name: stored[name][upper] for name in MATRICES})

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = storage.read_tensors(path)
        width = len(stored["features"])
        upper = torch.ones(width, width, dtype=torch.bool).triu()
        for name in MATRICES:
            half = torch.zeros(width, width).masked_scatter(upper, stored[name])
            stored[name] = half + half.triu(1).T
        return cls(**stored)


_BY_TASK = ("centres", "variances")
_SUMS = [field.name for field in fields(Statistics) if field.name not in _BY_TASK]


def measure(
    features: Tensor,
    views: Tensor,
    viewed: Tensor,
    widths: Sequence[int],
    labels: np.ndarray | None = None,
    trust: Sequence[float] = (1,),
) -> Statistics:
    """The statistics of one part of a task. `views[n]` is of the item `features[viewed[n]]`.

    `labels` are class numbers, or -1. Items with the same one belong together. `trust` scales
    each block's agreement.
    """
    count, centred = len(features), features - (mean := features.mean(0))
    differences = views - features[viewed]
    spaces, agreement = zip(
        *(
            _neighbour_space(block, view, viewed)
            for block, view in zip(
                centred.split([*widths], 1), (views - mean).split([*widths], 1), strict=True
            )
        ),
        strict=True,
    )
    shares = torch.tensor(agreement).clamp(min=0.01) * torch.tensor(trust)
    joined = torch.cat(
        [z * share**4 for z, share in zip(spaces, shares / shares.max(), strict=True)], 1
    )
    together = _pair_covariance(centred, _others(joined, joined, torch.arange(count), NEIGHBOURS))
    if labels is not None:
        together = with_labels(together, centred, labels)
    return Statistics(
        weight=torch.tensor(float(count)),
        count=torch.tensor(float(count)),
        features=count * mean,
        moments=centred.T @ centred + count * torch.outer(mean, mean),
        views=differences.T @ differences * (count / len(views)),
        neighbours=count * together,
        agreement=count * shares,
        centres=features.new_empty(0, len(mean)),
        variances=features.new_empty(0, len(widths)),
    )


def with_labels(neighbours: Tensor, features: Tensor, labels: np.ndarray) -> Tensor:
    """Let pairs with the same label take most of the neighbours' place, as far as labels go."""
    rows = np.flatnonzero(labels >= 0)
    _, classes, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    if not (freedom := len(rows) - len(sizes)):
        return neighbours
    known, index = features[rows], torch.from_numpy(classes)
    sums = known.new_zeros(len(sizes), known.shape[1]).index_add_(0, index, known)
    residuals = known - (sums / torch.from_numpy(sizes)[:, None])[index]
    share = LABEL_SHARE * min(1.0, 4 * len(rows) / len(features))
    return neighbours.lerp(2 * residuals.T @ residuals / freedom, share)


def _neighbour_space(block: Tensor, views: Tensor, viewed: Tensor) -> tuple[Tensor, float]:
    """A centred block, half whitened if views and items agree as well so, and how well they do."""
    sample = block[:: -(-len(block) // AGREEMENT_SAMPLE)]
    if len(sample) < block.shape[1]:
        variances, mixtures = torch.linalg.eigh(sample @ sample.T)
        axes = F.normalize(sample.T @ mixtures, dim=0) * (variances > 1e-6 * variances[-1])
    else:
        variances, axes = torch.linalg.eigh(block.T @ block)
    floor = 0.01 * variances.sum() / block.shape[1] + 1e-12
    whitening = axes * (variances.clamp(min=0) + floor) ** -0.25
    whitened = block @ whitening
    plain, half = _agreement(block, views, viewed), _agreement(whitened, views @ whitening, viewed)
    return F.normalize(whitened if half + WHITENING_MARGIN > plain else block), max(plain, half)


def _agreement(items: Tensor, views: Tensor, viewed: Tensor) -> float:
    """How many of an item's neighbours a view of it finds too. No label is needed to tell."""
    rows, places = viewed[:AGREEMENT_SAMPLE].unique(return_inverse=True)
    bank, own = items[rows], torch.arange(len(rows))
    k = min(AGREEMENT_NEIGHBOURS, max(1, len(rows) // 8))
    wanted, found = _others(bank, bank, own, k), _others(bank, views[: len(places)], places, k)
    return float((found[:, :, None] == wanted[places][:, None]).any(2).float().mean().nan_to_num(0))


def _others(bank: Tensor, queries: Tensor, own: Tensor, k: int) -> Tensor:
    """The rows of each query's nearest, leaving out its `own` row."""
    rows = nearest(bank, queries, k + 1)[1]
    return rows.gather(1, (rows == own[:, None]).byte().argsort(dim=1, stable=True)[:, :-1])


def _pair_covariance(features: Tensor, partners: Tensor) -> Tensor:
    """The mean of d·dᵀ over each item and its partners, without forming the differences."""
    count, k = partners.shape
    if not k:
        return features.new_zeros(features.shape[1], features.shape[1])
    degrees = k + partners.flatten().bincount(minlength=count)
    half = features.T @ (
        features * degrees[:, None] / 2 - F.embedding_bag(partners, features, mode="sum")
    )
    return (half + half.T) / (count * k)
