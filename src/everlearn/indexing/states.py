"""A state: one encoder's copy, and its vectors in flat files with a row for each content."""

import math
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing.approximate import Partitions
from everlearn.ops.projection import unit

if TYPE_CHECKING:
    from everlearn.data.dataset import ModalityName

GONE, MAPPED, TRUE = 0, 1, 2
"""What a row holds: nothing, a vector mapped from another encoder's, or the encoder's own."""
ROWS_AT_ONCE = 2**15
GRAPH = "graph.safetensors"


def new_name() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class State:
    model: str
    identity: str
    features_identity: str | None
    modality: "ModalityName"
    metric: str
    width: int
    features_width: int
    name: str = field(default_factory=new_name)
    """Its folder."""
    files: str = field(default_factory=new_name)
    """The folder of its vectors, inside that."""
    count: int = 0
    """The rows that count. An interrupted write may have left more in the files."""
    partitioned: int = 0
    """The rows that approximate search covers."""

    def __post_init__(self) -> None:
        if not (self.name + self.files).isalnum():
            raise EverlearnError("The index names a folder outside itself. Restore a backup.")

    def emptied(self) -> "State":
        """The same encoder, with new files to fill."""
        return replace(self, files=new_name(), count=0, partitioned=0)


class Vectors:
    """A state's files, mapped into memory. Rows are in the order of their contents' numbers."""

    def __init__(self, index: Path, state: State) -> None:
        self.index, self.state = index, state
        self.encoder_folder = index / "states" / state.name / "encoder"
        self.folder = self.encoder_folder.with_name(state.files)
        self._layout: dict[str, tuple[np.dtype, tuple[int, ...]]] = {
            "contents": (np.dtype("<i8"), ()),
            "values": (np.dtype("<f4"), (state.width,)),
            "features": (np.dtype("<f2"), (state.features_width,)),
            "kinds": (np.dtype("u1"), ()),  # written last, since it vouches for the others
        }
        self.contents, self.values, self.features, self.kinds = map(self._mapped, self._layout)
        self.graph_file = self.folder / GRAPH
        self.partitions_folder = self.folder / f"partitions-{state.partitioned}"
        self.partitions = Partitions(self.partitions_folder) if state.partitioned else None

    def _mapped(self, name: str) -> np.ndarray:
        dtype, shape = self._layout[name][0], (self.state.count, *self._layout[name][1])
        if not math.prod(shape):
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(self.folder / name, dtype, "r", shape=shape))

    @cached_property
    def _row_bytes(self) -> dict[str, int]:
        return {name: t.itemsize * math.prod(shape) for name, (t, shape) in self._layout.items()}

    def changed(self, count: int | None = None, partitioned: int | None = None) -> "Vectors":
        count, partitioned = count or self.state.count, partitioned or self.state.partitioned
        return Vectors(self.index, replace(self.state, count=count, partitioned=partitioned))

    def find(self, contents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each content, and its kind: GONE for one that is not here."""
        if not self.state.count:
            return np.zeros(len(contents), int), np.full(len(contents), GONE)
        rows = np.searchsorted(self.contents, contents).clip(max=self.state.count - 1)
        return rows, np.where(self.contents[rows] == contents, self.kinds[rows], GONE)

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        return unit(values) if self.state.metric == "cosine" else values

    def write(self, rows: np.ndarray, **columns: np.ndarray | float) -> None:
        """Set some columns of some rows, and wait for the disk. Plain writes report a full one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()] if len(rows) else []
        for name, (dtype, shape) in self._layout.items():
            if name not in columns or not self._row_bytes[name]:
                continue
            with np.errstate(over="ignore"):  # features past float16's range count as missing
                values = np.broadcast_to(np.asarray(columns[name], dtype), (len(rows), *shape))
            (path := self.folder / name).touch()
            with path.open("r+b") as file:
                for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
                    file.seek(int(rows[start]) * self._row_bytes[name])
                    file.write(values[start:end].tobytes())
                file.flush()
                os.fsync(file.fileno())

    def erase(self, contents: np.ndarray) -> None:
        self.graph_file.unlink(missing_ok=True)
        rows, kinds = self.find(contents)
        for part in in_parts(rows[kinds != GONE]):
            if self.partitions:
                self.partitions.erase(part)
            self.write(part, values=0, features=0, kinds=GONE)

    def drop_unfinished(self) -> None:
        """Cut off what an interrupted write left after the rows that count."""
        for name, row_bytes in self._row_bytes.items():
            path, size = self.folder / name, self.state.count * row_bytes
            if path.exists() and path.stat().st_size > size:
                os.truncate(path, size)

    def copy_of(self, rows: np.ndarray) -> "Vectors":
        """New files with only these rows."""
        copy = Vectors(self.index, self.state.emptied())
        for part in in_parts(np.arange(len(rows))):
            copy.write(part, **{name: getattr(self, name)[rows[part]] for name in self._layout})
        return copy.changed(count=len(rows))


def in_parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))


def sample(rows: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
