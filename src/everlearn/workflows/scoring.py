"""One row of an experiment's accuracy matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from everlearn.data.splits import few_labels, strata
from everlearn.encoders.images import backbone_encoder
from everlearn.evaluation.augmented import CROP_AND_FLIP, fit_augmented_probe
from everlearn.evaluation.probes import Probe, describe, percent, percent_by_group
from everlearn.settings import Settings
from everlearn.training.learner import Learner
from everlearn.views.feed import Feed
from everlearn.views.images import Augmentation
from everlearn.workflows.staging import CANVAS, PLAIN, Staged

Predictor = Callable[[np.ndarray, Tensor], np.ndarray]
"""Fits a probe on some of the training rows, and classifies test vectors with it."""


def probe_rows(train: Staged, settings: Settings) -> np.ndarray:
    groups = strata(train.labels, train.columns)
    return np.array(few_labels(groups, settings.shots, settings.label_fraction))


def score(
    learner: Learner, train: Staged, test: Staged, settings: Settings, protocol: str
) -> dict[str, Any]:
    """Each column's accuracy from one probe on all classes, and from one that knows the task."""
    encoder = backbone_encoder(learner.method.backbone)
    device, rows = encoder.device, probe_rows(train, settings)
    unknown = encoder.embed_source(test.source(PLAIN, device), np.arange(len(test.labels)))

    def online(chosen: np.ndarray, vectors: Tensor) -> np.ndarray:
        assert learner.probe is not None
        classes = np.unique(train.labels[chosen])
        with torch.no_grad():
            return classes[learner.probe.to(device)(vectors)[:, classes].argmax(1).cpu().numpy()]

    def augmented(chosen: np.ndarray, vectors: Tensor) -> np.ndarray:
        views = Augmentation(CROP_AND_FLIP, encoder.preprocessing.size, only=0)
        size = min(settings.probe.batch_size, len(chosen))
        feed = Feed(
            train.source(CANVAS, device), chosen, train.labels, views, size, settings.seed, 0
        )
        classifier = fit_augmented_probe(encoder.embed_images, encoder.width, feed, settings.probe)
        return classifier(vectors).argmax(1).cpu().numpy()

    def on_plain_vectors() -> Predictor:
        known, probe = (
            encoder.embed_source(train.source(PLAIN, device), rows),
            Probe(protocol, encoder.vote),
        )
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
