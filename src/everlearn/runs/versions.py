"""Measure a trained version, and store it."""

from dataclasses import asdict

import numpy as np

from everlearn import storage
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.evaluation.shift import Summary
from everlearn.models.images import ImageEncoder, backbone_encoder
from everlearn.progress import log
from everlearn.runs.comparing import accuracy_change, label_free_changes
from everlearn.runs.staging import PLAIN, Staged
from everlearn.training.learner import Learner
from everlearn.training.run import Plan, Run

SAMPLE = 512


def write_version(
    run: Run,
    plan: Plan,
    version: int,
    learner: Learner,
    before: ImageEncoder | None,
    seconds: float,
) -> None:
    staged, after = Staged.open(run.pending / "train"), backbone_encoder(learner.method.backbone)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(staged.versions == version))[:SAMPLE]
    source = staged.source(PLAIN, after.device)
    vectors = after.embed_source(source, rows)
    if (health := measure_health(vectors)).collapsed:
        log.warning(collapse_message(health))
    earlier = before.embed_source(source, rows) if before else None
    changes = label_free_changes(earlier, vectors, health)
    changes += [accuracy_change(watched, before, after) for watched in plan.watched]
    summary = {"train_seconds": seconds, **asdict(health), "changes": list(map(asdict, changes))}
    with storage.atomic(run.version_folder(version)) as draft:
        learner.save(draft)
        storage.write_json(draft / run.summary_path(version).name, summary)
        storage.write_tensors(draft / run.statistics_path(version).name, vars(Summary.of(vectors)))
