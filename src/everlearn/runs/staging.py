"""Decode the images of unfinished work into the run, so that resuming needs nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from everlearn import storage
from everlearn.data.dataset import Dataset, Skipped, chunks
from everlearn.data.decoding import decode_to_disk, typical_side
from everlearn.data.source import INDEX, PixelFile, Source
from everlearn.data.splits import class_names, class_numbers
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.base import Modality, Sequential
from everlearn.modalities.sequences import SequenceSource, SequenceViews
from everlearn.settings import Settings
from everlearn.training.learner import preprocessing_of

CANVAS, PLAIN = "canvas", "plain"
"""The whole image, which crops are drawn from; and the image as the encoder sees it in use."""
LARGEST_CANVAS_RATIO = 1.5
TAGS, PARTNERS = "tags.safetensors", "partners"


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
    groups: np.ndarray | None = None
    """The number of its label in the data, or -1, even where training does not read labels."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = storage.read_arrays(folder / TAGS)
        labels, columns, versions = stored["tags"]
        return cls(folder, labels, columns, versions, stored.get("tokens"), stored.get("groups"))

    def write(
        self,
        dataset: Dataset,
        settings: Settings,
        with_canvas: bool = True,
        inputs: Sequential | None = None,
        partners: Dataset | None = None,
    ) -> tuple[list[int], list[Skipped]]:
        """Decode `dataset`, whose rows these arrays describe. Return those kept, and the rest."""
        if inputs is not None:
            rows, skipped = SequenceSource.write(dataset, self.folder, inputs)
        else:
            rows, skipped = _write_images(
                dataset, self.folder, settings, [PLAIN, CANVAS][: 1 + with_canvas]
            )
        if partners:
            _, unread = _write_images(
                partners.select(rows), self.folder / PARTNERS, settings, [CANVAS]
            )
            if unread:
                raise EverlearnError(f"{partners.name} changed while it was being read. Try again.")
        groups = class_numbers(dataset.labels, class_names(dataset.labels))
        arrays = {"tokens": self.tokens, "groups": groups}
        tags = np.stack([self.labels, self.columns, self.versions])[:, rows]
        kept = {name: values[rows] for name, values in arrays.items() if values is not None}
        storage.write_arrays(self.folder / TAGS, {"tags": tags, **kept})
        return rows, skipped

    def for_training(self, inputs: Modality, settings: Settings) -> tuple[Any, Any]:
        """The source of a loader, and what makes its views."""
        if isinstance(inputs, Sequential):
            device = choose_device()
            return SequenceSource.open(self.folder, device), SequenceViews(inputs, device)
        return self.source(CANVAS), Augmentation.of(settings)

    def dataset(self, version: int, inputs: Modality) -> Dataset:
        """The items of one version."""
        return self.items(np.flatnonzero(self.versions == version), inputs)

    def items(self, rows: np.ndarray, inputs: Modality) -> Dataset:
        """The items at some rows. Pictures come as they are after preprocessing."""
        host = torch.device("cpu")

        def fetch(places: Sequence[int]) -> Iterator[Any]:
            for chunk in map(np.array, chunks(places, inputs.items_per_job)):
                if isinstance(inputs, Sequential):
                    records = SequenceSource.open(self.folder, host).take(rows[chunk])
                    yield from SequenceViews(inputs, host).contents(records)
                else:
                    yield from pictures.read(rows[chunk]).numpy()

        if not isinstance(inputs, Sequential):
            pictures = PixelFile.open(self.folder, PLAIN, storage.read_tensors(self.folder / INDEX))
        groups = np.full(len(rows), -1) if self.groups is None else self.groups[rows]
        labels = [str(group) if group >= 0 else None for group in groups.tolist()]
        return Dataset("the task", list(map(str, rows)), labels, fetch)

    def source(self, rendering: str) -> Source:
        return Source.open(self.folder, rendering, choose_device(), often=rendering == CANVAS)

    def partners(self) -> Source | None:
        folder = self.folder / PARTNERS
        return Source.open(folder, CANVAS, choose_device(), often=True) if folder.exists() else None

    def embed(self, encoder: Encoder, rows: np.ndarray) -> Tensor:
        """Embed pictures as `encoder` does in use, with its projection if it has one."""
        if not encoder.blocks:
            return encoder.network.eager.embed_source(self.source(PLAIN), rows)
        vectors = for_staged(encoder).embed_all(self.items(rows, encoder.inputs)).vectors
        return torch.as_tensor(vectors, device=choose_device())


def for_staged(encoder: Encoder) -> Encoder:
    """Make an encoder read staged items. Pictures have been cropped already."""
    if encoder.modality != "image":
        return encoder
    return encoder.reading(encoder.inputs.changed(resize=encoder.inputs.settings.size))


def _write_images(
    dataset: Dataset, folder: Path, settings: Settings, wanted: list[str]
) -> tuple[list[int], list[Skipped]]:
    plain = preprocessing_of(settings)
    renderings = dict.fromkeys(wanted, plain)
    if CANVAS in wanted:
        size = Augmentation.of(settings).size
        side = int(np.clip(typical_side(dataset), size, size * LARGEST_CANVAS_RATIO))
        renderings[CANVAS] = plain.model_copy(update={"size": side, "resize": side, "squash": True})
    cache = storage.as_path(settings.cache) if settings.cache else None
    return decode_to_disk(dataset, folder, renderings, 2 * plain.resize, cache)
