"""What every encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from everlearn.data.columns import Columns
from everlearn.data.dataset import (
    Dataset,
    Modality,
    Reader,
    Skipped,
    chunks,
    unreadable,
    warn_of_skipped,
)
from everlearn.data.opening import Data, open_queries
from everlearn.errors import EverlearnError
from everlearn.progress import progress
from everlearn.settings import Vote


@dataclass(frozen=True)
class Embedded:
    """The vectors of a dataset's readable items, and the row that each came from."""

    vectors: Tensor
    rows: list[int]
    skipped: list[Skipped]


class Encoder(ABC):
    modality: Modality
    device: torch.device
    source: str | None = None
    """The name or folder that loads it again."""
    chunk_size: int
    """How many samples to hold at once."""
    example: Any
    """Some item, to learn the network's shapes from."""
    vote = Vote()
    """The nearest-neighbour vote that suits these vectors."""

    @property
    def identity(self) -> str:
        """Equal for two encoders only if their vectors can be compared."""
        raise NotImplementedError

    @abstractmethod
    def prepare(self, item: Any) -> Any:
        """Decode one item to a sample, or raise UnreadableItem. Runs on worker threads."""

    @abstractmethod
    def embed(self, samples: Sequence[Any]) -> Tensor:
        """N×D float32 vectors. Each depends on its own sample alone."""

    features_identity: str | None = None
    """Equal for two encoders that differ only in their projection. None without one."""

    def features(self, samples: Sequence[Any]) -> Tensor:
        """What the projection starts from."""
        return self.embed(samples)

    def project(self, features: Any) -> Tensor:
        return torch.as_tensor(features).float()

    def for_queries(self) -> "Encoder":
        """The same encoder, for items that are searched with rather than stored."""
        return self

    def fitted_to(self, dataset: Dataset) -> "Encoder":
        """The same encoder, with what it would otherwise take from each item fixed by `dataset`."""
        return self

    @cached_property
    def width(self) -> int:
        return self.embed([self.prepare(self.example)]).shape[1]

    def stream(self, reader: Reader[Any]) -> Iterator[tuple[list[int], Tensor]]:
        """Rows and their vectors, a chunk at a time."""
        with progress("Embedding", len(reader.dataset), "items") as reach:
            for chunk in chunks(reader, self.chunk_size):
                rows, samples = zip(*chunk, strict=True)
                yield list(rows), self.embed(samples).cpu()
                reach(rows[-1] + 1)

    def embed_all(self, dataset: Dataset) -> Embedded:
        reader = Reader(dataset, self.prepare)
        rows, vectors = zip(*self.stream(reader), strict=True)
        return Embedded(torch.cat(vectors), [row for part in rows for row in part], reader.skipped)

    def encode(self, items: Data, text_column: str | None = None) -> np.ndarray:
        """An N×D float32 array in input order.

        An unreadable item is an error here, since leaving it out would shift the rows after it.
        """
        dataset = open_queries(items, self.modality, Columns(text_column), "train")
        embedded = self.embed_all(dataset)
        warn_of_skipped(dataset.left_out)
        if failed := unreadable(dataset, embedded.skipped):
            first = failed[0]
            raise EverlearnError(
                f"Item {first.path} cannot be read: {first.reason} ({len(failed)} "
                "unreadable in all). Remove them, or use everlearn.embed, which skips them."
            )
        return embedded.vectors.numpy()
