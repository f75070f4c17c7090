"""Whether two sets of vectors come from the same source, and where a sequence of them changes.

The test is on the distance between the means of unit vectors (Bai and Saranadasa 1996). It needs
so little of each set that nothing of any one item is kept.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

FALSE_ALARM_RATE = 0.001
LEAST_SHIFT = 0.01
"""Smaller shifts are ignored however sure. Having been trained on moves a set by less."""


@dataclass(frozen=True)
class DataProfile:
    count: Tensor
    mean: Tensor
    variance: Tensor
    """The trace of the covariance."""
    dimensions: Tensor
    """How many directions share that variance: (Σλ)² / Σλ²."""

    @classmethod
    def of(cls, vectors: Tensor) -> Self:
        unit = F.normalize(vectors.cpu().double().nan_to_num(0, 0, 0))
        covariance = torch.atleast_2d(unit.T.cov(correction=int(len(unit) > 1)))
        variance = covariance.trace().clamp(min=1e-12)
        dimensions = (variance**2 / covariance.square().sum()).clamp(1, unit.shape[1])
        return cls(torch.tensor(len(unit)).double(), unit.mean(0), variance, dimensions)


@dataclass(frozen=True)
class Shift:
    size: float
    """The squared distance between the means, less what chance gives, over the variance."""
    p_value: float

    @property
    def is_real(self) -> bool:
        return self.p_value < FALSE_ALARM_RATE and self.size >= LEAST_SHIFT


def shift_between(a: DataProfile, b: DataProfile, comparisons: int = 1) -> Shift:
    """Test whether two sets differ. `comparisons` is how many pairs this one was picked from."""
    distance, total = (a.mean - b.mean).square().sum(), a.count + b.count
    variance = (a.count * a.variance + b.count * b.variance) / total
    dimensions = (a.count * a.dimensions + b.count * b.dimensions) / total
    by_chance = variance * (1 / a.count + 1 / b.count)
    # By chance the distance is a sum of weighted χ², taken as one χ² (Satterthwaite 1946).
    p_value = torch.special.gammaincc(dimensions / 2, dimensions * distance / by_chance / 2)
    size = ((distance - by_chance) / variance).clamp(min=0)
    return Shift(float(size), min(1.0, comparisons * float(p_value)))


def change_points(vectors: Tensor, shortest: int) -> list[int]:
    """Where each new stretch begins, by cutting in two while a cut shows a real shift."""
    count = len(vectors)
    if count < 2 * shortest:
        return []
    unit = F.normalize(vectors.cpu().double())
    sums = (unit - unit.mean(0)).cumsum(0)[shortest - 1 : count - shortest]
    before = torch.arange(shortest, count - shortest + 1)
    cut = int(before[(sums.square().sum(1) / (before * (count - before))).argmax()])
    if not shift_between(
        DataProfile.of(unit[:cut]), DataProfile.of(unit[cut:]), len(before)
    ).is_real:
        return []
    later = [cut + point for point in change_points(unit[cut:], shortest)]
    return [*change_points(unit[:cut], shortest), cut, *later]
