"""Make the versions that a run's plan still lacks. Every training verb ends in `finish`.

A version trains its network, unless its method is the closed form; fits its projection
(projecting.py); and is then measured and stored (storing.py).
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset
from everlearn.data.opening import open_data
from everlearn.data.splits import class_numbers
from everlearn.encoders.loading import load
from everlearn.encoders.run_layout import HELD_BACK, SUMMARY
from everlearn.errors import EverlearnError
from everlearn.modalities.base import Sequential
from everlearn.modalities.loader import Loader
from everlearn.models.catalog import is_pretrained
from everlearn.ops.distributed import ranks
from everlearn.ops.distributed.batches import shardable
from everlearn.progress import log
from everlearn.runs.folder import RunFolder
from everlearn.runs.plan import Plan, Proposal
from everlearn.runs.projecting import fit_closed_form, with_projection
from everlearn.runs.scoring import probe_rows, score_version
from everlearn.runs.staging import Staged
from everlearn.runs.storing import Learnt, write_version
from everlearn.settings import CLOSED_FORM
from everlearn.training.learner import Learner
from everlearn.training.loop import Forecast, fit
from everlearn.training.trainer import Trainer

PROBE_STREAM = 2**20  # added to the task, so that the online probe has draws of its own


def prepare(run: RunFolder, proposal: Proposal, pending: Path) -> tuple[Plan, Learner | None]:
    """Do all that needs the user's data, and leave the result in `pending` for `finish`.

    For network training that is staging the items. The closed form is fitted here and now.
    """
    if proposal.layers.settings.method == CLOSED_FORM:
        return _fit_in_closed_form(run, proposal, pending), None
    plan, version, data = proposal.plan(), proposal.first_version, proposal.data
    settings, learner = plan.tasks[version - 1].settings, _starting_learner(run, plan, version)
    learner.check(settings, len(plan.classes))
    labels = class_numbers(data.dataset.labels, plan.classes)
    tokens = learner.method.tokenize(data.texts) if data.texts else None
    versions = proposal.task_of_row + version - 1
    staged = Staged(pending / "train", labels, np.zeros_like(labels), versions, tokens)
    inputs = learner.method.backbone.inputs
    written = staged.write(
        data.dataset,
        settings,
        inputs=inputs if isinstance(inputs, Sequential) else None,
        partners=data.partners,
    )
    return proposal.plan(*written), learner


def _fit_in_closed_form(run: RunFolder, proposal: Proposal, pending: Path) -> Plan:
    """Fit each new version in `pending`, where it waits. No item needs staging."""
    data, settings = proposal.data, proposal.layers.settings
    parent, skipped = run.version_folder(run.parent_of(proposal.first_version)), []
    for task, name in enumerate(proposal.names, start=1):
        version = proposal.first_version + task - 1
        rows = np.flatnonzero(proposal.task_of_row == task).tolist()
        log.info(f"Version {version}: the closed form on {len(rows):,} items of {name}.")
        reopen = partial(_open_rows, data.given, settings.modality, data.columns, rows)
        learnt, unread = fit_closed_form(parent, reopen, data.dataset.select(rows), settings)
        write_version(folder := pending / str(version), learnt, proposal.before.watched)
        parent = parent if storage.read_json(folder / SUMMARY)[HELD_BACK] else folder
        skipped += unread
    skipped += data.dataset.left_out
    unreadable = {item.path for item in skipped}
    return proposal.plan(
        [n for n, item in enumerate(data.dataset.ids) if item not in unreadable], skipped
    )


def _open_rows(data: Any, modality: Any, columns: Columns, rows: list[int]) -> Dataset:
    return open_data(data, modality, columns).select(rows)


def finish(run: RunFolder, learner: Learner | None = None, twin: RunFolder | None = None) -> None:
    """Learn, store and score all that is missing. The caller holds the run's lock.

    `learner` is the next version's, if it is built already. `twin` has the very same first task.
    """
    plan = run.plan
    forecast = Forecast(sum(task.steps for task in plan.tasks[run.newest :]))
    for version in range(len(plan.tasks) + 1):
        if version > run.newest and (fitted := run.pending / str(version)).exists():
            fitted.rename(run.version_folder(version))
        elif version > run.newest:
            learner = learner or _starting_learner(run, plan, version)
            job = _Job(run, plan, version, forecast, twin if version == 1 else None)
            write_version(run.version_folder(version), job.learn(learner), plan.watched)
            storage.remove(run.checkpoint_path(version))
            learner = None
        if run.lacks_scores(plan, version):
            score_version(run, plan, version, twin)
    storage.remove(run.pending)


def _starting_learner(run: RunFolder, plan: Plan, version: int) -> Learner:
    """Start each task from what is on disk, so that one process and many give the same result."""
    settings, start = plan.tasks[version - 1].settings, run.start_of(version)
    learner, is_carried = Learner(settings, start, plan.probe_classes(version)), not start
    if parent := run.parent_of(version):
        is_same = plan.tasks[parent - 1].settings.strategy == settings.strategy
        is_carried = learner.load(run.version_folder(parent), with_strategy=is_same)
    if learner.strategy.remembers and not is_carried:
        log.warning(
            f"{settings.strategy} protects only the tasks that it was in use for, with these "
            "options: this one and later ones. cassle-features protects what came before."
        )
    return learner


@dataclass(frozen=True)
class _Job:
    """Training one version's network. Rank zero sends this to every other rank."""

    run: RunFolder
    plan: Plan
    version: int
    forecast: Forecast
    twin: RunFolder | None

    def learn(self, learner: Learner) -> Learnt:
        if (size := self.plan.tasks[self.version - 1].batch_size) % ranks.world_size():
            raise EverlearnError(
                f"The batch of {size} cannot be shared by {ranks.world_size()} processes. "
                "Use a number of them that divides it."
            )
        with ranks.on_all_ranks(self.on_other_rank):
            seconds = self.on_every_rank(learner)
        settings = self.plan.tasks[self.version - 1].settings
        parent = self.run.start_of(self.version)
        encoder, previous = learner.encoder(), load(parent) if parent else None
        dataset = Staged.open(self.run.pending / "train").dataset(self.version, encoder.inputs)
        learnt = Learnt(encoder, previous, dataset, learner.save, seconds, is_staged=True)
        if not settings.projection.enabled:
            return learnt
        return with_projection(learnt, parent, settings, is_pretrained(str(settings.backbone)))

    def on_other_rank(self) -> None:
        if not self.run.pending.exists():
            raise EverlearnError(f"{self.run.path} must be on a disk that every machine shares.")
        self.on_every_rank(_starting_learner(self.run, self.plan, self.version))

    def on_every_rank(self, learner: Learner) -> float:
        """Train the network, and return the seconds spent."""
        run, version, task = self.run, self.version, self.plan.tasks[self.version - 1]
        settings, loader, has_past = task.settings, self._loader(learner), run.start_of(version)
        learner.begin_task(loader, bool(has_past))
        if self.twin:
            learner.load(self.twin.version_folder(1), with_strategy=False)
            if ranks.is_rank_zero():
                run.write_metrics([line for line in self.twin.metrics() if line["version"] == 1])
            self.forecast.steps_left -= task.steps
            seconds = self.twin.summary(1)["train_seconds"]
        else:
            how = settings.method + f" with {settings.strategy}" * bool(has_past)
            times = f" × {ranks.active_ranks()}" * (ranks.active_ranks() > 1)
            log.info(
                f"Version {version}: {how} on {task.images:,} items of {task.data} "
                f"({settings.backbone}, {task.epochs} epochs, batch "
                f"{task.batch_size}), on {loader.source.device.type}{times}."
            )
            seconds = fit(
                Trainer(learner, loader, settings),
                run.checkpoint_path(version),
                partial(run.metrics_log, version, tensorboard=settings.tensorboard),
                self.forecast,
                self._store_batch_size if task.batch_may_shrink else None,
            )
        learner.strategy.end_task(learner.method, loader)
        return seconds

    def _store_batch_size(self, size: int) -> None:
        plan = self.run.plan
        task = plan.tasks[self.version - 1]
        settings = task.settings.model_copy(update={"batch_size": size})
        plan.tasks[self.version - 1] = task.model_copy(update={"settings": settings})
        self.run.write_plan(plan)

    def _loader(self, learner: Learner) -> Loader:
        task, staged = self.plan.tasks[self.version - 1], Staged.open(self.run.pending / "train")
        source, views = staged.for_training(learner.method.backbone.inputs, task.settings)
        loader = Loader(
            source,
            np.flatnonzero(staged.versions == self.version),
            staged.labels,
            views,
            task.batch_size,
            task.settings.seed,
            self.version,
            task.epochs,
            staged.tokens,
            staged.partners(),
        )
        if learner.probe is not None:
            labelled = probe_rows(staged, task.settings)
            learner.probe.loader = replace(
                loader,
                rows=labelled,
                augmentation=replace(loader.augmentation.full_size, only=1),
                batch_size=shardable(min(task.batch_size, len(labelled))),
                task=self.version + PROBE_STREAM,
                tokens=None,
            )
        return loader
