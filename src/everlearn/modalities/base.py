"""What a modality is.

An *item* is whatever the user gave. It decodes to *content* (a picture, a string or a waveform),
which becomes a *sample* (an array that the network takes). Samples are collated into a *batch*.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from everlearn.data.dataset import Dataset, ModalityName
from everlearn.settings import Section
from everlearn.storage import digest


class Reading(Section):
    """The settings that decide how items become samples."""

    truncate: bool = False
    """Read only as much of a long item as the network takes at once, as its own library does."""


class Modality(ABC):
    """Turns items of one kind into batches for one network."""

    name: ClassVar[ModalityName]
    settings: Any
    example: Any
    """Some item, to learn the network's shapes from."""
    batch_budget: int
    """The summed length of a batch on a CPU: enough for fast products, and no more."""
    chunk_size: int
    """How many samples to hold at once."""
    items_per_job = 32
    """How many items a worker decodes in one go."""
    can_pad = True

    @abstractmethod
    def decode(self, item: Any) -> Any:
        """An item's whole content. Raises UnreadableItem."""

    @abstractmethod
    def split(self, content: Any) -> list[Any]:
        """Cut long content into windows that the network takes whole."""

    @abstractmethod
    def preprocess(self, content: Any) -> np.ndarray:
        """The sample for one window."""

    @abstractmethod
    def view(self, content: Any, rng: np.random.Generator) -> Any:
        """A random variation that means the same."""

    def windows(self, item: Any) -> list[Any]:
        content = self.decode(item)
        return [content] if self.settings.truncate else self.split(content)

    def collate(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(samples)

    def length(self, sample: np.ndarray) -> int:
        """What a sample takes of `batch_budget`."""
        return len(sample)

    def batches(self, samples: Sequence[np.ndarray], scale: float = 1) -> Iterator[list[int]]:
        """Group the positions of samples of like length, so that little or nothing is padding."""
        lengths = [self.length(sample) for sample in samples]
        batch: list[int] = []
        for position in np.argsort(lengths, kind="stable").tolist():
            is_full = (len(batch) + 1) * lengths[position] > self.batch_budget * scale
            if batch and (is_full or (not self.can_pad and lengths[position] > lengths[batch[0]])):
                yield batch
                batch = []
            batch.append(position)
        yield batch

    def changed(self, **changes: Any) -> Self:
        """A copy with some other settings."""
        changed = copy(self)
        changed.settings = self.settings.parse(
            self.settings.model_dump() | changes, "preprocessing."
        )
        return changed

    def fitted_to(self, dataset: Dataset) -> Self:
        """Fix from `dataset` whatever would otherwise be taken from each item alone."""
        return self

    def for_role(self, role: str) -> Self:
        """Read items as a search's "query" or "document", if the model tells them apart."""
        return self

    @property
    def identity(self) -> str:
        return digest(self.name, json.dumps(self.settings.model_dump(), sort_keys=True))

    def save(self, folder: Path) -> None:  # noqa: B027 - most have only settings
        """Write what is needed besides the settings."""

    @property
    @abstractmethod
    def kept_shape(self) -> tuple[int, ...]:
        """The shape of the bytes that a strategy keeps of an item, to replay it."""


class Sequential(Modality):
    """A modality whose items have a length: texts and clips."""

    @abstractmethod
    def excerpt(self, content: Any, rng: np.random.Generator) -> Any:
        """A random stretch that is short enough to train on."""

    @abstractmethod
    def to_bytes(self, content: Any) -> bytes: ...

    @abstractmethod
    def from_bytes(self, stored: bytes) -> Any:
        """Undo `to_bytes`, even if the end has been cut off."""
