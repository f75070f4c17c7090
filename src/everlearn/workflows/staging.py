"""Put the data of unfinished work inside the run, so that resuming needs nothing else."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image

from everlearn import storage
from everlearn.data.collection import Collection, Skipped
from everlearn.data.source import Source, decode_to_disk
from everlearn.encoders.preprocessing import Preprocessing
from everlearn.errors import EverlearnError
from everlearn.progress import log
from everlearn.settings import Settings
from everlearn.training.learner import Learner
from everlearn.training.run import RUN_FORMAT, Run
from everlearn.views.images import Augmentation

CANVAS, PLAIN = "canvas", "plain"
"""The whole image, which crops are drawn from; and the image as the encoder sees it in use."""
LARGEST_CANVAS_RATIO = 1.5
TAGS = "tags.safetensors"


@contextmanager
def new_run(out: Path, overwrite: bool) -> Iterator[Run]:
    """A run to fill in. It takes the place of `out` only once it is complete."""
    with storage.replacing(out, overwrite, RUN_FORMAT) as draft:
        yield Run(draft)


def check_learner(settings: Settings, classes: Sequence[str], is_new: bool = True) -> Learner:
    """Build it, so that whatever is wrong shows before the slow decoding, and say what to know."""
    learner = Learner(settings, released_weights=is_new)
    if len(classes) > (room := settings.method_options.get("classes", len(classes))):
        raise EverlearnError(
            f"There are {len(classes)} classes and room for {room}. Train with a higher "
            "method_options.classes."
        )
    if settings.views.small_crops:
        learner.method.backbone.try_out(Augmentation(settings.views, learner.image_size).small_size)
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


def stage_images(
    collection: Collection, folder: Path, preprocessing: Preprocessing, typical_side: int | None
) -> tuple[list[int], list[Skipped]]:
    """With `typical_side`, the images can be trained on as well as embedded."""
    renderings = {PLAIN: preprocessing.fit}
    if typical_side:
        size = preprocessing.size
        side = int(np.clip(typical_side, size, size * LARGEST_CANVAS_RATIO))
        renderings[CANVAS] = lambda image: image.resize((side, side), Image.Resampling.BICUBIC)
    return decode_to_disk(collection, folder, renderings, 2 * preprocessing.resize)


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
        return Source.open(self.folder, rendering, device)
