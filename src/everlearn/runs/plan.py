"""Decide which versions a command adds, from which data, and with which settings.

A `Proposal` is made from listed data and writes nothing, so a dry run can show it. It gives the
`Plan` that the run stores, from which any later process can finish the work.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Skipped
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, spaced
from everlearn.encoders.loading import load
from everlearn.errors import EverlearnError
from everlearn.evaluation.shift import DataProfile, change_points, shift_between
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.progress import log
from everlearn.runs.defaults import Choice, Layers, for_task, gentle
from everlearn.runs.training_data import TrainingData
from everlearn.settings import Section, Settings
from everlearn.storage import PathLike, is_path
from everlearn.strategies import STRATEGIES

SAMPLE, STREAM_SAMPLE = 512, 8192
SHORTEST_STRETCH = 64
OTHER_KIND = 0.06
"""Sets of ten CIFAR-100 classes are up to 0.05 apart, and from PACS's drawings at least 0.08."""
LEAST_SHARE = 0.1

Watch = PathLike | Sequence[PathLike] | None


class Task(Section):
    """What one version is trained on, and how."""

    data: str
    location: str | None
    label_column: str | None = None
    text_column: str | None = None
    images: int
    skipped: list[Skipped]
    settings: Settings
    batch_may_shrink: bool = False
    """Whether the batch size is a default, which is halved if memory runs out."""
    strategy_keeps_images: bool = False
    """Stored so that a plugin need not be at hand to say. Format version 1 lacks it."""

    @property
    def keeps_images(self) -> bool:
        name = self.settings.strategy
        return STRATEGIES[name].keeps_images if name in STRATEGIES else self.strategy_keeps_images

    @property
    def epochs(self) -> int:
        return self.settings.epochs or 0

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or self.images

    @property
    def steps(self) -> int:
        return self.epochs * (self.images // self.batch_size)


class Experiment(Section):
    recipe: str | None
    versions: int
    """How many of the run's first versions belong to it."""
    columns: list[str]
    """The test sets that the accuracy matrix has a column for."""
    test_location: str | None
    published: float | None
    """The paper's average accuracy, if these are its settings."""
    published_others: dict[str, float] = {}  # noqa: RUF012 - pydantic copies defaults
    """Its other figures, by measure."""
    scores_start: bool = False
    """Whether version 0 is scored even if not every task is. In format version 1, it is not."""


class Watched(Section):
    """A labelled set that every new version is scored on."""

    name: str
    location: str
    label_column: str | None
    text_column: str | None = None


class Plan(Section):
    """The content of run.json: task N makes version N."""

    requested: Settings
    """The settings before any was chosen for a task. Updates start from these."""
    tasks: list[Task]
    classes: list[str]
    """By number, if labels are used."""
    experiment: Experiment | None = None
    watched: list[Watched] = []  # noqa: RUF012 - pydantic copies defaults

    @property
    def scored_versions(self) -> list[int]:
        if self.experiment is None:
            return []
        last = self.experiment.versions
        if self.requested.score_every_task:
            return list(range(last + 1))
        return [0, last] if self.experiment.scores_start else [last]

    def probe_classes(self, version: int) -> int:
        """The size of a version's online probe, or 0."""
        in_experiment = self.experiment is not None and version <= self.experiment.versions
        return len(self.classes) * (in_experiment and self.requested.protocol == "online")

    def watching(self, watch: Watch, columns: Columns) -> Self:
        """Add labelled sets to score every new version on."""
        sets = {entry.location: entry for entry in self.watched}
        for data in [watch] if is_path(watch) else watch or []:  # type: ignore[union-attr]
            if not is_path(data):
                raise EverlearnError("A watched set is read at each update, so give its path.")
            modality = self.requested.modality
            text = columns.text if modality == "text" else None
            found = open_data(data, modality, Columns(text, columns.label), "test").labelled()
            if len(found) < 2:
                raise EverlearnError(f"{data} has one labelled item, which cannot be scored.")
            place = str(found.location)
            sets[place] = Watched(
                name=found.name, location=place, label_column=columns.label, text_column=text
            )
        return self.model_copy(update={"watched": list(sets.values())})


@dataclass(frozen=True)
class Proposal:
    """The tasks that a command is about to add to the plan `before`."""

    before: Plan
    data: TrainingData
    layers: Layers
    names: list[str]
    task_of_row: np.ndarray
    """For each item, which of the new tasks learns from it, counted from 1. 0 is none."""
    epoch_factor: int = 1

    @classmethod
    def of_one_task(cls, before: Plan, data: TrainingData, layers: Layers) -> Self:
        if layers.settings.method in METHODS and METHODS[layers.settings.method].needs_labels:
            new = class_names(set(data.dataset.labels) - set(before.classes))
            before = before.model_copy(update={"classes": before.classes + new})
        return cls(before, data, layers, [data.dataset.name], np.ones(len(data.dataset), int))

    @property
    def first_version(self) -> int:
        return len(self.before.tasks) + 1

    def following(self, previous: Path, seen: DataProfile | None, stream: bool) -> Self:
        """Look at an update's data through the `previous` version, which has `seen` the last task.

        A stream is cut where it changes. Data that cannot stand in for the past is learnt gently.
        """
        dataset, slowed, proposal = self.data.dataset, gentle(self.layers), self
        if slowed is None and not stream:
            return self
        order = _natural_order(dataset) if stream else np.arange(len(dataset))
        place_of_row = np.argsort(order)
        sample = np.sort(order[spaced(len(order), STREAM_SAMPLE if stream else SAMPLE)])
        embedded = load(previous).unprojected.embed_all(dataset.select(sample.tolist()))
        places = place_of_row[sample[embedded.rows]]
        vectors = torch.as_tensor(embedded.vectors)[np.argsort(places)]
        cuts = np.sort(places)[change_points(vectors, SHORTEST_STRETCH) if stream else []]
        if stream:
            log.info(f"The stream has {len(cuts) + 1} stretch(es) of like items.")
        if len(cuts):
            names = [f"{dataset.name}, from {dataset.ids[order[cut]]}" for cut in (0, *cuts)]
            tasks = 1 + np.searchsorted(cuts, place_of_row, side="right")
            proposal = replace(self, names=names, task_of_row=tasks)
        if slowed is None or (not len(cuts) and self._continues(seen, vectors)):
            return proposal
        log.info("The new images are few, or unlike earlier ones, so they are learnt gently.")
        return replace(proposal, layers=slowed)

    def _continues(self, seen: DataProfile | None, vectors: torch.Tensor) -> bool:
        past = self.before.tasks
        if seen is None or any(task.settings.freeze_statistics for task in past):
            return False
        is_enough = len(self.data.dataset) >= LEAST_SHARE * sum(task.images for task in past)
        return is_enough and shift_between(seen, DataProfile.of(vectors)).size < OTHER_KIND

    def plan(self, readable: list[int] | None = None, skipped: Sequence[Skipped] = ()) -> Plan:
        """Give the whole plan. Once the `readable` rows are known, tasks are sized by those."""
        unread = list(dict.fromkeys([*self.data.skipped, *skipped]))
        tasks = [
            Task(
                data=name,
                location=self.data.dataset.location,
                label_column=self.data.columns.label,
                text_column=self.data.columns.text,
                images=count,
                skipped=[] if number else unread,
                settings=layers.settings,
                strategy_keeps_images=STRATEGIES[layers.settings.strategy].keeps_images,
                batch_may_shrink=self.layers.settings.batch_size is None,
            )
            for number, (name, count, layers) in enumerate(self._sized(readable))
        ]
        return self.before.model_copy(update={"tasks": self.before.tasks + tasks})

    def explain(self) -> dict[str, list[Choice]]:
        """Give each new version's settings with their sources, under a line that describes it."""
        return {
            f"version {version}, on {count:,} items of {name}": layers.explain()
            for version, (name, count, layers) in enumerate(self._sized(None), self.first_version)
        }

    def _sized(self, readable: list[int] | None) -> list[tuple[str, int, Layers]]:
        tasks = self.task_of_row if readable is None else self.task_of_row[readable]
        counts, sized = np.bincount(tasks, minlength=len(self.names) + 1)[1:].tolist(), []
        for name, count in zip(self.names, counts, strict=True):
            layers = for_task(self.layers, count, choose_device())
            if self.epoch_factor > 1:
                epochs = {"epochs": self.epoch_factor * (layers.settings.epochs or 1)}
                layers = layers.override(f"strategy {layers.settings.strategy}", epochs)
            sized.append((name, count, layers))
        return sized


def _natural_order(dataset: Dataset) -> np.ndarray:
    """Order a stream as its table or list does. In a folder, frame_9 comes before frame_10."""
    if (
        not dataset.location
        or Path(dataset.location).is_file()
        or not Path(dataset.ids[0]).is_file()
    ):
        return np.arange(len(dataset))
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in dataset.ids]
    return np.argsort(padded, kind="stable")
