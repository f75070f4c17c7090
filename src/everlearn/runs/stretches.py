"""Look at an update's images first: where a stream changes, and how gently to learn them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from everlearn.data.source import Source
from everlearn.data.splits import spaced
from everlearn.evaluation.shift import Summary, change_points, shift_between
from everlearn.hardware import choose_device
from everlearn.models.images import backbone_encoder
from everlearn.progress import log
from everlearn.runs.automatic import made_gentle
from everlearn.runs.staging import PLAIN
from everlearn.settings import Settings
from everlearn.training.learner import Learner
from everlearn.training.run import Task

SAMPLE, STREAM_SAMPLE = 512, 8192
SHORTEST_STRETCH = 64
OTHER_KIND = 0.06
"""Sets of ten CIFAR-100 classes are up to 0.05 apart, and from PACS's drawings at least 0.08."""
LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Past:
    tasks: list[Task] = field(default_factory=list)
    statistics: Summary | None = None
    """Of the last task."""

    def is_continued_by(self, new: Summary, images: int) -> bool:
        """Whether the new images could stand in for all the earlier ones."""
        if self.statistics is None or any(task.settings.freeze_statistics for task in self.tasks):
            return False
        is_enough = images >= LEAST_SHARE * sum(task.images for task in self.tasks)
        return is_enough and shift_between(self.statistics, new).size < OTHER_KIND


@dataclass(frozen=True)
class Stretch:
    rows: np.ndarray
    settings: Settings


def plan_stretches(
    staged: Path, learner: Learner, settings: Settings, past: Past, order: np.ndarray | None
) -> list[Stretch]:
    """A stream has the `order` that its staged rows came in."""
    source, gentle = Source.open(staged, PLAIN, choose_device()), made_gentle(settings)
    stream = order is not None
    order = np.arange(len(source)) if order is None else order
    if not past.tasks or (gentle == settings and not stream):
        return [Stretch(order, settings)]
    places = np.arange(len(source))[spaced(len(source), STREAM_SAMPLE if stream else SAMPLE)]
    vectors = backbone_encoder(learner.method.backbone).embed_source(source, order[places])
    cuts = change_points(vectors, SHORTEST_STRETCH) if stream else []
    if stream:
        log.info(f"The stream has {len(cuts) + 1} stretch(es) of like images.")
    if cuts or not past.is_continued_by(Summary.of(vectors), len(source)):
        if gentle != settings:
            log.info("The new images are few, or unlike earlier ones, so they are learnt gently.")
        settings = gentle
    return [Stretch(rows, settings) for rows in np.split(order, places[cuts])]
