"""Carry out whatever a run's plan still lacks. Every training verb ends here."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from everlearn import storage
from everlearn.data.splits import spaced
from everlearn.encoders.images import backbone_encoder
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.hardware import choose_device
from everlearn.progress import log
from everlearn.training.learner import Learner
from everlearn.training.loop import Forecast, fit
from everlearn.training.run import Plan, Run
from everlearn.training.trainer import Trainer
from everlearn.views.feed import Feed
from everlearn.views.images import Augmentation
from everlearn.workflows.scoring import probe_rows, score
from everlearn.workflows.staging import CANVAS, PLAIN, Staged

HEALTH_SAMPLE = 1024
PROBE_STREAM = 2**20  # added to the task, so that the online probe has draws of its own


def finish(run: Run, twin: Run | None = None) -> None:
    """The caller holds the run's lock. `twin` has already trained the very same first task."""
    plan = run.plan
    work = _Work(run, plan, twin, Forecast(sum(task.steps for task in plan.tasks[run.versions :])))
    for version in range(len(plan.tasks) + 1):
        if version > run.versions:
            work.train(version)
        if _is_unscored(run, plan, version):
            work.score(version)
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
        learner, staged = self._starting_learner(version), Staged.open(run.pending / "train")
        settings, device = task.settings, choose_device()
        views = Augmentation(settings.views, learner.image_size)
        rows = np.flatnonzero(staged.versions == version)
        source = staged.source(CANVAS, device)
        feed = Feed(
            source,
            rows,
            staged.labels,
            views,
            task.batch_size,
            settings.seed,
            version,
            staged.tokens,
        )
        if learner.probe is not None:
            labelled = probe_rows(staged, settings)
            learner.probe.feed = replace(
                feed,
                rows=labelled,
                augmentation=replace(views, only=1),
                batch_size=min(task.batch_size, len(labelled)),
                task=version + PROBE_STREAM,
                tokens=None,
            )

        learner.begin_task(feed, has_past=version > 1)
        if version == 1 and self.twin:
            seconds = self._borrow_first_task(learner, self.twin)
        else:
            log.info(
                f"Version {version}: {task.describe(is_first=version == 1)}, on {device.type}."
            )
            trainer = Trainer(learner, feed, settings.optimizer, task.epochs)
            seconds = fit(trainer, run, version, self.forecast, settings.checkpoint_seconds)
        learner.strategy.end_task(learner.method, feed)

        sample = rows[spaced(len(rows), HEALTH_SAMPLE)]
        encoder = backbone_encoder(learner.method.backbone)
        if (
            health := measure_health(encoder.embed_source(staged.source(PLAIN, device), sample))
        ).collapsed:
            log.warning(collapse_message(health))
        with storage.atomic(run.version_folder(version)) as draft:
            learner.save(draft)
            summary = {"train_seconds": seconds, **asdict(health)}
            storage.write_json(draft / run.summary_path(version).name, summary)
        storage.remove(run.checkpoint_path(version))

    def _starting_learner(self, version: int) -> Learner:
        """Each task starts from what is on disk, so one process and many give the same result."""
        settings = self.plan.tasks[version - 1].settings
        is_fresh = version == 1 and not self.run.checkpoint_path(version).exists()
        learner = Learner(settings, is_fresh, self.plan.probe_classes(version))
        if version > 1:
            before = self.plan.tasks[version - 2].settings
            is_same = before.strategy == settings.strategy
            is_carried = learner.load(self.run.version_folder(version - 1), with_strategy=is_same)
            if learner.strategy.remembers and not is_carried:
                log.warning(
                    f"{settings.strategy} kept nothing of earlier tasks with these options, so it "
                    "protects only this task and later ones. Pass --strategy to train as well."
                )
        return learner

    def _borrow_first_task(self, learner: Learner, twin: Run) -> float:
        learner.load(twin.version_folder(1), with_strategy=False)
        self.run.write_metrics([line for line in twin.metrics() if line["version"] == 1])
        self.forecast.steps_left -= self.plan.tasks[0].steps
        return float(storage.read_json(twin.summary_path(1))["train_seconds"])

    def score(self, version: int) -> None:
        run, settings = self.run, self.plan.tasks[0].settings
        is_last = version == self.plan.scored_versions[-1]
        if self.twin and version <= 1 and not is_last:
            storage.write_json(
                run.scores_path(version), storage.read_json(self.twin.scores_path(version))
            )
            return
        learner = Learner(settings, version == 0, self.plan.probe_classes(version))
        if version:
            learner.load(run.version_folder(version), with_strategy=False)
        # The online probe has learnt nothing before training, and nothing of another data set.
        offline = "linear" if settings.protocol == "online" else settings.protocol
        train, test = Staged.open(run.pending / "train"), Staged.open(run.pending / "test")
        scores = score(learner, train, test, settings, settings.protocol if version else offline)
        if is_last:
            summaries = [storage.read_json(run.summary_path(n + 1)) for n in range(version)]
            scores["train_seconds"] = sum(summary["train_seconds"] for summary in summaries)
            if (run.pending / "transfer-test").exists():
                train, test = (
                    Staged.open(run.pending / f"transfer-{s}") for s in ("train", "test")
                )
                (scores["transfer_accuracy"],) = score(learner, train, test, settings, offline)[
                    "accuracy"
                ]
        storage.write_json(run.scores_path(version), scores)
        name = f"Version {version}" if version else "Before training"
        log.info(f"{name}: {np.mean(scores['accuracy']):.1f}% by {scores['description']}.")
