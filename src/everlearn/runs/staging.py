"""Decode the images of unfinished work into the run, so that resuming needs nothing else."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from everlearn import storage
from everlearn.data.dataset import Dataset, Skipped
from everlearn.data.decoding import decode_to_disk, typical_side
from everlearn.data.source import Source
from everlearn.hardware import choose_device
from everlearn.modalities.augmentation import Augmentation
from everlearn.settings import Settings
from everlearn.training.learner import preprocessing_of

CANVAS, PLAIN = "canvas", "plain"
"""The whole image, which crops are drawn from; and the image as the encoder sees it in use."""
LARGEST_CANVAS_RATIO = 1.5
TAGS = "tags.safetensors"


@dataclass(frozen=True)
class Staged:
    """A folder of decoded images, and what training and scoring must know of each."""

    folder: Path
    labels: np.ndarray
    columns: np.ndarray
    """Its column of the accuracy matrix."""
    versions: np.ndarray
    """The version that trains on it, or 0."""
    tokens: np.ndarray | None = None
    """Its text, for pairs."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = storage.read_arrays(folder / TAGS)
        labels, columns, versions = stored["tags"]
        return cls(folder, labels, columns, versions, stored.get("tokens"))

    def write(
        self, dataset: Dataset, settings: Settings, with_canvas: bool = True
    ) -> tuple[list[int], list[Skipped]]:
        """Decode `dataset`, whose rows these arrays describe. Return those kept, and the rest."""
        plain = preprocessing_of(settings)
        renderings = {PLAIN: plain}
        if with_canvas:
            size = Augmentation.of(settings).size
            side = int(np.clip(typical_side(dataset), size, size * LARGEST_CANVAS_RATIO))
            canvas = {"size": side, "resize": side, "squash": True}
            renderings[CANVAS] = plain.model_copy(update=canvas)
        cache = storage.as_path(settings.cache) if settings.cache else None
        rows, skipped = decode_to_disk(dataset, self.folder, renderings, 2 * plain.resize, cache)
        tags = np.stack([self.labels, self.columns, self.versions])[:, rows]
        texts = {} if self.tokens is None else {"tokens": self.tokens[rows]}
        storage.write_arrays(self.folder / TAGS, {"tags": tags, **texts})
        return rows, skipped

    def source(self, rendering: str) -> Source:
        return Source.open(self.folder, rendering, choose_device(), often=rendering == CANVAS)

    def embed(self, encoder: Any, rows: np.ndarray) -> Tensor:
        return encoder.network.eager.embed_source(self.source(PLAIN), rows)
