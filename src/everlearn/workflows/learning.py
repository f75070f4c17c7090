"""train, update and resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.data.collection import Collection
from everlearn.data.opening import Data, open_data
from everlearn.data.source import typical_side
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.progress import log
from everlearn.recipes.automatic import NETWORK_SETTINGS, choose_length, choose_network
from everlearn.recipes.loading import checked, given, load_settings
from everlearn.settings import Settings, merge
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.learner import Learner, architecture_of
from everlearn.training.run import RUN_FORMAT, Plan, Run, Task
from everlearn.workflows.execution import finish, is_finished
from everlearn.workflows.results import (
    ExperimentResult,
    TrainResult,
    experiment_result,
    train_result,
)
from everlearn.workflows.staging import Staged, new_run, stage_images


def train(
    data: Data,
    out: PathLike,
    *,
    method: str | None = None,
    backbone: str | None = None,
    recipe: PathLike | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> TrainResult:
    """Learn an encoder from unlabeled images, as version 1 of a new run."""
    changes = given(
        settings,
        method=method,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        seed=seed,
    )
    requested, run = load_settings(recipe, changes), Run(Path(out).expanduser())
    storage.check_output(run.folder, overwrite, RUN_FORMAT.filename)
    collection = open_data(data)
    side = typical_side(collection)
    requested = choose_network(requested, side, choose_device())
    Learner.build(requested)  # whatever is wrong with it should show before the slow decoding
    with new_run(run.folder, overwrite) as draft:
        task = _stage_task(collection, draft.pending, requested, side, version=1)
        draft.write_plan(Plan(requested=requested, tasks=[task]))
    with run.locked():
        finish(run)
    return train_result(run, 1)


def update(
    run: PathLike,
    data: Data,
    *,
    strategy: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    discard_unfinished: bool = False,
) -> TrainResult:
    """Add a version that has also learnt from `data`. Earlier data is not needed."""
    opened = Run.open(run)
    changes = given(settings, strategy=strategy, epochs=epochs, batch_size=batch_size, seed=seed)
    with opened.locked():
        plan = _finished_plan(opened, discard_unfinished)
        requested, version = _updated_settings(plan.requested, changes), len(plan.tasks) + 1
        collection = open_data(data)
        with storage.atomic(opened.pending) as draft:
            task = _stage_task(collection, draft, requested, typical_side(collection), version)
            opened.write_plan(plan)  # so that a discarded task never meets the new images
        opened.write_plan(plan.model_copy(update={"tasks": [*plan.tasks, task]}))
        finish(opened)
    return train_result(opened, version)


def resume(run: PathLike) -> TrainResult | ExperimentResult:
    """Finish an interrupted train, update or experiment, exactly as it would have ended."""
    opened = Run.open(run)
    with opened.locked():
        plan = opened.plan
        if is_finished(opened, plan):
            log.info(f"{opened.folder} is already finished.")
        finish(opened)
    if plan.experiment and plan.experiment.versions == len(plan.tasks):
        return experiment_result(opened)
    return train_result(opened, len(plan.tasks))


def _stage_task(
    collection: Collection, pending: Path, settings: Settings, side: int, version: int
) -> Task:
    folder = pending / "train"
    rows, skipped = stage_images(collection, folder, architecture_of(settings).preprocessing, side)
    unknown = np.full(len(rows), -1)
    Staged(folder, unknown, unknown, np.full(len(rows), version)).save()
    return Task(
        data=collection.name,
        location=collection.location,
        images=len(rows),
        skipped=skipped,
        settings=choose_length(settings, len(rows), choose_device()),
    )


def _finished_plan(run: Run, discard_unfinished: bool) -> Plan:
    plan = run.plan
    if is_finished(run, plan):
        return plan
    is_update = run.versions >= (plan.experiment.versions if plan.experiment else 1)
    is_update = is_update and run.versions < len(plan.tasks)
    if is_update and discard_unfinished:
        return plan.model_copy(update={"tasks": plan.tasks[: run.versions]})
    raise EverlearnError(
        f"{run.folder} has unfinished work. Finish it with 'everlearn resume {run.folder}'"
        + (", or drop it with --discard-unfinished." if is_update else ".")
    )


def _updated_settings(requested: Settings, changes: Mapping[str, Any]) -> Settings:
    before = requested.model_dump()
    if changes.get("strategy", requested.strategy) != requested.strategy:
        before["strategy_options"] = {}
    settings = checked(merge(before, changes))
    for name in ("method", "method_options", *NETWORK_SETTINGS):
        if getattr(settings, name) != getattr(requested, name):
            raise EverlearnError(f"An update cannot change '{name}'. Train a new run instead.")
    if STRATEGIES[settings.strategy].needs_all_data:
        raise EverlearnError(
            f"The strategy '{settings.strategy}' needs the old data too. Pass another --strategy, "
            "or train a new run on all the data."
        )
    return settings
