"""From an experiment's data and settings to a run with its plan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from everlearn.data.dataset import Skipped
from everlearn.data.decoding import typical_side
from everlearn.data.opening import Data
from everlearn.data.scenarios import Part, Scenario, cut_into_tasks
from everlearn.data.splits import few_labels, strata
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.runs.automatic import choose_for_task, choose_network
from everlearn.runs.execution import finish
from everlearn.runs.recipe_files import published_figure
from everlearn.runs.results import ExperimentResult, experiment_result
from everlearn.runs.staging import (
    Staged,
    check_learner,
    keep_pretrained_weights,
    new_run,
    stage_images,
)
from everlearn.settings import Settings
from everlearn.strategies import STRATEGIES
from everlearn.training.learner import Learner
from everlearn.training.run import Experiment, Plan, Run, Task


@dataclass(frozen=True)
class Inputs:
    train: Data
    test: Data
    transfer_train: Data | None = None
    transfer_test: Data | None = None
    label_column: str | None = None


@dataclass(frozen=True)
class Survey:
    """The data, listed and cut but not yet decoded."""

    inputs: Inputs
    cut: Scenario
    transfer: Scenario | None
    side: int

    @classmethod
    def of(cls, inputs: Inputs, settings: Settings) -> Self:
        if (inputs.transfer_train is None) != (inputs.transfer_test is None):
            raise EverlearnError("Give --transfer-train and --transfer-test together.")
        column, transfer = inputs.label_column, None
        cut = cut_into_tasks(
            settings.scenario, inputs.train, inputs.test, settings.tasks, column, settings.domains
        )
        if inputs.transfer_train is not None:
            transfer = cut_into_tasks(
                "data", inputs.transfer_train, inputs.transfer_test, 1, column
            )
        return cls(inputs, cut, transfer, typical_side(cut.train.dataset))

    def checked(self, requested: Settings) -> tuple[Settings, Learner]:
        """The settings with the network chosen, if they can be trained on this data."""
        if requested.method_options.get("text_model"):
            raise EverlearnError(
                "An experiment cuts images into tasks. For pairs, use train and update."
            )
        settings = choose_network(requested, self.side, choose_device())
        return settings, check_learner(settings, self.cut.classes)


def create_experiment(
    survey: Survey, requested: Settings, recipe: str, out: Path, overwrite: bool
) -> Run:
    """Write the plan and stage the data. `finish` does the rest."""
    cut, side, device = survey.cut, survey.side, choose_device()
    settings, learner = survey.checked(requested)
    versions, names, factor = STRATEGIES[settings.strategy].schedule(cut.tasks, cut.task_names)
    used = few_labels(strata(cut.train.labels, cut.train.columns), None, settings.task_fraction)
    versions = versions * np.isin(np.arange(len(versions)), used)
    skipped: list[Skipped] = []

    with new_run(out, overwrite) as run:
        keep_pretrained_weights(run, learner)

        def stage(name: str, part: Part, versions: np.ndarray | None = None) -> Staged:
            canvas_side = side if name.endswith("train") else None
            folder = run.pending / name
            rows, unread = stage_images(part.dataset, folder, settings, canvas_side)
            skipped.extend(unread)
            trained_by = np.zeros(len(rows), int) if versions is None else versions[rows]
            return Staged(folder, part.labels[rows], part.columns[rows], trained_by).save()

        tested = stage("test", cut.test).columns
        for column, name in enumerate(cut.column_names):
            if column not in tested:
                raise EverlearnError(f"{cut.test.dataset.name} has no image for {name}. Add some.")
        counts = np.bincount(stage("train", cut.train, versions).versions, minlength=len(names) + 1)
        if survey.transfer:
            stage("transfer-train", survey.transfer.train)
            stage("transfer-test", survey.transfer.test)

        tasks = [
            Task(
                data=name,
                location=cut.train.dataset.location,
                label_column=survey.inputs.label_column,
                images=count,
                skipped=[] if number else skipped,
                settings=choose_for_task(settings, count, device, factor),
            )
            for number, (name, count) in enumerate(zip(names, counts[1:].tolist(), strict=True))
        ]
        described = Experiment(
            recipe=recipe,
            versions=len(tasks),
            columns=cut.column_names,
            published=published_figure(recipe, requested, len(cut.classes)),
            test_location=cut.test.dataset.location,
        )
        run.write_plan(
            Plan(requested=settings, tasks=tasks, experiment=described, classes=cut.classes)
        )
    return Run(out)


def finished_experiment(run: Run, twin: Run | None = None) -> ExperimentResult:
    with run.locked():
        finish(run, twin)
    return experiment_result(run)
