"""From a table, whatever it is stored in, to a dataset."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from PIL.Image import Image

from everlearn.data import metadata
from everlearn.data.columns import Columns, Roles, as_label
from everlearn.data.dataset import Dataset, ModalityName
from everlearn.errors import UnreadableItem

Kind = Literal["text", "media", "other"]
"""What a column holds. Media are pictures and clips themselves, rather than paths to them."""


class Table(ABC):
    """Named columns of equal length."""

    name: str
    """What messages call it."""
    home: Path | None
    """The folder that its paths start from. None for a table in memory."""
    kinds: Mapping[str, Kind]
    length: int

    @abstractmethod
    def values(self, column: str) -> Sequence[Any]:
        """A whole column, as Python's values."""

    @abstractmethod
    def array(self, column: str) -> pa.Array:
        """A whole column, as metadata."""

    def cells(self, column: str, rows: Sequence[int]) -> Iterable[Any]:
        """A column's values at some ascending rows."""
        values = self.values(column)
        return (values[row] for row in rows)

    def open(self, modality: ModalityName, columns: Columns) -> Dataset:
        roles = columns.settle(self.name, list(self.kinds), self._candidates(modality), modality)
        others = [name for name in self.kinds if name not in vars(roles).values()]
        kept = [name for name in others if self.kinds[name] != "media"]

        def fetch(rows: Sequence[int]) -> Iterator[Any]:
            return (as_item(cell, modality, self.home) for cell in self.cells(roles.item, rows))

        def read_metadata() -> pa.Table | None:
            return pa.table({name: self.array(name) for name in kept}) if kept else None

        ids = [f"{self.name}#{row}" if self.home else str(row) for row in range(self.length)]
        if modality != "text" and self.kinds[roles.item] == "text":
            for row, item in enumerate(fetch(range(self.length))):
                ids[row] = item if isinstance(item, str) else ids[row]
        own = self._as_labels(roles.id)
        return Dataset(
            self.name,
            [mine or fallback for mine, fallback in zip(own, ids, strict=True)],
            self._as_labels(roles.label),
            fetch,
            own_ids=[mine is not None for mine in own],
            read_metadata=read_metadata,
            notes=[_describe(roles, modality, kept)] if len(self.kinds) > 1 else [],
        )

    def _candidates(self, modality: ModalityName) -> list[str]:
        for wanted in ("text",) if modality == "text" else ("media", "text"):
            if found := [name for name, kind in self.kinds.items() if kind == wanted]:
                return found
        return [] if self.home else list(self.kinds)  # in memory, arrays may be the items

    def _as_labels(self, column: str | None) -> list[str | None]:
        return list(map(as_label, self.values(column))) if column else [None] * self.length


@dataclass
class ListTable(Table):
    """Columns of Python's values."""

    name: str
    home: Path | None
    lists: Mapping[str, Sequence[Any]]
    is_written: bool = False
    """Whether every cell is text, whatever it stands for, as in a CSV file."""
    broken: Mapping[int, UnreadableItem] = field(default_factory=dict)
    """The rows that could not be parsed."""

    def __post_init__(self) -> None:
        self.length = max(map(len, self.lists.values()), default=0)
        self.kinds = {name: self._kind(values) for name, values in self.lists.items()}

    def _kind(self, values: Sequence[Any]) -> Kind:
        if self.is_written:
            return "text" if metadata.has_words(values) else "other"
        for value in values:
            if isinstance(value, str | os.PathLike):
                return "text"
            is_picture = isinstance(value, Image) or getattr(value, "ndim", 0) > 1
            if is_picture or isinstance(value, bytes) or is_media_record(value):
                return "media"
        return "other"

    @classmethod
    def of_records(
        cls, name: str, home: Path | None, records: Sequence[Mapping[Any, Any] | UnreadableItem]
    ) -> Self:
        rows = [{} if isinstance(record, UnreadableItem) else record for record in records]
        keys = dict.fromkeys(key for row in rows for key in row)
        broken = {n: row for n, row in enumerate(records) if isinstance(row, UnreadableItem)}
        lists = {str(key): [row.get(key) for row in rows] for key in keys}
        return cls(name, home, lists, broken=broken)

    def values(self, column: str) -> Sequence[Any]:
        return self.lists[column]

    def array(self, column: str) -> pa.Array:
        convert = metadata.from_written if self.is_written else metadata.from_values
        return convert(self.lists[column])

    def cells(self, column: str, rows: Sequence[int]) -> Iterable[Any]:
        return (self.broken.get(row) or self.lists[column][row] for row in rows)


def is_media_record(value: Any) -> bool:
    """Whether it is Hugging Face's form of a file or of a clip, and so one cell, not a row."""
    if not isinstance(value, Mapping):
        return False
    is_file = "bytes" in value and set(value) <= {"bytes", "path"}
    return is_file or {"array", "sampling_rate"} <= set(value)


def as_item(cell: Any, modality: ModalityName, home: Path | None) -> Any:
    """What a decoder takes for a cell: a text, a path, bytes, an image or (samples, rate)."""
    if modality == "text":
        return cell
    if isinstance(cell, Mapping):
        try:
            if cell.get("array") is not None:
                return np.asarray(cell["array"]), cell["sampling_rate"]
            if content := cell.get("bytes"):  # JSON can hold them only as base64
                is_encoded = isinstance(content, str)
                return base64.b64decode(content, validate=True) if is_encoded else content
        except (KeyError, ValueError):
            return UnreadableItem("the cell holds neither a file's bytes nor samples with a rate")
        cell = cell.get("path")
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if cell is None or isinstance(cell, str | int | float):
        return _as_path(str(cell).strip() if as_label(cell) else "", home)
    return cell


def _as_path(written: str, home: Path | None) -> str | UnreadableItem:
    if not written:
        return UnreadableItem("the row names no file")
    if written.startswith(("http://", "https://")):
        return UnreadableItem(f"{written} is a web address; download it, and give the file's path")
    if "\\" in written and not os.path.exists(os.path.join(home or "", written)):
        written = written.replace("\\", "/")  # written on Windows
    return os.path.normpath(os.path.join(home, written)) if home else written


def _describe(roles: Roles, modality: ModalityName, kept: Sequence[str]) -> str:
    parts = [f"{modality} from '{roles.item}'"]
    parts += [f"labels from '{roles.label}'" if roles.label else "no labels (see --label-column)"]
    parts += [f"ids from '{roles.id}'"] if roles.id else []
    parts += [f"metadata from {', '.join(map(repr, kept))}"] if kept else []
    return f"Columns: {'; '.join(parts)}."
