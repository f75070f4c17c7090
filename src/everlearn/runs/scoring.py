"""Score a version of an experiment on every task: one row of the accuracy matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from everlearn.boosting.adapt import VOTE
from everlearn.data.splits import few_labels, strata
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.loading import frozen_encoder, load
from everlearn.evaluation.augmented import CROP_AND_FLIP, fit_augmented_probe
from everlearn.evaluation.probes import Probe, describe, percent, percent_by_group
from everlearn.hardware import seeded
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.loader import Loader
from everlearn.progress import log
from everlearn.runs.folder import RunFolder
from everlearn.runs.plan import Plan
from everlearn.runs.staging import CANVAS, PLAIN, Staged
from everlearn.settings import SCORING, UNLIKE_DOMAINS, Settings, Vote
from everlearn.storage import read_json, write_json
from everlearn.training.finetuning import fine_tune
from everlearn.training.learner import Learner

CALIBRATION_IMAGES, CALIBRATION_BATCH = 2048, 128

Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Learns from some of the training rows, and classifies some of the test rows."""


def probe_rows(train: Staged, settings: Settings) -> np.ndarray:
    """Choose the training rows whose labels a probe may use."""
    groups = strata(train.labels, train.columns)
    return np.array(few_labels(groups, settings.shots, settings.label_fraction))


def score_version(run: RunFolder, plan: Plan, version: int, twin: RunFolder | None) -> None:
    """Write a version's scores. `twin` has already learnt the very same versions 0 and 1."""
    settings, is_last = plan.tasks[0].settings, version == plan.scored_versions[-1]
    if twin and version <= 1 and not is_last and _scored_alike(twin, settings, version):
        write_json(run.scores_path(version), read_json(twin.scores_path(version)))
        return
    learner = Learner(settings, stored := run.start_of(version + 1), plan.probe_classes(version))
    if version and learner.probe is not None:
        learner.load(run.version_folder(version), with_strategy=False)
    if not stored:
        _calibrate(learner.method.backbone, Staged.open(run.pending / "train"))

    def on(prefix: str, protocol: str) -> dict[str, Any]:
        train, test = (Staged.open(run.pending / f"{prefix}{part}") for part in ("train", "test"))
        encoder = load(stored) if stored and protocol == "vectors" else learner.encoder()
        return _Scorer(learner, encoder, train, test, settings, protocol).scores()

    # The online probe has learnt nothing before training, and nothing of another data set.
    offline = "linear" if settings.protocol == "online" else settings.protocol
    scores = on("", settings.protocol if version else offline)
    if settings.protocol == "vectors":
        scores["linear_probe"] = on("", "linear")
    if (is_last or not version) and (run.pending / "transfer-test").exists():
        (scores["transfer_accuracy"],) = on("transfer-", offline)["accuracy"]
    if is_last:
        scores["train_seconds"] = sum(run.summary(n + 1)["train_seconds"] for n in range(version))
    write_json(run.scores_path(version), scores)
    name = f"Version {version}" if version else "Before training"
    log.info(f"{name}: {np.mean(scores['accuracy']):.1f}% by {scores['description']}.")


def _scored_alike(twin: RunFolder, settings: Settings, version: int) -> bool:
    theirs, ours = (each.model_dump(include=SCORING) for each in (twin.plan.requested, settings))
    return theirs == ours and twin.scores_path(version).exists()


def _calibrate(backbone: nn.Module, train: Staged) -> None:
    """Give random weights the first task's BatchNorm statistics, so that those count as no gain."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(train.versions == 1))
    rows, source = rows[:CALIBRATION_IMAGES], train.source(PLAIN)
    batches = np.array_split(rows, math.ceil(len(rows) / CALIBRATION_BATCH))
    images = (source.take(batch).permute(0, 3, 1, 2) / 255 for batch in batches)
    with seeded(0, device=source.device):  # dropout must not use up the caller's draws
        update_bn(images, backbone.to(source.device))


@dataclass(frozen=True)
class _Scorer:
    """One version, on one labelled set, under one protocol."""

    learner: Learner
    encoder: Encoder
    train: Staged
    test: Staged
    settings: Settings
    protocol: str

    def scores(self) -> dict[str, Any]:
        """Give each column's accuracy among all classes, and with the task known."""
        train, test, rows = self.train, self.test, probe_rows(self.train, self.settings)
        predict, aware = self._predictor(rows), []
        for column in np.unique(test.columns):
            own, asked = rows[train.columns[rows] == column], np.flatnonzero(test.columns == column)
            aware.append(percent(predict(own, asked) == test.labels[asked]) if len(own) else 0)
        accuracy = aware
        if len(aware) > 1 and self.settings.scenario != UNLIKE_DOMAINS:
            predicted = predict(rows, np.arange(len(test.labels)))
            accuracy = percent_by_group(test.columns, predicted == test.labels)
        shots, fraction = self.settings.shots, self.settings.label_fraction
        return {
            "description": describe(self.protocol, self._vote, shots, fraction),
            "accuracy": accuracy,
            "task_aware_accuracy": aware,
            "features": self.encoder.width,
        }

    def _predictor(self, rows: np.ndarray) -> Predictor:
        encoder, labels = self.encoder, self.train.labels
        classifier: nn.Linear | None = self.learner.probe
        if self.protocol == "finetune":
            tuned = fine_tune(self.learner.method.backbone, self._crops(rows), self.settings.probe)
            encoder, classifier = frozen_encoder(tuned[0]), tuned[1]
        unknown = self.test.embed(encoder, np.arange(len(self.test.labels)))

        @torch.no_grad()
        def by_trained_layer(chosen: np.ndarray, asked: np.ndarray) -> np.ndarray:
            assert classifier is not None
            classes = np.unique(labels[chosen])
            logits = classifier.to(unknown.device)(unknown[asked])
            return classes[logits[:, classes].argmax(1).cpu().numpy()]

        def by_augmented_probe(chosen: np.ndarray, asked: np.ndarray) -> np.ndarray:
            embed, crops = encoder.network.eager.embed, self._crops(chosen)
            layer = fit_augmented_probe(embed, encoder.width, crops, self.settings.probe)
            return layer(unknown[asked]).argmax(1).cpu().numpy()

        if self.protocol in ("online", "finetune"):
            return by_trained_layer
        if self.protocol == "augmented":
            return by_augmented_probe
        known = self.train.embed(encoder, rows)
        probe = Probe("knn" if self.protocol == "vectors" else self.protocol, self._vote)
        return lambda chosen, asked: probe.predict(
            known[np.searchsorted(rows, chosen)], labels[chosen], unknown[asked]
        )

    def _crops(self, rows: np.ndarray) -> Loader:
        views = Augmentation(CROP_AND_FLIP, self.encoder.inputs.settings.size, only=0)
        probe, source, seed = self.settings.probe, self.train.source(CANVAS), self.settings.seed
        size = min(probe.batch_size, len(rows))
        return Loader(source, rows, self.train.labels, views, size, seed, 0, probe.epochs)

    @property
    def _vote(self) -> Vote:
        return VOTE if self.protocol == "vectors" else self.encoder.vote
