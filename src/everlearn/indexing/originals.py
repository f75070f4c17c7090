"""Know an item by its content, and find an indexed one again."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from sqlite3 import Row
from typing import Any

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, ModalityName, chunks
from everlearn.data.opening import open_data
from everlearn.data.stamps import HALF, UNKNOWN, file_of, quick_stamp, stamp
from everlearn.data.texts import decode_text
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.indexing.database import storable
from everlearn.indexing.items import AMONG, listed
from everlearn.indexing.store import Store

LOST = UnreadableItem("the original is gone or has changed")
ITEMS_PER_READ = 1024


def digest_of(item: Any, modality: ModalityName) -> bytes | None:
    """Digest an item's content: a file as its bytes, and a text however its table was saved."""
    if isinstance(item, UnreadableItem):
        return None
    if file_of(item, modality):
        return None if (mark := stamp(item, modality)) == UNKNOWN else mark[HALF:]
    try:
        mark = stamp(decode_text(item) if modality == "text" else item, modality)
    except UnreadableItem:
        return None
    return None if mark == UNKNOWN else mark[:HALF]


def file_stamp(file: Path) -> bytes:
    """A digest of a file's path, size and times. While it holds, so does the content."""
    return quick_stamp(file)[:HALF]


def is_in_place(item: Row, modality: ModalityName) -> bool:
    """Whether an item's file still holds it."""
    if not os.path.isfile(file := Path(item["file"])):
        return False
    is_trusted = item["digest"] is None or file_stamp(file) == item["file_stamp"]
    return is_trusted or digest_of(file, modality) == item["digest"]


class Originals:
    """Finds items again: in the index if they are texts, else where they came from."""

    def __init__(self, modality: ModalityName) -> None:
        self.modality = modality
        self._reopened = lru_cache(4)(self._open)

    def of(self, items: Sequence[Row]) -> Iterator[Any]:
        """The original of each row of `whole_items`, or LOST."""
        for table, run in groupby(items, self._table_of):
            held = list(run)
            yield from self._from_table(table, held) if table else map(self._direct, held)

    def _has_whole_text(self, item: Row) -> bool:
        """Whether the index holds all of a text. Version 1 kept only the start of a long one."""
        return bool(item["text"]) and digest_of(item["text"], "text") == item["digest"]

    def _table_of(self, item: Row) -> tuple[str, str] | None:
        is_direct = item["file"] or not item["location"] or self._has_whole_text(item)
        return None if is_direct else (item["location"], item["columns"])

    def _direct(self, item: Row) -> Any:
        if self._has_whole_text(item):
            return item["text"]
        return Path(item["file"]) if item["file"] and is_in_place(item, self.modality) else LOST

    def _from_table(self, table: tuple[str, str], items: list[Row]) -> Iterator[Any]:
        """Find items in their table, which is read forwards once for each run of rising rows."""
        dataset, row_of = self._reopened(*table, file_stamp(Path(table[0])))
        rows = np.array([row_of.get(item["id"], -1) for item in items])
        present = rows[rows >= 0]
        runs = np.split(present, np.flatnonzero(np.diff(present) < 0) + 1)
        found = (original for run in runs for original in dataset.fetch(run.tolist()))
        for item, row in zip(items, rows, strict=True):
            try:
                original = next(found, LOST) if row >= 0 else LOST
            except EverlearnError:
                original = LOST
            yield original if digest_of(original, self.modality) == item["digest"] else LOST

    def _open(self, location: str, columns: str, version: bytes) -> tuple[Any, dict[str, int]]:
        try:
            found = open_data(location, self.modality, Columns(*json.loads(columns)))
        except (EverlearnError, OSError):
            return None, {}
        return found, {storable(name): row for row, name in enumerate(found.ids)}


def originals_of(store: Store, contents: np.ndarray) -> Dataset:
    """For each of some ascending contents, any copy that can be found. The rest are unreadable."""
    originals = Originals(store.states()[0].state.modality)
    query = f"SELECT * FROM whole_items WHERE content {AMONG} ORDER BY content"

    def fetch(rows: Sequence[int]) -> Iterator[Any]:
        for part in chunks(contents[list(rows)].tolist(), ITEMS_PER_READ):
            with store.reading() as db:
                items = db.execute(query, listed(part)).fetchall()
            found = zip(items, originals.of(items), strict=True)
            for _, copies in groupby(found, lambda copy: copy[0]["content"]):
                yield next((original for _, original in copies if original is not LOST), LOST)

    return Dataset("the index", list(map(str, contents.tolist())), [None] * len(contents), fetch)


def surviving(store: Store, contents: np.ndarray) -> Dataset:
    """Like `originals_of`, without the lost."""
    originals = originals_of(store, contents)
    found = enumerate(originals.undecoded())
    return originals.select(row for row, original in found if original is not LOST)
