"""Items under lasting ids, and the way back from an id to its item."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Modality
from everlearn.data.opening import Data, locate, open_data
from everlearn.data.stamps import UNKNOWN, file_of, is_unchanged, stamp
from everlearn.data.vectors import as_text
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.storage import is_path

GONE = UnreadableItem("the original is gone or has changed")
TO_FIND_AGAIN = ("id", "text", "file", "origin", "stamp")


@dataclass(frozen=True)
class Items:
    """A dataset whose ids hold from any folder and in any later call."""

    dataset: Dataset
    modality: Modality
    origin: str | None
    """How to open it again."""

    @classmethod
    def open(
        cls, data: Data, modality: Modality, text_column: str | None, label_column: str | None
    ) -> "Items":
        found = open_data(
            locate(data) if is_path(data) else data,
            modality,
            Columns(text_column, label_column),
        )
        if found.location is not None:
            origin = json.dumps([found.location, text_column, label_column])
            return cls(replace(found, ids=as_text(found.ids).to_pylist()), modality, origin)
        # Positions in a list would clash with those of the next list.
        ids = [
            str(file_of(item, modality) or stamp(item, modality).hex())
            for item in found.fetch(range(len(found)))
        ]
        return cls(replace(found, ids=as_text(ids).to_pylist()), modality, None)

    def distinct(self) -> "Items":
        """Without exact repeats. One id for two different items is an error."""
        found, first = self.dataset, dict[str, int]()
        repeats = [row for row, name in enumerate(found.ids) if first.setdefault(name, row) != row]
        rows = sorted({*repeats, *(first[found.ids[row]] for row in repeats)})
        marks = {row: stamp(item, self.modality) for row, item in self.at(rows)}
        for row in repeats:
            if marks[row] != marks[first[found.ids[row]]]:
                raise EverlearnError(
                    f"{found.name} gives the id '{found.ids[row]}' to different items. Make the "
                    "ids unique, or rename that column."
                )
        return replace(self, dataset=found.select(first.values())) if repeats else self

    def at(self, rows: Sequence[int]) -> Iterator[tuple[int, Any]]:
        return zip(rows, self.dataset.fetch(rows) if rows else (), strict=True)


class Originals:
    """Finds indexed items again: in the index if they are texts, else where they came from."""

    def __init__(self, modality: Modality) -> None:
        self.modality = modality
        self._reopen = lru_cache(4)(self._open)

    def of(self, held: Sequence[Mapping[str, Any]]) -> Dataset:
        """`held` has the columns TO_FIND_AGAIN. An item that is lost is unreadable."""

        def fetch(rows: Sequence[int]) -> Iterator[Any]:
            for origin, run in groupby((held[row] for row in rows), _table_of):
                items = list(run)
                found = self._from_table(origin, items) if origin else map(_direct, items)
                for item, original in zip(items, found, strict=True):
                    is_trusted = item["text"] or item["stamp"] == UNKNOWN
                    is_same = is_trusted or is_unchanged(original, self.modality, item["stamp"])
                    yield original if is_same else GONE

        return Dataset("the index", [item["id"] for item in held], [None] * len(held), fetch)

    def _from_table(self, origin: str, items: list[Mapping[str, Any]]) -> Iterator[Any]:
        """A table is read forwards, once for each run of rising rows."""
        dataset, row_of = self._reopen(origin)
        rows = np.array([row_of.get(item["id"], -1) for item in items])
        present = rows[rows >= 0]
        runs = np.split(present, np.flatnonzero(np.diff(present) < 0) + 1)
        found = (item for run in runs for item in dataset.fetch(run.tolist()))
        for row in rows:
            try:
                yield next(found, GONE) if row >= 0 else GONE
            except EverlearnError:
                yield GONE

    def _open(self, origin: str) -> tuple[Any, dict[str, int]]:
        location, text_column, label_column = json.loads(origin)
        try:
            found = Items.open(location, self.modality, text_column, label_column).dataset
        except (EverlearnError, OSError):
            return None, {}
        return found, {name: row for row, name in enumerate(found.ids)}


def _table_of(item: Mapping[str, Any]) -> str | None:
    return None if item["text"] or item["file"] else item["origin"]


def _direct(item: Mapping[str, Any]) -> Any:
    return item["text"] or (Path(item["file"]) if item["file"] else GONE)
