"""Add items to an index, embedding only those that are new or have changed."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from everlearn.data.dataset import Dataset, Reader, Skipped, check_something_read
from everlearn.data.stamps import UNKNOWN, file_of, is_unchanged, stamp
from everlearn.data.vectors import as_text
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.indexing.items import Items
from everlearn.indexing.store import FIELDS, ROWS_PER_READ, Store
from everlearn.progress import log

SECONDS_BETWEEN_WRITES = 30
LONGEST_TEXT = 2**16


@dataclass
class Tally:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def add_items(store: Store, encoder: Encoder, items: Items, may_replace: bool) -> Tally:
    found = items.dataset
    known = _known(store, found.ids)
    same = _check_clashes(items, known, may_replace)

    # Folder names are weaker than a column: a parent folder would call everything "train".
    is_listed = found.location is None or Path(found.location).is_file()

    def is_current(old: dict[str, Any]) -> bool:
        has_moved = old["id"] != old["file"] and items.origin not in (None, old["origin"])
        return not (old["mapped"] or has_moved)

    def labelling(row: int) -> tuple[str | None, str | None, bool]:
        """A label stands until the data that it came with says something new."""
        given, old = found.labels[row], known.get(row)
        if not old or not (row in same or old["stamp"] == UNKNOWN or _is_new_version(old, items)):
            return given, given, False
        has_say = may_replace or is_listed or old["origin"] == items.origin
        is_open = old["label"] is None or old["from_cluster"]
        if given not in (None, old["label_in_data"]) and (has_say or is_open):
            return given, given, False
        return old["label"], old["label_in_data"], old["from_cluster"]

    def columns(rows: Sequence[int]) -> dict[str, Any]:
        labels, given, guessed = zip(*map(labelling, rows), strict=True)
        ids = as_text(found.ids[row] for row in rows)
        return {
            "id": ids,
            "label": as_text(labels),
            "label_in_data": as_text(given),
            "from_cluster": guessed,
        }

    done = {row for row in same if is_current(known[row])}
    relabelled = [row for row in done if labelling(row)[1] != known[row]["label_in_data"]]
    if relabelled:
        store.change(pa.table(columns(relabelled)))
    tally = Tally(updated=len(relabelled), unchanged=len(done) - len(relabelled))
    wanted = [row for row in range(len(found)) if row not in done]
    for places, traces, vectors in _embedded(encoder, found.select(wanted), tally.skipped):
        rows = [wanted[place] for place in places]
        texts, files, stamps = zip(*traces, strict=True)
        rest = {"text": as_text(texts), "file": as_text(files), "stamp": stamps}
        rest |= {"origin": [items.origin] * len(rows), "mapped": [False] * len(rows)}
        replaced = sum(row in known for row in rows)
        store.put(pa.table(columns(rows) | rest, FIELDS), vectors, replacing=replaced > 0)
        tally.added, tally.updated = tally.added + len(rows) - replaced, tally.updated + replaced
    check_something_read(found, tally.skipped)
    return tally


def _check_clashes(items: Items, known: dict[int, dict[str, Any]], may_replace: bool) -> set[int]:
    """Refuse to overwrite an item with a different one. Returns the rows that are unchanged."""
    same, changed = set(), []
    for row, item in items.at(list(known)):
        if is_unchanged(item, items.modality, known[row]["stamp"]):
            same.add(row)
        elif not (may_replace or _is_new_version(known[row], items)):
            raise clash(known[row]["id"])
        elif known[row]["stamp"] != UNKNOWN:
            changed.append(known[row]["id"])
    if changed:
        log.warning(
            f"{len(changed):,} item(s) have changed and are replaced, such as {changed[0]}."
        )
    return same


def clash(name: str) -> EverlearnError:
    return EverlearnError(
        f"The index holds another item as '{name}'. Give the new data another file name or other "
        "ids, or pass --replace."
    )


def _known(store: Store, ids: Sequence[str]) -> dict[int, dict[str, Any]]:
    """What the index holds under each of `ids`, by row."""
    held = store.read([name for name in FIELDS.names if name != "text"])
    rows = pc.index_in(held["id"], pa.array(ids, pa.string()))
    items = held.filter(rows.is_valid()).to_pylist()
    return dict(sorted(zip(rows.drop_null().to_pylist(), items, strict=True)))


def _is_new_version(old: dict[str, Any], items: Items) -> bool:
    """A path or a table's own id names one thing over time. A row number does not."""
    is_same_table = items.origin is not None and old["origin"] == items.origin
    is_row_number = old["id"].rpartition("#")[2].isdecimal() and "#" in old["id"]
    return old["id"] == old["file"] or (is_same_table and not is_row_number)


Trace = tuple[str | None, str | None, bytes]
"""An item's text, its file and its stamp."""


def _embedded(
    encoder: Encoder, found: Dataset, skipped: list[Skipped]
) -> Iterator[tuple[list[int], list[Trace], Tensor]]:
    """In parts that are worth a write, and that a kill would be no great loss of."""
    traces: dict[int, Trace] = {}

    def numbered(rows: Sequence[int]) -> Iterable[Any]:
        for row, item in zip(rows, found.fetch(rows), strict=True):
            yield item if isinstance(item, UnreadableItem) else (row, item)

    def prepare(entry: tuple[int, Any]) -> Any:
        row, item = entry
        file = file_of(item, encoder.modality)
        text = str(item)[:LONGEST_TEXT] if encoder.modality == "text" and not file else None
        traces[row] = (text, str(file) if file else None, stamp(item, encoder.modality))
        return encoder.prepare(item)

    reader = Reader(replace(found, fetch=numbered), prepare, may_be_empty=True)
    rows: list[int] = []
    parts: list[Tensor] = []
    written = time.monotonic()
    for places, vectors in encoder.stream(reader) if len(found) else ():
        rows, parts = rows + places, [*parts, vectors]
        if len(rows) >= ROWS_PER_READ or time.monotonic() - written > SECONDS_BETWEEN_WRITES:
            yield rows, [traces.pop(row) for row in rows], torch.cat(parts)
            rows, parts, written = [], [], time.monotonic()
    if rows:
        yield rows, [traces.pop(row) for row in rows], torch.cat(parts)
    skipped += reader.skipped
