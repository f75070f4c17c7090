"""Decide which held item each entry is: by the user's id, or else by content."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import takewhile
from pathlib import Path
from sqlite3 import Row
from typing import Any

from everlearn.data.dataset import ModalityName
from everlearn.errors import EverlearnError
from everlearn.indexing.database import Database
from everlearn.indexing.entries import Entry
from everlearn.indexing.originals import is_in_place

COLUMNS = """number, id, is_own_id, content, origin, file, file_stamp, label, label_source,
    data_label, metadata, digest, location"""
MOST_COMPARED = 50


class Matching:
    """Sets each entry's `held`, `content` and `takes_place`. No item is claimed twice."""

    def __init__(
        self, db: Database, entries: list[Entry], location: str | None, modality: ModalityName
    ) -> None:
        self.entries, self.location = entries, location
        self._claimed: set[int] = set()
        self._twins: dict[bytes | None, list[Row]] = {None: []}
        self._namesakes: dict[str, Row] = {}
        for entry in entries:
            if entry.digest not in self._twins:
                self._twins[entry.digest] = _where(db, "digest", entry.digest)
            entry.content = next((twin["content"] for twin in self._twins[entry.digest]), None)
            self._namesakes.update((item["id"], item) for item in _where(db, "id", entry.id))
        self._succeeded = self._succeeded_origins(db)
        self._is_gone = cache(lambda item: not is_in_place(item, modality))

    def by_id(self) -> list[Entry]:
        """Match entries to the items with their ids. Returns those that may be other items."""
        for entry in self.entries:
            item = self._namesakes.get(entry.id)
            if item is None:
                continue
            is_unknown = None in (entry.digest, item["digest"])
            if is_unknown or (entry.is_own_id and item["is_own_id"]):
                self._claim(entry, item)
        known = [(e, e.held) for e in self.entries if e.held and e.digest and e.held["digest"]]
        edited = [(entry, item) for entry, item in known if entry.digest != item["digest"]]
        # Two tables may both count their ids from 1. One that was saved anew mostly agrees.
        if len(edited) <= len(known) / 2 or (len(edited) == 1 and self.location is None):
            return []
        return [
            e for e, item in edited if not (self.location and item["location"] == self.location)
        ]

    def by_content(self) -> None:
        """Match the rest, surest first, so that repeats and copies each keep their own label."""
        self._pair(lambda e: e.file, lambda item: item["file"])
        self._pair(
            lambda e: not e.file and (e.label, e.metadata, self.location),
            lambda item: (item["data_label"], item["metadata"], item["location"]),
        )
        self._pair(
            lambda e: not e.file and (e.label, e.metadata),
            lambda item: (item["data_label"], item["metadata"]),
        )
        free: dict[bytes | None, list[Row]] = {}
        for entry in (entry for entry in self.entries if not entry.held):
            if entry.digest not in free:
                free[entry.digest] = self._free(entry.digest)[::-1]
            twins = free[entry.digest]
            fitting = [item for item in twins[: -MOST_COMPARED - 1 : -1] if self._fits(entry, item)]
            if fitting:
                item = max(fitting, key=lambda item: _shared_ending(entry.file, item["file"]))
                self._claim(entry, item)
                twins.remove(item)

    def vanished_copies(self) -> list[tuple[Row, Entry]]:
        """Items whose file is gone while a copy of it is among the entries, with that copy."""
        copies = {entry.digest: entry for entry in self.entries if entry.held and entry.file}
        return [
            (item, entry)
            for digest, entry in copies.items()
            for item in self._free(digest)
            if item["file"] and not item["is_own_id"] and self._is_gone(item)
        ]

    def _pair(self, of_entry: Callable[[Entry], Any], of_item: Callable[[Row], Any]) -> None:
        waiting: dict[Any, list[Row]] = defaultdict(list)
        for digest in self._twins:
            for item in reversed(self._free(digest)):
                waiting[digest, item["is_own_id"], of_item(item)].append(item)
        for entry in self.entries:
            if not entry.held and (key := of_entry(entry)):
                # A new id of the user's never takes the item of another.
                kinds = (False,) if entry.is_own_id else (False, True)
                queues = (waiting.get((entry.digest, own, key)) for own in kinds)
                if queue := next(filter(None, queues), None):
                    self._claim(entry, queue.pop())

    def _free(self, digest: bytes | None) -> list[Row]:
        return [item for item in self._twins[digest] if item["number"] not in self._claimed]

    def _fits(self, entry: Entry, item: Row) -> bool:
        """Whether an entry is this item, and not another with the same content."""
        if entry.is_own_id and item["is_own_id"]:
            return False
        if entry.file and item["file"]:
            return self._is_gone(item)
        if item["origin"] in self._succeeded:
            return True
        ours, theirs = json.loads(entry.metadata or "{}"), json.loads(item["metadata"] or "{}")
        return all(str(ours[name]) == str(theirs[name]) for name in ours.keys() & theirs.keys())

    def _claim(self, entry: Entry, item: Row) -> None:
        self._claimed.add(item["number"])
        entry.held = item
        if entry.digest != item["digest"] or entry.is_own_id > item["is_own_id"]:
            entry.takes_place = entry.digest is not None
        elif entry.file:
            is_displaced = entry.id != item["id"] and not item["is_own_id"]
            entry.takes_place = entry.file != item["file"] or is_displaced
        else:
            is_homeless = item["origin"] is None and not item["file"]
            is_successor = item["origin"] in self._succeeded and not item["file"]
            entry.takes_place = self.location is not None and (is_homeless or is_successor)

    def _succeeded_origins(self, db: Database) -> set[int | None]:
        """Tables that this data is a later form of: itself, or one that it holds most of."""
        twins = [item for items in self._twins.values() for item in items]
        shared = Counter((item["origin"], item["location"]) for item in twins)
        size = "SELECT count(*) FROM (SELECT 1 FROM items WHERE origin IS ? LIMIT ?)"
        return {
            origin
            for (origin, location), count in shared.items()
            if (location and location == self.location)
            or (count > 1 and db.execute(size, (origin, 2 * count)).fetchone()[0] < 2 * count)
        }


def clash(entry: Entry) -> EverlearnError:
    return EverlearnError(
        f"The index holds another item as '{entry.id}'. Give the new data other ids, or pass "
        "--replace if these are edits."
    )


def _where(db: Database, column: str, value: Any) -> list[Row]:
    return db.execute(f"SELECT {COLUMNS} FROM whole_items WHERE {column} = ?", [value]).fetchall()


def _shared_ending(path: str | None, other: str | None) -> int:
    """How many names two paths end with alike. A moved file tends to keep its own."""
    names = zip(*(Path(each or "").parts[::-1] for each in (path, other)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], names)))
