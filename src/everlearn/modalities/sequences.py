"""Texts and clips on their way through training: staged as bytes, and varied on the host."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from everlearn import storage
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.hardware import send
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.base import Sequential
from everlearn.ops.distributed.batches import shard
from everlearn.progress import progress

CONTENTS, ENDS = "contents.bin", "ends.safetensors"
HEADER = 4
"""A record starts with its length, so that it can be padded."""


def _record(content: bytes) -> bytes:
    return len(content).to_bytes(HEADER) + content


def _content(record: Tensor) -> bytes:
    values = record.cpu().numpy().tobytes()
    return values[HEADER : HEADER + int.from_bytes(values[:HEADER])]


@dataclass
class SequenceSource:
    """Staged texts or clips, served by index."""

    folder: Path
    ends: np.ndarray
    device: torch.device

    @staticmethod
    def write(
        dataset: Dataset, folder: Path, inputs: Sequential
    ) -> tuple[list[int], list[Skipped]]:
        """Decode every readable item into `folder`. Returns the rows kept, and what was not."""

        def packed(item: Any) -> bytes:
            inputs.preprocess(content := inputs.decode(item))  # or it would fail in training
            return _record(inputs.to_bytes(content))

        folder.mkdir(parents=True)
        reader, rows, ends = Reader(dataset, packed, items_per_job=inputs.items_per_job), [], [0]
        with (
            (folder / CONTENTS).open("wb") as file,
            progress("Decoding", len(dataset), "items") as reach,
        ):
            for row, record in reader:
                rows.append(row)
                ends.append(ends[-1] + file.write(record))
                reach(row + 1)
        storage.write_arrays(folder / ENDS, {"ends": np.array(ends)})
        warn_of_skipped(reader.skipped)
        return rows, reader.skipped

    @classmethod
    def open(cls, folder: Path, device: torch.device) -> Self:
        return cls(folder, storage.read_arrays(folder / ENDS)["ends"], device)

    @property
    def aspects(self) -> np.ndarray:
        return np.broadcast_to(1.0, len(self.ends) - 1)

    def take(self, rows: np.ndarray, then: np.ndarray | None = None) -> list[Tensor]:
        spans = ((self.ends[row], self.ends[row + 1] - self.ends[row]) for row in rows)
        path = self.folder / CONTENTS
        return [
            torch.from_numpy(np.fromfile(path, np.uint8, size, offset=at)) for at, size in spans
        ]


@dataclass(frozen=True)
class SequenceViews:
    """What `Augmentation` is for images. Each view is of one excerpt, which bounds its cost."""

    inputs: Sequential
    device: torch.device

    @property
    def stages(self) -> list[Self]:
        return [self]

    @property
    def full_size(self) -> Self:
        return self

    def __call__(self, records: Any, aspects: np.ndarray, rng: np.random.Generator) -> list[Tensor]:
        """Make views of this rank's `records`. `aspects` are the whole batch's."""
        rngs = list(map(np.random.default_rng, shard(rng.integers(2**32, size=len(aspects)))))
        pairs = zip(self.contents(records), rngs, strict=True)
        excerpts = [(self.inputs.excerpt(content, own), own) for content, own in pairs]
        return [
            self._batch([self.inputs.view(*excerpt) for excerpt in excerpts])
            for _ in range(LARGE_VIEWS)
        ]

    def contents(self, records: Any) -> list[Any]:
        return [self.inputs.from_bytes(_content(record)) for record in records]

    def to_keep(self, records: Any, aspects: np.ndarray, shape: torch.Size) -> Tensor:
        """The start of each item, as records of one size."""
        kept = [_record(_content(record)[: shape[0] - HEADER]) for record in records]
        padded = b"".join(record.ljust(shape[0], b"\0") for record in kept)
        return torch.frombuffer(bytearray(padded), dtype=torch.uint8).view(-1, *shape)

    def unvaried(self, records: Tensor) -> Tensor:
        return self._batch(self.contents(records))

    def _batch(self, contents: list[Any]) -> Tensor:
        return send(self.inputs.collate(list(map(self.inputs.preprocess, contents))), self.device)
