"""One row of an experiment's accuracy matrix."""

from typing import Any

import numpy as np

from everlearn.data.splits import first_of_each_class
from everlearn.encoders.backbone import Backbone
from everlearn.encoders.images import backbone_encoder
from everlearn.evaluation.probes import Probe, percent_by_group
from everlearn.settings import Settings
from everlearn.training.run import Run
from everlearn.workflows.staging import PLAIN, Staged


def score(backbone: Backbone, run: Run, settings: Settings) -> dict[str, Any]:
    """Fit one probe on all classes, and score each column's test images with it."""
    encoder = backbone_encoder(backbone)
    train, test = Staged.open(run.pending / "train"), Staged.open(run.pending / "test")
    rows = np.arange(len(train.labels))
    if settings.shots:
        rows = np.array(first_of_each_class(train.labels, settings.shots))
    known = encoder.embed_source(train.source(PLAIN, encoder.device), rows)
    unknown = encoder.embed_source(test.source(PLAIN, encoder.device), np.arange(len(test.labels)))
    probe = Probe(settings.protocol, encoder.vote)
    correct = probe.predict(known, train.labels[rows], unknown) == test.labels
    return {
        "description": probe.describe(settings.shots),
        "accuracy": percent_by_group(test.columns, correct),
    }
