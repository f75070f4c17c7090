"""What the training verbs return, read from the run folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any

import numpy as np

from everlearn.data.dataset import Skipped
from everlearn.evaluation import continual
from everlearn.progress import plain
from everlearn.runs.defaults import Choice
from everlearn.runs.folder import Metrics, RunFolder
from everlearn.runs.plan import Plan
from everlearn.storage import read_json


@dataclass(frozen=True)
class Result:
    run: Path

    def __fspath__(self) -> str:
        """A result can be passed wherever its run can."""
        return str(self.run)


@dataclass(frozen=True)
class DryRun:
    """What a command would do. Printed, it is a table of each setting, its value and its source."""

    run: Path
    settings: dict[str, list[Choice]]
    """For each version that would be added."""

    def __str__(self) -> str:
        lines: list[str] = []
        above: list[Choice] = []
        for version, choices in self.settings.items():
            lines += [f"Would train {version}" + (", as above but for:" if above else ":")]
            for new in (choice for choice in choices if choice not in above):
                value = shorten(json.dumps(new.value), 28, placeholder=" ...")
                lines += [f"  {new.name:34} {value:28} {new.source}"]
            lines[-1], above = lines[-1].replace(" but for:", "."), choices
        return "\n".join([*map(plain, lines), "Nothing was written."])


@dataclass(frozen=True)
class Change:
    """One measure of a version, beside that of the version before."""

    measure: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Added:
    version: int
    data: str
    images: int
    changes: list[Change]
    verdict: str
    """Whether it helped, in a sentence."""


@dataclass(frozen=True)
class TrainResult(Result):
    version: int
    images: int
    skipped: list[Skipped]
    steps: int
    train_seconds: float
    images_per_second: float
    loss_terms: dict[str, float]
    spread: float
    effective_rank: float
    collapsed: bool
    changes: list[Change]
    """The newest version beside the one before it."""
    added: list[Added]
    """Each version that the command added. A stream may add several."""
    keeps_images: bool
    verdict: str
    default_version: int
    """The one that the run's name now stands for: the newest that did no harm to a watched set."""


@dataclass(frozen=True)
class LinearProbe:
    """The offline linear probe on a network's own features, beside the main protocol."""

    features: int
    average_accuracy: float
    accuracy_matrix: list[list[float]]
    random_accuracy: list[float]


@dataclass(frozen=True)
class ExperimentResult(Result):
    protocol: str
    protocol_description: str
    average_accuracy: float
    forgetting: float | None
    forward_transfer: float | None
    accuracy_matrix: list[list[float]]
    versions: list[int]
    """The version that each row of the matrix scores."""
    random_accuracy: list[float] | None
    task_aware_accuracy: float
    task_aware_matrix: list[list[float]]
    transfer_accuracy: float | None
    published_accuracy: float | None
    """The paper's figure, if these are its settings."""
    published: dict[str, float]
    """Each of its figures, by the name of the measure."""
    untrained: dict[str, float]
    """The measures of version 0, by the same names."""
    features: int | None
    """How many numbers of each image the protocol read, in the last version."""
    linear_probe: LinearProbe | None
    """For the protocol `vectors`."""
    keeps_images: bool
    tasks: list[str]
    train_seconds: float
    images_per_second: float
    skipped: list[Skipped]

    @property
    def linear_accuracy(self) -> float | None:
        return self.linear_probe.average_accuracy if self.linear_probe else None


@dataclass(frozen=True)
class DemoResult(ExperimentResult):
    report: Path


def train_result(
    run: RunFolder, first: int, last: int, read: tuple[Plan, list[Metrics]] | None = None
) -> TrainResult:
    """Sum up versions `first` to `last`. `read` is the run's plan and metrics, if at hand."""
    (plan, metrics), versions = read or (run.plan, run.metrics()), range(first, last + 1)
    tasks, summaries = plan.tasks[first - 1 : last], [run.summary(n) for n in versions]
    added = [
        Added(
            n,
            task.data,
            task.images,
            [Change(**row) for row in summary.get("changes", [])],
            summary.get("verdict", ""),
        )
        for n, task, summary in zip(versions, tasks, summaries, strict=True)
    ]
    logged = [line for line in metrics if line["version"] == last and "terms" in line]
    seconds = sum(summary["train_seconds"] for summary in summaries)
    images_seen = sum(task.steps * task.batch_size or task.images for task in tasks)
    return TrainResult(
        run=run.path,
        version=last,
        images=sum(task.images for task in tasks),
        skipped=tasks[0].skipped,
        steps=sum(task.steps for task in tasks),
        train_seconds=seconds,
        images_per_second=images_seen / seconds,
        loss_terms=logged[-1]["terms"] if logged else {},
        changes=added[-1].changes,
        added=added,
        keeps_images=any(task.keeps_images for task in plan.tasks[:last]),
        verdict=added[-1].verdict,
        default_version=run.default_version,
        **{name: summaries[-1][name] for name in ("spread", "effective_rank", "collapsed")},
    )


def _measures(scores: dict[str, Any]) -> dict[str, float]:
    found = {
        "average_accuracy": scores.get("accuracy"),
        "task_aware_accuracy": scores.get("task_aware_accuracy"),
        "transfer_accuracy": scores.get("transfer_accuracy"),
        "linear_accuracy": scores.get("linear_probe", {}).get("accuracy"),
    }
    return {name: float(np.mean(values)) for name, values in found.items() if values is not None}


def experiment_result(run: RunFolder) -> ExperimentResult:
    plan = run.plan
    assert plan.experiment is not None
    scores = {version: read_json(run.scores_path(version)) for version in plan.scored_versions}
    start, last = scores.pop(0, {}), scores[plan.experiment.versions]
    baseline, paper, linear = start.get("accuracy"), plan.experiment.published, None
    if "linear_probe" in last:
        rows = [row["linear_probe"]["accuracy"] for row in (start, *scores.values())]
        linear = LinearProbe(last["linear_probe"]["features"], fmean(rows[-1]), rows[1:], rows[0])
    matrix = [row["accuracy"] for row in scores.values()]
    aware = [row["task_aware_accuracy"] for row in scores.values()]
    tasks, seconds = plan.tasks[: plan.experiment.versions], last["train_seconds"]
    return ExperimentResult(
        run=run.path,
        protocol=plan.requested.protocol,
        protocol_description=last["description"],
        average_accuracy=continual.average_accuracy(matrix),
        forgetting=continual.forgetting(matrix),
        forward_transfer=continual.forward_transfer(matrix, baseline) if baseline else None,
        accuracy_matrix=matrix,
        versions=list(scores),
        random_accuracy=baseline,
        task_aware_accuracy=continual.average_accuracy(aware),
        task_aware_matrix=aware,
        published_accuracy=paper,
        published=plan.experiment.published_others | ({"average_accuracy": paper} if paper else {}),
        untrained=_measures(start),
        features=last.get("features"),
        linear_probe=linear,
        transfer_accuracy=last.get("transfer_accuracy"),
        keeps_images=tasks[0].keeps_images,
        tasks=plan.experiment.columns,
        train_seconds=seconds,
        images_per_second=sum(task.steps * task.batch_size for task in tasks) / seconds,
        skipped=tasks[0].skipped,
    )
