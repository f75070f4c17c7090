"""Carry out whatever a run's plan still lacks. Every training verb ends here."""

from dataclasses import dataclass, replace

import numpy as np

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.loader import Loader
from everlearn.models.images import backbone_encoder
from everlearn.ops.distributed import ranks
from everlearn.progress import log
from everlearn.runs.automatic import shareable
from everlearn.runs.scoring import probe_rows, score_version
from everlearn.runs.staging import CANVAS, Staged
from everlearn.runs.versions import write_version
from everlearn.training.learner import Learner
from everlearn.training.loop import Forecast, fit
from everlearn.training.run import Plan, Run
from everlearn.training.trainer import Trainer

PROBE_STREAM = 2**20  # added to the task, so that the online probe has draws of its own


def finish(run: Run, twin: Run | None = None) -> None:
    """The caller holds the run's lock. `twin` has already trained the very same first task."""
    plan = run.plan
    work = _Work(run, plan, twin, Forecast(sum(task.steps for task in plan.tasks[run.versions :])))
    for version in range(len(plan.tasks) + 1):
        if version > run.versions:
            work.train(version)
        if _is_unscored(run, plan, version):
            score_version(run, plan, version, twin)
    storage.remove(run.pending)


def is_finished(run: Run, plan: Plan) -> bool:
    return run.versions == len(plan.tasks) and not _is_unscored(run, plan, run.versions)


def _is_unscored(run: Run, plan: Plan, version: int) -> bool:
    return version in plan.scored_versions and not run.scores_path(version).exists()


@dataclass(frozen=True)
class _Work:
    run: Run
    plan: Plan
    twin: Run | None
    forecast: Forecast

    def train(self, version: int) -> None:
        run, task = self.run, self.plan.tasks[version - 1]
        if task.batch_size % ranks.world_size():
            raise EverlearnError(
                f"The batch of {task.batch_size} cannot be shared by {ranks.world_size()} "
                "processes. Use a number of them that divides it."
            )
        learner = self.starting_learner(version)
        before = backbone_encoder(learner.method.backbone) if self.run.start_of(version) else None
        with ranks.on_all_ranks(_help, self, version):
            seconds = self.learn(learner, version)
        write_version(run, self.plan, version, learner, before, seconds)
        storage.remove(run.checkpoint_path(version))

    def starting_learner(self, version: int) -> Learner:
        """Each task starts from what is on disk, so one process and many give the same result."""
        settings, start = self.plan.tasks[version - 1].settings, self.run.start_of(version)
        learner = Learner(settings, start, self.plan.probe_classes(version))
        is_carried = not start
        if version > 1:
            is_same = self.plan.tasks[version - 2].settings.strategy == settings.strategy
            is_carried = learner.load(self.run.version_folder(version - 1), with_strategy=is_same)
        if learner.strategy.remembers and not is_carried:
            log.warning(
                f"{settings.strategy} protects only the tasks that it was in use for, with these "
                "options: this one and later ones. cassle-features protects what came before."
            )
        return learner

    def learn(self, learner: Learner, version: int) -> float:
        """The part that every process shares. Returns the seconds spent training."""
        task = self.plan.tasks[version - 1]
        loader, settings = self._feed(learner, version), task.settings
        has_past = self.run.start_of(version) is not None
        learner.begin_task(loader, has_past)
        if version == 1 and self.twin:
            seconds = self._borrow_first_task(learner, self.twin)
        else:
            where = loader.source.device.type + f" × {ranks.active_ranks()}" * (
                ranks.active_ranks() > 1
            )
            log.info(f"Version {version}: {task.describe(has_past)}, on {where}.")
            trainer = Trainer(learner, loader, settings)
            seconds = fit(trainer, self.run, version, self.forecast, settings)
        learner.strategy.end_task(learner.method, loader)
        return seconds

    def _feed(self, learner: Learner, version: int) -> Loader:
        task, staged = self.plan.tasks[version - 1], Staged.open(self.run.pending / "train")
        loader = Loader(
            staged.source(CANVAS, choose_device()),
            np.flatnonzero(staged.versions == version),
            staged.labels,
            Augmentation.of(task.settings),
            task.batch_size,
            task.settings.seed,
            version,
            task.epochs,
            staged.tokens,
        )
        if learner.probe is not None:
            labelled = probe_rows(staged, task.settings)
            learner.probe.loader = replace(
                loader,
                rows=labelled,
                augmentation=replace(loader.augmentation.full_size, only=1),
                batch_size=shareable(min(task.batch_size, len(labelled))),
                task=version + PROBE_STREAM,
                tokens=None,
            )
        return loader

    def _borrow_first_task(self, learner: Learner, twin: Run) -> float:
        learner.load(twin.version_folder(1), with_strategy=False)
        if ranks.is_rank_zero():
            self.run.write_metrics([line for line in twin.metrics() if line["version"] == 1])
        self.forecast.steps_left -= self.plan.tasks[0].steps
        return float(storage.read_json(twin.summary_path(1))["train_seconds"])


def _help(work: _Work, version: int) -> None:
    if not work.run.pending.exists():
        raise EverlearnError(f"{work.run.folder} must be on a disk that every machine shares.")
    work.learn(work.starting_learner(version), version)
