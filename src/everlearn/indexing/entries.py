"""What some data says about each of its items, read before anything is embedded."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from pathlib import Path
from sqlite3 import Row
from typing import Any

from everlearn.data.dataset import Dataset, ModalityName, chunks
from everlearn.data.stamps import file_of, stamp
from everlearn.errors import EverlearnError
from everlearn.indexing.database import storable
from everlearn.indexing.originals import digest_of, file_stamp
from everlearn.indexing.store import Store
from everlearn.progress import progress

ROWS_PER_READ = 256


@dataclass(slots=True)
class Entry:
    row: int
    id: str
    is_own_id: bool
    digest: bytes | None
    """None if the content cannot be read, or only its vector was given."""
    file: str | None = None
    file_stamp: bytes | None = None
    label: str | None = None
    is_folder_label: bool = False
    metadata: str | None = None
    held: Row | None = None
    """The item that it is, if the index has it."""
    content: int | None = None
    """Its content's number, if the index has that."""
    takes_place: bool = True
    """Whether the item is from now on known under this entry's id, file and origin."""


def read_entries(store: Store, dataset: Dataset, modality: ModalityName) -> list[Entry]:
    """One for each item. A file or an id that the data lists twice counts once."""
    entries: list[Entry] = []
    is_listed = dataset.location is None or os.path.isfile(dataset.location)
    rows = zip(dataset.undecoded(), _metadata(dataset), strict=False)
    with progress("Reading", len(dataset), "items") as reach:
        for chunk in chunks(enumerate(rows), ROWS_PER_READ):
            files = [file_of(item, modality) for _, (item, _) in chunk]
            known = _known_files(store, files)
            for (row, (item, metadata)), file in zip(chunk, files, strict=True):
                entry = Entry(row, dataset.ids[row], dataset.own_ids[row], None, metadata=metadata)
                if file:
                    entry.file, entry.file_stamp = storable(str(file)), file_stamp(file)
                entry.digest = known.get(entry.file_stamp) or digest_of(item, modality)
                if not entry.is_own_id and (file or dataset.location is None):
                    # Positions in a list would clash with those of the next list.
                    entry.id = entry.file or stamp(item, modality).hex()
                entry.id = storable(entry.id)
                if label := dataset.labels[row]:
                    entry.label = storable(label)
                    entry.is_folder_label = not is_listed and bool(file and label in file.parts)
                entries.append(entry)
            reach(len(entries))
    return _distinct(entries, dataset.name)


def _known_files(store: Store, files: list[Path | None]) -> dict[bytes | None, bytes]:
    """Digests by file stamp, so that an untouched file is not read."""
    if not any(files):
        return {}
    query = "SELECT file_stamp, digest FROM whole_items WHERE file = ? AND file_stamp NOTNULL"
    with store.reading() as db:
        return {r[0]: r[1] for f in files if f for r in db.execute(query, [storable(str(f))])}


def _distinct(entries: list[Entry], name: str) -> list[Entry]:
    first: dict[str, Entry] = {}
    repeats: dict[str, int] = {}
    for entry in entries:
        other = first.setdefault(entry.id, entry)
        if other is entry:
            continue
        if entry.is_own_id and entry.digest and other.digest not in (None, entry.digest):
            raise EverlearnError(
                f"{name} gives the id '{entry.id}' to different items. Make the ids unique, or "
                "name another column with --id-column."
            )
        if entry.is_own_id or entry.file:
            first[entry.id] = other if other.digest else entry
        else:  # equal items in memory
            repeats[other.id] = repeats.get(other.id, 1) + 1
            entry.id = f"{other.id}~{repeats[other.id]}"
            first[entry.id] = entry
    return sorted(first.values(), key=lambda entry: entry.row)


def _metadata(dataset: Dataset) -> Iterator[str | None]:
    if dataset.metadata is not None and dataset.metadata.num_columns:
        for batch in dataset.metadata.to_batches(ROWS_PER_READ):
            yield from (as_json(_plain(row)) for row in batch.to_pylist())
    yield from repeat(None)


def as_json(metadata: dict[str, Any]) -> str:
    return storable(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")))


def _plain(value: Any) -> Any:
    """A cell as JSON holds it. Dates and times become ISO text, which sorts as they do."""
    if isinstance(value, dict):
        return {str(name): _plain(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(cell) for cell in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | None) else str(value)
