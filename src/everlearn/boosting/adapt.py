"""Adapt a frozen encoder to data, by adding up its statistics and solving for a projection."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np
import torch

from everlearn.boosting.closed_form import SHAPES, solve
from everlearn.boosting.statistics import Statistics, measure
from everlearn.data.dataset import Dataset, Reader, Skipped, check_something_read
from everlearn.data.splits import class_names, class_numbers
from everlearn.encoders.encoder import Encoder, Prepared
from everlearn.encoders.folders import with_blocks
from everlearn.errors import EverlearnError
from everlearn.models.architecture import GRID, MEAN, OWN, TOKENS
from everlearn.ops.distributed import ranks
from everlearn.settings import ProjectionSettings, Vote

PART = 12_000
"""The most items that are held at once, and that neighbours are sought among."""
VIEWS_PER_PART, MOST_VIEWS = 2000, 2
CARRY_RIDGE = 0.1
VOTE = Vote(k=20, temperature=0.07)
DEPTHS = {"image": (1 / 2,), "text": (1 / 6, 2 / 3), "audio": (1 / 3, 2 / 3)}
"""How far through a network the stages are that say most besides its last."""


def default_blocks(encoder: Encoder) -> list[str]:
    """The model's own vector, and a few earlier stages that the same pass gives."""
    poolings = encoder.network.profile.poolings
    kind = TOKENS if encoder.modality == "text" else MEAN
    stages = {int(name.partition("@")[2]): name for name in poolings if name.startswith(f"{kind}@")}
    grid = [name for name in poolings if name.startswith(GRID)]
    shares = DEPTHS[encoder.modality] if grid or encoder.modality != "image" else (1 / 2, 3 / 4)
    wanted = [max(2, share * encoder.network.profile.stages) for share in shares if stages]
    nearest = [stages[min(stages, key=lambda depth: abs(depth - goal))] for goal in wanted]
    return list(dict.fromkeys([OWN, *grid, *nearest]))


@dataclass(frozen=True)
class ViewedFeatures:
    """The features of some items, and of views of them."""

    rows: np.ndarray
    features: torch.Tensor
    views: torch.Tensor
    viewed: torch.Tensor
    """The place in `features` of the item that each view is of."""
    skipped: list[Skipped]

    @classmethod
    def of(
        cls, encoder: Encoder, dataset: Dataset, seed: int, view_count: int | None = None
    ) -> Self:
        """Embed a dataset, and about `view_count` views that are spread evenly over its items."""
        rate = min(MOST_VIEWS, (view_count or VIEWS_PER_PART) / len(dataset))
        reader = Reader(
            _numbered(dataset), partial(_with_views, encoder, rate, seed), may_be_empty=True
        )
        rows: list[int] = []
        features, views, viewed = [], [], []
        for chunk_rows, items in encoder.chunks(reader):
            features.append(encoder.features([item.plain for item in items]))
            if of_chunk := [view for item in items for view in item.views]:
                views.append(encoder.features(of_chunk))
            viewed += [len(rows) + n for n, item in enumerate(items) for _ in item.views]
            rows += chunk_rows
        if not views:  # the few items that have views may all be unreadable
            views, viewed = features, list(range(len(rows)))
        nothing = np.empty((0, sum(encoder.widths)), np.float32)
        plain, varied = (torch.from_numpy(np.vstack([nothing, *x])) for x in (features, views))
        return cls(np.array(rows, int), plain, varied, torch.tensor(viewed), reader.skipped)


@dataclass(frozen=True)
class _Viewed:
    plain: Prepared
    views: list[Prepared]

    @property
    def samples(self) -> list[np.ndarray]:
        return [sample for item in (self.plain, *self.views) for sample in item.samples]


def _numbered(dataset: Dataset) -> Dataset:
    def fetch(rows: Any) -> Iterator[Any]:
        for row, item in zip(rows, dataset.fetch(rows), strict=True):
            yield item if isinstance(item, EverlearnError) else (row, item)

    return replace(dataset, fetch=fetch)


def _with_views(encoder: Encoder, rate: float, seed: int, entry: tuple[int, Any]) -> _Viewed:
    row, item = entry
    windows, rng = encoder.inputs.windows(item), np.random.default_rng([seed, row])
    count = math.ceil((row + 1) * rate) - math.ceil(row * rate)
    views = [[encoder.inputs.view(window, rng) for window in windows] for _ in range(count)]
    return _Viewed(encoder.from_windows(windows), list(map(encoder.from_windows, views)))


@dataclass
class Adaptation:
    """An encoder, and the statistics of all that it has been shown. It keeps no item."""

    base: Encoder
    statistics: Statistics | None = None
    settings: ProjectionSettings = field(default_factory=ProjectionSettings)
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.base.blocks or self.base.blocks[0] != OWN:
            self.base = with_blocks(self.base, default_blocks(self.base))

    def add(self, dataset: Dataset) -> list[Skipped]:
        """Learn from one more task. Returns the items that could not be read."""
        return self.add_parts(dataset, [self.measure(dataset)])

    def measure(self, dataset: Dataset) -> tuple[list[Statistics], list[Skipped]]:
        """The sum over this rank's parts of a task, if it has any. Parts are of alike items."""
        world = ranks.active_ranks()
        count = min(math.ceil(len(dataset) / PART / world) * world, max(1, len(dataset) // 2))
        names, total, skipped = class_names(dataset.labels), list[Statistics](), []
        for number in range(ranks.rank(), count, world):
            items = dataset.select(range(number, len(dataset), count))
            part = ViewedFeatures.of(self.base, items, self.seed)
            skipped += part.skipped
            if len(part.rows):
                labels = class_numbers(items.labels, names)[part.rows]
                measured = measure(
                    part.features,
                    part.views,
                    part.viewed,
                    self.base.widths,
                    labels if self.settings.labels else None,
                    SHAPES[self.base.modality].trust(self.base.blocks),
                )
                total = [reduce(add, total, measured)]
        return total, skipped

    def add_parts(
        self, dataset: Dataset, measured: list[tuple[list[Statistics], list[Skipped]]]
    ) -> list[Skipped]:
        """Learn from a task that one rank or several have measured."""
        sums = [statistics for own, _ in measured for statistics in own]
        skipped = list(dict.fromkeys([*dataset.left_out, *(s for _, own in measured for s in own)]))
        check_something_read(dataset, skipped)
        if sum(float(statistics.count) for statistics in sums) < 2:
            raise EverlearnError(f"{dataset.name} has under 2 readable items. Add more data.")
        task = reduce(add, sums).as_task(self.base.widths, self.statistics)
        self.statistics = task if self.statistics is None else self.statistics + task
        return skipped

    def carry(self, earlier: Statistics, before: Encoder, sample: Dataset) -> None:
        """Start from statistics that an earlier network took, through a map fitted on `sample`."""
        old, new = (torch.from_numpy(e.embed_all(sample).vectors) for e in (before, self.base))
        centred = old - old.mean(0)
        scatter = centred.T @ centred
        # Where the sample is silent, features are taken not to have moved.
        ridge = CARRY_RIDGE * scatter.diagonal().mean().clamp(min=1e-9) * torch.eye(len(scatter))
        matrix = torch.linalg.solve(scatter + ridge, centred.T @ (new - new.mean(0)) + ridge)
        self.statistics = earlier.carried(matrix, new.mean(0) - old.mean(0) @ matrix)

    @property
    def encoder(self) -> Encoder:
        """The encoder with the projection that suits everything added so far."""
        if self.statistics is None:
            raise EverlearnError("Nothing has been learnt yet. Add some data first.")
        shape, settings = SHAPES[self.base.modality], self.settings
        projection = solve(
            self.statistics, self.base.widths, shape, settings.width, settings.own_weight
        )
        return replace(self.base, projection=projection, vote=VOTE, former_identity=None)
