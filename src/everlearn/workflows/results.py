"""What the training verbs return, read from the run folder."""

from dataclasses import dataclass
from pathlib import Path

from everlearn.data.collection import Skipped
from everlearn.evaluation import continual
from everlearn.storage import read_json
from everlearn.training.run import Run


@dataclass(frozen=True)
class Result:
    run: Path

    def __fspath__(self) -> str:
        """A result can be passed wherever its run can."""
        return str(self.run)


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


@dataclass(frozen=True)
class ExperimentResult(Result):
    protocol: str
    protocol_description: str
    average_accuracy: float
    forgetting: float | None
    forward_transfer: float | None
    accuracy_matrix: list[list[float]]
    random_accuracy: list[float]
    tasks: list[str]
    train_seconds: float
    images_per_second: float
    skipped: list[Skipped]


def train_result(run: Run, version: int) -> TrainResult:
    task, summary = run.plan.tasks[version - 1], read_json(run.summary_path(version))
    logged = [line for line in run.metrics() if line["version"] == version and "terms" in line]
    return TrainResult(
        run=run.folder,
        version=version,
        images=task.images,
        skipped=task.skipped,
        steps=task.steps,
        images_per_second=task.steps * task.batch_size / summary["train_seconds"],
        loss_terms=logged[-1]["terms"] if logged else {},
        **summary,
    )


def experiment_result(run: Run) -> ExperimentResult:
    plan = run.plan
    assert plan.experiment is not None
    versions = range(plan.experiment.versions + 1)
    before, *scores = (read_json(run.scores_path(version)) for version in versions)
    matrix = [row["accuracy"] for row in scores]
    tasks = plan.tasks[: plan.experiment.versions]
    seconds = sum(read_json(run.summary_path(version))["train_seconds"] for version in versions[1:])
    return ExperimentResult(
        run=run.folder,
        protocol=plan.requested.protocol,
        protocol_description=before["description"],
        average_accuracy=continual.average_accuracy(matrix),
        forgetting=continual.forgetting(matrix),
        forward_transfer=continual.forward_transfer(matrix, before["accuracy"]),
        accuracy_matrix=matrix,
        random_accuracy=before["accuracy"],
        tasks=plan.experiment.columns,
        train_seconds=seconds,
        images_per_second=sum(task.steps * task.batch_size for task in tasks) / seconds,
        skipped=tasks[0].skipped,
    )
