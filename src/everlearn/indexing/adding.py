"""Add items to an index, embedding only content that it does not have."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import count
from sqlite3 import Row
from typing import Any

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, check_something_read
from everlearn.data.texts import decode_text
from everlearn.encoders.encoder import Encoder
from everlearn.errors import UnreadableItem
from everlearn.indexing.database import Database, origin_number, storable
from everlearn.indexing.embedding import embed_in_parts
from everlearn.indexing.entries import Entry, as_json, read_entries
from everlearn.indexing.items import delete_items
from everlearn.indexing.labels import pass_label, set_labels
from everlearn.indexing.matching import Matching, clash
from everlearn.indexing.states import TRUE
from everlearn.indexing.store import Store
from everlearn.progress import log


@dataclass
class Tally:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    embedded: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def add_dataset(
    store: Store, encoder: Encoder, dataset: Dataset, columns: Columns, may_replace: bool
) -> Tally:
    entries = read_entries(store, dataset, encoder.modality)
    addition = Addition(store, dataset.location, columns, may_replace)
    groups = addition.settle(addition.match([entry for entry in entries if entry.digest]))
    # The unreadable go to the reader too, which says what is wrong with each.
    groups += [[entry] for entry in entries if not entry.digest]
    groups.sort(key=lambda group: group[0].row)
    wanted, texts = dataset.select(group[0].row for group in groups), dict[int, str]()

    def numbered(places: Sequence[int]) -> Iterator[Any]:
        for place, item in zip(places, wanted.fetch(places) if places else (), strict=True):
            yield item if isinstance(item, UnreadableItem) else (place, item)

    def prepare(numbered_item: tuple[int, Any]) -> Any:
        place, item = numbered_item
        if encoder.modality == "text" and not groups[place][0].file:
            texts[place] = decode_text(item)
        return encoder.prepare(item)

    reader = Reader(replace(wanted, fetch=numbered), prepare, may_be_empty=True)
    for part in embed_in_parts(encoder, reader):
        places = part.rows.tolist()
        kept = [texts.pop(place, None) for place in places]
        addition.put([groups[place] for place in places], part.values, part.features, kept)
        addition.tally.embedded += len(places)
    copies = {dataset.ids[group[0].row]: group[1:] for group in groups if len(group) > 1}
    skipped = reader.skipped + [
        Skipped(copy.id, item.reason)
        for item in reader.skipped
        for copy in copies.get(item.path, ())
    ]
    check_something_read(dataset, skipped)
    return replace(addition.tally, skipped=skipped)


class Addition:
    """Writes entries: `match` them, `settle` those whose vector is held, and `put` the others."""

    def __init__(
        self, store: Store, location: str | None, columns: Columns, may_replace: bool
    ) -> None:
        self.store, self.may_replace, self.tally = store, may_replace, Tally()
        self.location = location and storable(location)
        self._columns = json.dumps(astuple(columns))
        self._vanished: list[tuple[Row, Entry]] = []
        self._are_sorted = False

    def match(self, entries: list[Entry]) -> list[Entry]:
        with self.store.reading() as db:
            matching = Matching(db, entries, self.location, self.store.states(db)[0].state.modality)
        if (doubtful := matching.by_id()) and not self.may_replace:
            raise clash(doubtful[0])
        matching.by_content()
        self._vanished = matching.vanished_copies()
        self._are_sorted = len({e.label for e in entries if e.held and e.takes_place}) > 1
        edited = [
            e.id
            for e in entries
            if e.held and e.digest and e.held["digest"] not in (None, e.digest)
        ]
        if edited:
            log.warning(
                f"{len(edited):,} item(s) have changed and are replaced, such as {edited[0]}."
            )
        return entries

    def settle(self, entries: list[Entry]) -> list[list[Entry]]:
        """Write the entries that need no vector. Returns the rest, grouped by content."""
        contents = np.array([entry.content or 0 for entry in entries], np.int64)
        has_vector = (self.store.states()[0].find(contents)[1] == TRUE).tolist()
        groups: dict[bytes | str, list[Entry]] = {}
        for entry, is_done in zip(entries, has_vector, strict=True):
            if not is_done:
                groups.setdefault(entry.digest or entry.id, []).append(entry)
        with self.store.transaction() as db:
            self._write(db, (e for e, is_done in zip(entries, has_vector, strict=True) if is_done))
            self._merge_vanished(db)
        return list(groups.values())

    def put(
        self,
        groups: list[list[Entry]],
        values: np.ndarray,
        features: np.ndarray | float,
        texts: Sequence[str | None],
    ) -> None:
        """Store a vector for each group: a new one, or in place of one that was only mapped."""
        current, *earlier = self.store.states()
        is_new = np.array([group[0].content is None for group in groups])
        with self.store.transaction() as db:
            for group, text in zip(groups, texts, strict=True):
                content = (
                    group[0].content
                    or db.execute(
                        "INSERT INTO contents (digest, text) VALUES (?, ?)", (group[0].digest, text)
                    ).lastrowid
                )
                for entry in group:
                    entry.content = content
            contents = np.array([group[0].content for group in groups])
            rows = current.find(contents)[0]
            rows[is_new] = current.state.count + np.arange(is_new.sum())
            stored = current.as_stored(values)
            current.write(rows, contents=contents, values=stored, features=features, kinds=TRUE)
            grown = current.changed(count=current.state.count + int(is_new.sum()))
            self.store.set_states(db, [grown, *earlier])
            self._write(db, (entry for group in groups for entry in group), is_new_vector=True)

    def _write(self, db: Database, entries: Iterable[Entry], is_new_vector: bool = False) -> None:
        origin, labels = None, dict[int, str | None]()
        for entry in entries:
            if entry.takes_place:
                origin = origin or origin_number(db, self.location, self._columns)
            if entry.held is None:
                self._insert(db, entry, origin)
                self.tally.added += 1
                continue
            if takes_label := self._takes_label(entry, entry.held):
                labels[entry.held["number"]] = entry.label
            if self._update(db, entry, entry.held, origin) or takes_label or is_new_vector:
                self.tally.updated += 1
            else:
                self.tally.unchanged += 1
        set_labels(db, labels, "data")

    def _insert(self, db: Database, entry: Entry, origin: int | None) -> None:
        place = (_free_id(db, entry), entry.is_own_id, entry.content, origin)
        label = (entry.label, entry.label and "data", entry.label)
        db.execute(
            """INSERT INTO items (id, is_own_id, content, origin, file, file_stamp, label,
            label_source, data_label, metadata) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (*place, entry.file, entry.file_stamp, *label, entry.metadata),
        )

    def _update(self, db: Database, entry: Entry, item: Row, origin: int | None) -> bool:
        """Bring a held item up to date, and say whether the user would see a change."""
        new: dict[str, Any] = {"content": entry.content}
        if entry.takes_place:
            new |= {"origin": origin, "file": entry.file, "file_stamp": entry.file_stamp}
            if entry.is_own_id or not item["is_own_id"]:
                new |= {"id": _free_id(db, entry), "is_own_id": entry.is_own_id}
        elif entry.digest and entry.file == item["file"]:
            new["file_stamp"] = entry.file_stamp
        if entry.label and not entry.is_folder_label:
            new["data_label"] = entry.label
        if entry.metadata not in (None, item["metadata"]):
            merged = json.loads(item["metadata"] or "{}") | json.loads(entry.metadata or "{}")
            new["metadata"] = as_json(merged)
        (now,) = db.execute("SELECT * FROM items WHERE number = ?", [item["number"]])
        if new := {name: value for name, value in new.items() if value != now[name]}:
            assignments = ", ".join(f"{name} = ?" for name in new)
            db.execute(
                f"UPDATE items SET {assignments} WHERE number = ?", (*new.values(), item["number"])
            )
        return any(
            new[name] != item[name] for name in new.keys() & {"id", "content", "file", "metadata"}
        )

    def _takes_label(self, entry: Entry, item: Row) -> bool:
        """Whether the data's label replaces a held item's."""
        if entry.label in (None, item["label"]):
            return False
        if self.may_replace:
            return True
        if item["label_source"] == "user":
            return False
        if not entry.is_folder_label:
            return entry.label != item["data_label"]
        # A parent folder would call everything 'photos', so only sorting files counts.
        is_sorted = entry.takes_place and (self._are_sorted or item["location"] == self.location)
        return item["label"] is None and is_sorted

    def _merge_vanished(self, db: Database) -> None:
        """Drop the items of deleted copies. A label that the user gave one passes to the other."""
        dropped = []
        for item, entry in self._vanished:
            assert entry.held is not None
            (heir,) = db.execute("SELECT * FROM items WHERE number = ?", [entry.held["number"]])
            is_labelled = item["label"] not in (None, heir["label"])
            if item["label_source"] == "user" and heir["label_source"] != "user":
                pass_label(db, item["number"], heir["number"])
            elif is_labelled and (item["label_source"] == "user" or heir["label"] is None):
                continue
            dropped.append(item["number"])
        if dropped:
            delete_items(db, dropped)


def _free_id(db: Database, entry: Entry) -> str:
    """The id for an entry. Another item that has it steps aside to 'ID~1', unless it is its own."""
    find = "SELECT number, is_own_id FROM items WHERE id = ?"
    holder = db.execute(find, [entry.id]).fetchone()
    if holder is None or (entry.held and holder["number"] == entry.held["number"]):
        return entry.id
    names = (f"{entry.id}~{number}" for number in count(1))
    spare = next(name for name in names if not db.execute(find, [name]).fetchone())
    if holder["is_own_id"]:
        return entry.held["id"] if entry.held else spare
    db.execute("UPDATE items SET id = ? WHERE number = ?", (spare, holder["number"]))
    return entry.id
