"""Carry out whatever a run's plan still lacks. Every training verb ends here."""

from dataclasses import asdict

import numpy as np

from everlearn import storage
from everlearn.data.splits import spaced
from everlearn.encoders.backbone import Backbone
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
from everlearn.workflows.scoring import score
from everlearn.workflows.staging import CANVAS, PLAIN, Staged

HEALTH_SAMPLE = 1024


def finish(run: Run) -> None:
    """The caller holds the run's lock."""
    plan = run.plan
    forecast = Forecast(sum(task.steps for task in plan.tasks[run.versions :]))
    for version in range(len(plan.tasks) + 1):
        if version > run.versions:
            _train_version(run, plan, version, forecast)
        if _is_unscored(run, plan, version):
            _score_version(run, plan, version)
    storage.remove(run.pending)


def is_finished(run: Run, plan: Plan) -> bool:
    return run.versions == len(plan.tasks) and not _is_unscored(run, plan, run.versions)


def _is_unscored(run: Run, plan: Plan, version: int) -> bool:
    in_experiment = plan.experiment is not None and version <= plan.experiment.versions
    return in_experiment and not run.scores_path(version).exists()


def _train_version(run: Run, plan: Plan, version: int, forecast: Forecast) -> None:
    task, device = plan.tasks[version - 1], choose_device()
    settings = task.settings
    log.info(
        f"Version {version}: {settings.method} on {task.images:,} images of {task.data}"
        + (f" with {settings.strategy}" if version > 1 else "")
        + f" ({settings.backbone}, {settings.image_size} px, {task.epochs} epochs, batch "
        f"{task.batch_size}, {device.type})."
    )
    # Each task starts from what is on disk, so one process and many give the same result.
    learner = Learner.build(settings, released_weights=version == 1)
    if version > 1:
        before = plan.tasks[version - 2].settings
        same = (before.strategy, before.strategy_options) == (
            settings.strategy,
            settings.strategy_options,
        )
        learner.load(run.version_folder(version - 1), with_strategy=same)
    method, strategy = learner.method.to(device), learner.strategy.to(device)

    staged = Staged.open(run.pending / "train")
    rows = np.flatnonzero(staged.versions == version)
    augmentation = Augmentation(settings.views, method.backbone.architecture.preprocessing.size)
    source = staged.source(CANVAS, device)
    feed = Feed(source, rows, staged.labels, augmentation, task.batch_size, settings.seed, version)

    strategy.begin_task(method, feed, has_past=version > 1)
    method.begin_task()
    trainer = Trainer(method, strategy, feed, settings.optimizer, task.epochs)
    seconds = fit(trainer, run, version, forecast, settings.checkpoint_seconds)
    strategy.end_task(method, feed)

    sample = rows[spaced(len(rows), HEALTH_SAMPLE)]
    vectors = backbone_encoder(method.backbone).embed_source(staged.source(PLAIN, device), sample)
    if (health := measure_health(vectors)).collapsed:
        log.warning(collapse_message(health))
    with storage.atomic(run.version_folder(version)) as draft:
        learner.save(draft)
        summary = {"train_seconds": seconds, **asdict(health)}
        storage.write_json(draft / run.summary_path(version).name, summary)
    run.drop_checkpoint(version)


def _score_version(run: Run, plan: Plan, version: int) -> None:
    settings = plan.tasks[0].settings
    if version:
        backbone = Backbone.load(run.version_folder(version))
    else:
        backbone = Learner.build(settings).method.backbone
    scores = score(backbone, run, settings)
    storage.write_json(run.scores_path(version), scores)
    name = f"Version {version}" if version else "Before training"
    log.info(f"{name}: {np.mean(scores['accuracy']):.1f}% by {scores['description']}.")
