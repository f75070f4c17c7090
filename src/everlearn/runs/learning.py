"""train, update and resume."""

from collections.abc import Mapping, Sequence
from typing import Any

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.opening import Data
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.ops.distributed.ranks import on_rank_zero
from everlearn.progress import log
from everlearn.runs.automatic import NETWORK_SETTINGS, choose_network
from everlearn.runs.comparing import watched_sets
from everlearn.runs.execution import finish, is_finished
from everlearn.runs.recipe_files import checked, default_strategy_options, given, load_settings
from everlearn.runs.results import (
    ExperimentResult,
    TrainResult,
    experiment_result,
    train_result,
)
from everlearn.runs.staging import check_learner, keep_pretrained_weights, new_run
from everlearn.runs.stretches import Past
from everlearn.runs.sweeps import SWEEP_FORMAT, SweepResult, resume_sweep
from everlearn.runs.task_data import TaskData
from everlearn.settings import Settings, merge
from everlearn.storage import PathLike, as_path
from everlearn.strategies import STRATEGIES
from everlearn.training.run import RUN_FORMAT, Plan, Run


@on_rank_zero
def train(
    data: Data,
    out: PathLike,
    *,
    method: str | None = None,
    strategy: str | None = None,
    backbone: str | None = None,
    recipe: PathLike | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    watch: PathLike | Sequence[PathLike] | None = None,
    devices: int | None = None,
    settings: Mapping[str, Any] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> TrainResult:
    """Learn an encoder from unlabeled images, as version 1 of a new run.

    `strategy` becomes the default of its updates, and remembers this task if it needs to. Every
    version is scored on the labelled sets in `watch`.
    """
    changes = given(
        settings,
        method=method,
        strategy=strategy,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        seed=seed,
    )
    requested, run = load_settings(recipe, changes), Run(as_path(out))
    storage.check_output(run.folder, overwrite, RUN_FORMAT)
    opened = TaskData.open(data, requested, [], Columns(text_column, label_column))
    requested = choose_network(requested, opened.side, choose_device())
    watched, learner = (
        watched_sets([], watch, label_column),
        check_learner(requested, opened.classes),
    )
    with new_run(run.folder, overwrite) as draft:
        keep_pretrained_weights(draft, learner)
        tasks = opened.stage(draft.pending, learner, requested, Past())
        draft.write_plan(
            Plan(requested=requested, tasks=tasks, classes=opened.classes, watched=watched)
        )
    del learner
    with run.locked():
        finish(run)
    return train_result(run, 1, 1)


@on_rank_zero
def update(
    run: PathLike,
    data: Data,
    *,
    strategy: str | None = None,
    stream: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    watch: PathLike | Sequence[PathLike] | None = None,
    devices: int | None = None,
    settings: Mapping[str, Any] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    discard_unfinished: bool = False,
) -> TrainResult:
    """Add a version that has also learnt from `data`. Earlier data is not needed.

    A `stream` is cut wherever its images change, and each stretch adds a version.
    """
    opened = Run.open(run)
    changes = given(settings, strategy=strategy, epochs=epochs, batch_size=batch_size, seed=seed)
    with opened.locked():
        plan = _finished_plan(opened, discard_unfinished)
        requested, version = _updated_settings(plan.requested, changes), len(plan.tasks) + 1
        new = TaskData.open(data, requested, plan.classes, Columns(text_column, label_column))
        watched = watched_sets(plan.watched, watch, label_column)
        learner = check_learner(requested, new.classes, opened.version_folder(version - 1))
        past = Past(plan.tasks, opened.statistics(version - 1))
        with storage.atomic(opened.pending) as draft:
            tasks = plan.tasks + new.stage(draft, learner, requested, past, stream)
            opened.write_plan(plan)  # so that a discarded task never meets the new images
        del learner
        opened.write_plan(
            plan.model_copy(update={"tasks": tasks, "classes": new.classes, "watched": watched})
        )
        finish(opened)
    return train_result(opened, version, len(tasks))


@on_rank_zero
def resume(
    run: PathLike, *, devices: int | None = None
) -> TrainResult | ExperimentResult | SweepResult:
    """Finish an interrupted train, update or experiment, exactly as it would have ended."""
    if SWEEP_FORMAT.holds(folder := as_path(run)):
        return resume_sweep(folder)
    opened = Run.open(run)
    with opened.locked():
        plan = opened.plan
        first = min(opened.versions + 1, len(plan.tasks))
        if is_finished(opened, plan):
            log.info(f"{opened.folder} is already finished.")
        finish(opened)
    if plan.experiment and plan.experiment.versions == len(plan.tasks):
        return experiment_result(opened)
    return train_result(opened, first, len(plan.tasks))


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
        before["strategy_options"] = default_strategy_options(requested, changes["strategy"])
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
