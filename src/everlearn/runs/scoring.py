"""Score a version of an experiment on every task: one row of the accuracy matrix."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from everlearn.data.splits import few_labels, strata
from everlearn.evaluation.augmented import CROP_AND_FLIP, fit_augmented_probe
from everlearn.evaluation.probes import Probe, describe, percent, percent_by_group
from everlearn.hardware import seeded
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.loader import Loader
from everlearn.progress import log
from everlearn.runs.folder import RunFolder
from everlearn.runs.plan import Plan
from everlearn.runs.staging import CANVAS, PLAIN, Staged
from everlearn.settings import Settings
from everlearn.storage import read_json, write_json
from everlearn.training.learner import Learner

CALIBRATION_IMAGES, CALIBRATION_BATCH = 2048, 128

Predictor = Callable[[np.ndarray, Tensor], np.ndarray]
"""Fits a probe on some of the training rows, and classifies test vectors with it."""


def probe_rows(train: Staged, settings: Settings) -> np.ndarray:
    """Choose the training rows whose labels a probe may use."""
    groups = strata(train.labels, train.columns)
    return np.array(few_labels(groups, settings.shots, settings.label_fraction))


def score_version(run: RunFolder, plan: Plan, version: int, twin: RunFolder | None) -> None:
    """Write a version's scores. `twin` has already scored the very same versions 0 and 1."""
    settings, is_last = plan.tasks[0].settings, version == plan.scored_versions[-1]
    if twin and version <= 1 and not is_last:
        write_json(run.scores_path(version), read_json(twin.scores_path(version)))
        return
    learner = Learner(settings, run.start_of(version + 1), plan.probe_classes(version))
    if version and learner.probe is not None:
        learner.load(run.version_folder(version), with_strategy=False)
    if not run.start_of(version + 1):
        _calibrate(learner.method.backbone, Staged.open(run.pending / "train"))

    def on(prefix: str, protocol: str) -> dict[str, Any]:
        train, test = (Staged.open(run.pending / f"{prefix}{part}") for part in ("train", "test"))
        return _score(learner, train, test, settings, protocol)

    # The online probe has learnt nothing before training, and nothing of another data set.
    offline = "linear" if settings.protocol == "online" else settings.protocol
    scores = on("", settings.protocol if version else offline)
    if is_last:
        scores["train_seconds"] = sum(run.summary(n + 1)["train_seconds"] for n in range(version))
        if (run.pending / "transfer-test").exists():
            (scores["transfer_accuracy"],) = on("transfer-", offline)["accuracy"]
    write_json(run.scores_path(version), scores)
    name = f"Version {version}" if version else "Before training"
    log.info(f"{name}: {np.mean(scores['accuracy']):.1f}% by {scores['description']}.")


def _calibrate(backbone: nn.Module, train: Staged) -> None:
    """Give random weights the first task's BatchNorm statistics, so that those count as no gain."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(train.versions == 1))
    rows, source = rows[:CALIBRATION_IMAGES], train.source(PLAIN)
    batches = np.array_split(rows, math.ceil(len(rows) / CALIBRATION_BATCH))
    images = (source.take(batch).permute(0, 3, 1, 2) / 255 for batch in batches)
    with seeded(0, device=source.device):  # dropout must not use up the caller's draws
        update_bn(images, backbone.to(source.device))


def _score(
    learner: Learner, train: Staged, test: Staged, settings: Settings, protocol: str
) -> dict[str, Any]:
    """Each column's accuracy from one probe on all classes, and from one that knows the task."""
    encoder, rows = learner.encoder(), probe_rows(train, settings)
    unknown = test.embed(encoder, np.arange(len(test.labels)))

    def online(chosen: np.ndarray, vectors: Tensor) -> np.ndarray:
        assert learner.probe is not None
        classes = np.unique(train.labels[chosen])
        with torch.no_grad():
            logits = learner.probe.to(vectors.device)(vectors)
        return classes[logits[:, classes].argmax(1).cpu().numpy()]

    def augmented(chosen: np.ndarray, vectors: Tensor) -> np.ndarray:
        views = Augmentation(CROP_AND_FLIP, encoder.inputs.settings.size, only=0)
        size = min(settings.probe.batch_size, len(chosen))
        loader = Loader(train.source(CANVAS), chosen, train.labels, views, size, settings.seed, 0)
        classifier = fit_augmented_probe(
            encoder.network.eager.embed, encoder.width, loader, settings.probe
        )
        return classifier(vectors).argmax(1).cpu().numpy()

    def on_plain_vectors() -> Predictor:
        known, probe = train.embed(encoder, rows), Probe(protocol, encoder.vote)
        return lambda chosen, vectors: probe.predict(
            known[np.searchsorted(rows, chosen)], train.labels[chosen], vectors
        )

    predict = {"online": online, "augmented": augmented}.get(protocol) or on_plain_vectors()
    accuracy = aware = percent_by_group(test.columns, predict(rows, unknown) == test.labels)
    if len(accuracy) > 1:
        aware = []
        for column in range(len(accuracy)):
            own, asked = rows[train.columns[rows] == column], np.flatnonzero(test.columns == column)
            aware.append(
                percent(predict(own, unknown[asked]) == test.labels[asked]) if len(own) else 0
            )
    return {
        "description": describe(protocol, encoder.vote, settings.shots, settings.label_fraction),
        "accuracy": accuracy,
        "task_aware_accuracy": aware,
    }
