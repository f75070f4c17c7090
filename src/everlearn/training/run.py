"""The run folder. docs/formats.md describes it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from torch import Tensor

from everlearn import storage
from everlearn.data.dataset import Skipped
from everlearn.errors import EverlearnError
from everlearn.evaluation.shift import Summary
from everlearn.ops.distributed.ranks import is_rank_zero
from everlearn.settings import Section, Settings
from everlearn.storage import Format, PathLike, as_path

RUN_FORMAT = Format(
    "everlearn run",
    "run.json",
    version=1,
    entries=(
        "settings.yaml",
        "metrics.jsonl",
        "report.html",
        "versions",
        "scores",
        "pending",
        "tensorboard",
    ),
)


class Task(Section):
    """What one version is trained on, and how."""

    data: str
    location: str | None
    label_column: str | None = None
    images: int
    skipped: list[Skipped]
    settings: Settings

    @property
    def epochs(self) -> int:
        assert self.settings.epochs is not None
        return self.settings.epochs

    @property
    def batch_size(self) -> int:
        assert self.settings.batch_size is not None
        return self.settings.batch_size

    @property
    def steps(self) -> int:
        return self.epochs * (self.images // self.batch_size)

    def describe(self, has_past: bool) -> str:
        settings = self.settings
        how = f"{settings.method} with {settings.strategy}" if has_past else settings.method
        return (
            f"{how} on {self.images:,} images of {self.data} ({settings.backbone}, "
            f"{settings.image_size} px, {self.epochs} epochs, batch {self.batch_size})"
        )


class Experiment(Section):
    recipe: str
    versions: int
    """How many of the run's first versions belong to it."""
    columns: list[str]
    """The test sets that the accuracy matrix has a column for."""
    test_location: str | None
    published: float | None


class Watched(Section):
    """A labelled set that every new version is scored on."""

    name: str
    location: str
    label_column: str | None


class Plan(Section):
    requested: Settings
    """The settings before any was chosen from the data. Updates start from these."""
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
        return list(range(last + 1)) if self.requested.score_every_task else [last]

    def probe_classes(self, version: int) -> int:
        """The size of a version's online probe, or 0."""
        in_experiment = self.experiment is not None and version <= self.experiment.versions
        return len(self.classes) * (in_experiment and self.requested.protocol == "online")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    seconds: float
    state: dict[str, Tensor]


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pending = folder / "pending"
        """Decoded images and checkpoints of unfinished work. Deleted when it is finished."""
        self._metrics = folder / "metrics.jsonl"

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        run = cls(as_path(folder))
        if not RUN_FORMAT.holds(run.folder):
            problem = "is not a run folder" if run.folder.exists() else "does not exist"
            raise EverlearnError(f"{folder} {problem}. Give the --out of train or experiment.")
        return run

    @property
    def plan(self) -> Plan:
        return Plan.parse(RUN_FORMAT.read(self.folder))

    def write_plan(self, plan: Plan) -> None:
        RUN_FORMAT.write(self.folder, plan.model_dump(mode="json"))
        settings = plan.tasks[-1].settings.model_dump(mode="json")
        storage.write_text(self.folder / "settings.yaml", yaml.safe_dump(settings, sort_keys=False))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with storage.locked(self.folder):
            for leftover in list(self.folder.rglob(f".*{storage.PARTIAL}")):
                storage.remove(leftover)
            yield

    def version_folder(self, version: int) -> Path:
        return self.folder / "versions" / str(version)

    @property
    def versions(self) -> int:
        """The newest finished version. Older ones may have been deleted to save space."""
        names = [path.name for path in self.folder.glob("versions/*")]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def start_of(self, version: int) -> Path | None:
        """The encoder that a version starts from. Pretrained weights are version 0."""
        folder = self.version_folder(version - 1)
        return folder if version > 1 or folder.exists() else None

    def summary_path(self, version: int) -> Path:
        return self.version_folder(version) / "summary.json"

    def statistics_path(self, version: int) -> Path:
        return self.version_folder(version) / "statistics.safetensors"

    def statistics(self, version: int) -> Summary | None:
        """Of the images that a version learnt from, as it sees them."""
        path = self.statistics_path(version)
        return Summary(**storage.read_tensors(path)) if path.exists() else None

    def scores_path(self, version: int) -> Path:
        """Version 0 is the network before any training."""
        return self.folder / "scores" / f"{version}.json"

    def checkpoint_path(self, version: int) -> Path:
        return self.pending / f"checkpoint-{version}.safetensors"

    def write_checkpoint(self, version: int, checkpoint: Checkpoint) -> None:
        if not is_rank_zero():
            return
        place = torch.tensor([checkpoint.step, checkpoint.seconds], dtype=torch.float64)
        storage.write_tensors(self.checkpoint_path(version), {"place": place, **checkpoint.state})

    def read_checkpoint(self, version: int) -> Checkpoint | None:
        if not (path := self.checkpoint_path(version)).exists():
            return None
        try:
            state = storage.read_tensors(path)
        except EverlearnError as error:
            raise EverlearnError(
                f"The checkpoint {path} is damaged. Delete it and resume: version {version} will "
                "start again, and earlier ones are not affected."
            ) from error
        step, seconds = state.pop("place").tolist()
        return Checkpoint(int(step), seconds, state)

    def log(self, record: Mapping[str, Any]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        records = []
        for line in self._metrics.read_bytes().splitlines() if self._metrics.exists() else []:
            with suppress(ValueError):  # a kill can tear the last line
                records.append(json.loads(line))
        return records

    def write_metrics(self, records: list[dict[str, Any]]) -> None:
        storage.write_text(self._metrics, "".join(json.dumps(record) + "\n" for record in records))
