"""experiment: learn tasks in turn, and score every task after each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.data.opening import Data
from everlearn.data.scenarios import Scenario, cut_into_tasks
from everlearn.data.source import typical_side
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.recipes.automatic import choose_length, choose_network
from everlearn.recipes.loading import given, load_settings
from everlearn.settings import Settings
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.learner import Learner, architecture_of
from everlearn.training.run import RUN_FORMAT, Experiment, Plan, Run, Task
from everlearn.workflows.execution import finish
from everlearn.workflows.results import ExperimentResult, experiment_result
from everlearn.workflows.staging import Staged, new_run, stage_images


def experiment(
    recipe: PathLike,
    train: Data,
    test: Data,
    out: PathLike,
    *,
    method: str | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    tasks: int | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    protocol: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> ExperimentResult:
    """Labels cut the tasks and fit the probe. A self-supervised method never sees them."""
    changes = given(
        settings,
        method=method,
        strategy=strategy,
        scenario=scenario,
        tasks=tasks,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        protocol=protocol,
        seed=seed,
    )
    requested, run = load_settings(recipe, changes), Run(Path(out).expanduser())
    storage.check_output(run.folder, overwrite, RUN_FORMAT.filename)
    cut = cut_into_tasks(requested.scenario, train, test, requested.tasks, label_column)
    if tasks not in (None, len(cut.task_names)):
        raise EverlearnError(f"--tasks is {tasks}, but there are {len(cut.task_names)} domains.")
    with new_run(run.folder, overwrite) as draft:
        draft.write_plan(_stage(draft, cut, requested, str(recipe), label_column))
    with run.locked():
        finish(run)
    return experiment_result(run)


def _stage(
    run: Run, cut: Scenario, settings: Settings, recipe: str, label_column: str | None
) -> Plan:
    train, test, device = cut.train, cut.test, choose_device()
    side = typical_side(train.collection)
    settings = choose_network(settings, side, device)
    Learner.build(settings)  # whatever is wrong with it should show before the slow decoding
    preprocessing = architecture_of(settings).preprocessing

    rows, skipped_test = stage_images(test.collection, run.pending / "test", preprocessing, None)
    Staged(
        run.pending / "test", test.labels[rows], test.columns[rows], np.zeros(len(rows), int)
    ).save()
    for column, name in enumerate(cut.column_names):
        if column not in test.columns[rows]:
            raise EverlearnError(f"{test.collection.name} has no image for {name}. Add some.")

    rows, skipped = stage_images(train.collection, run.pending / "train", preprocessing, side)
    names, versions = cut.task_names, cut.tasks[rows] + 1
    if STRATEGIES[settings.strategy].needs_all_data:
        names, versions = ["all tasks"], np.ones_like(versions)
    Staged(run.pending / "train", train.labels[rows], train.columns[rows], versions).save()

    counts = np.bincount(versions, minlength=len(names) + 1)[1:].tolist()
    tasks = [
        Task(
            data=name,
            location=train.collection.location,
            label_column=label_column,
            images=count,
            skipped=[] if number else skipped + skipped_test,
            settings=choose_length(settings, count, device),
        )
        for number, (name, count) in enumerate(zip(names, counts, strict=True))
    ]
    described = Experiment(
        recipe=recipe,
        versions=len(tasks),
        columns=cut.column_names,
        test_location=test.collection.location,
    )
    return Plan(requested=settings, tasks=tasks, experiment=described)
