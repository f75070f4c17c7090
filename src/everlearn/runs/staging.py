"""Put the data of unfinished work inside the run, so that resuming needs nothing else."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from everlearn import storage
from everlearn.data.dataset import Dataset, Skipped
from everlearn.data.decoding import decode_to_disk
from everlearn.data.source import Source
from everlearn.errors import EverlearnError, require
from everlearn.modalities.augmentation import LARGE_VIEWS, Augmentation
from everlearn.models.backbone import Backbone, is_pretrained
from everlearn.progress import log
from everlearn.settings import Settings
from everlearn.storage import as_path
from everlearn.training.learner import Learner, architecture_of
from everlearn.training.run import RUN_FORMAT, Run

CANVAS, PLAIN = "canvas", "plain"
"""The whole image, which crops are drawn from; and the image as the encoder sees it in use."""
LARGEST_CANVAS_RATIO = 1.5
TAGS = "tags.safetensors"


@contextmanager
def new_run(out: Path, overwrite: bool) -> Iterator[Run]:
    """A run to fill in. It takes the place of `out` only once it is complete."""
    with storage.replacing(out, overwrite, RUN_FORMAT) as draft:
        yield Run(draft)


def check_learner(settings: Settings, classes: Sequence[str], start: Path | None = None) -> Learner:
    """Build it, so that whatever is wrong shows before the slow decoding, and say what to know."""
    if settings.tensorboard:
        require("tensorboard", "tensorboard")
    learner, views = Learner(settings, start), Augmentation.of(settings)
    if len(classes) > (room := settings.method_options.get("classes", len(classes))):
        raise EverlearnError(
            f"There are {len(classes)} classes and room for {room}. Train with a higher "
            "method_options.classes."
        )
    stages = [*views.stages, views]
    sizes = {stage.size for stage in stages}
    if settings.views.small_crops:
        sizes |= {stage.small_size for stage in stages}
    for backbone in {learner.method.branch(view)[0] for view in range(LARGE_VIEWS)}:
        for size in sizes - {settings.image_size} if isinstance(backbone, Backbone) else ():
            backbone.try_out(size)
    if learner.strategy.keeps_images:
        log.warning(
            f"--strategy {settings.strategy} keeps up to {settings.strategy_options['memory']} of "
            "your images in each version of the run, even after you delete the originals."
        )
    if (settings.optimizer.warmup_epochs or 0) > (settings.epochs or math.inf):
        log.warning(
            "Training ends inside the warm-up. Lower optimizer.warmup_epochs to get past it."
        )
    return learner


def keep_pretrained_weights(run: Run, learner: Learner) -> None:
    """As version 0, so that the run needs no hub again, and can be compared with its start."""
    if is_pretrained((backbone := learner.method.backbone).architecture.name):
        backbone.save(run.version_folder(0))


def stage_images(
    dataset: Dataset, folder: Path, settings: Settings, typical_side: int | None
) -> tuple[list[int], list[Skipped]]:
    """With `typical_side`, the images can be trained on as well as embedded."""
    plain = architecture_of(settings).preprocessing
    renderings = {PLAIN: plain}
    if typical_side:
        size = Augmentation.of(settings).size
        side = int(np.clip(typical_side, size, size * LARGEST_CANVAS_RATIO))
        renderings[CANVAS] = plain.model_copy(update={"size": side, "resize": side, "squash": True})
    cache = as_path(settings.cache) if settings.cache else None
    return decode_to_disk(dataset, folder, renderings, 2 * plain.resize, cache)


@dataclass(frozen=True)
class Staged:
    """Decoded images, with three numbers for each."""

    folder: Path
    labels: np.ndarray
    columns: np.ndarray
    """Its column of the accuracy matrix."""
    versions: np.ndarray
    """The version that trains on it."""
    tokens: np.ndarray | None = None
    """Its text, for pairs."""

    def save(self) -> Self:
        tags = torch.from_numpy(np.stack([self.labels, self.columns, self.versions]))
        texts = {} if self.tokens is None else {"tokens": torch.from_numpy(self.tokens)}
        storage.write_tensors(self.folder / TAGS, {"tags": tags, **texts})
        return self

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = {name: t.numpy() for name, t in storage.read_tensors(folder / TAGS).items()}
        labels, columns, versions = stored["tags"]
        return cls(folder, labels, columns, versions, stored.get("tokens"))

    def source(self, rendering: str, device: torch.device) -> Source:
        return Source.open(self.folder, rendering, device, often=rendering == CANVAS)
