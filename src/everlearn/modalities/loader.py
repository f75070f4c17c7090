"""The batches of one task. Each is a function of (seed, task, step), so none needs saving."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from everlearn.data.source import Source
from everlearn.hardware import send
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.sequences import SequenceSource
from everlearn.ops.distributed.batches import shard

ORDER, VIEWS = range(2)


@dataclass(frozen=True)
class Batch:
    views: list[Tensor]
    """Of this process's share of the images. The labels are everyone's."""
    labels: Tensor
    """Class numbers, or -1. Self-supervised methods never read them."""
    rng: np.random.Generator
    """For any further draws of this step."""
    step: int
    epoch: int

    @property
    def large_views(self) -> list[Tensor]:
        return self.views[:LARGE_VIEWS]


@dataclass
class Loader:
    source: Source | SequenceSource
    rows: np.ndarray
    """The task's images in the source."""
    labels: np.ndarray
    """One for each image of the source."""
    augmentation: Any
    """An Augmentation for images, or SequenceViews."""
    batch_size: int
    seed: int
    task: int
    epochs: int = 1
    tokens: np.ndarray | None = None
    """Each image's text, which then takes the place of its second view."""
    partners: Source | None = None
    """Each image's partner, row for row, which its second view is then drawn from."""

    @property
    def steps_per_epoch(self) -> int:
        return len(self.rows) // self.batch_size

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def augmentation_at(self, step: int) -> Any:
        stages = self.augmentation.stages
        return stages[min(step * len(stages) // self.steps, len(stages) - 1)]

    def rows_at(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _shuffled(len(self.rows), self.seed, self.task, epoch)
        return self.rows[order[place * self.batch_size : (place + 1) * self.batch_size]]

    def batch(self, step: int) -> Batch:
        rows = self.rows_at(step)
        rng = np.random.default_rng([self.seed, self.task, VIEWS, step])
        pixels = self.source.take(shard(rows), then=shard(self.rows_at(step + 1)))
        views = self.augmentation_at(step)(pixels, self.source.aspects[rows], rng)
        if self.tokens is not None:
            views[1:2] = [send(self.tokens[shard(rows)], self.source.device)]
        if self.partners is not None:
            pixels = self.partners.take(shard(rows), then=shard(self.rows_at(step + 1)))
            second = replace(self.augmentation_at(step), only=1)
            views[1:2] = second(pixels, self.partners.aspects[rows], rng)
        labels = send(self.labels[rows], self.source.device)
        return Batch(views, labels, rng, step, step // self.steps_per_epoch)


@lru_cache(4)  # the next step is read ahead, and the online probe has a loader of its own
def _shuffled(count: int, seed: int, task: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, task, ORDER, epoch]).permutation(count)
