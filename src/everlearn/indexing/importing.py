"""Add the vectors that `embed` wrote to a Parquet file."""

import os
import re
from pathlib import Path

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import ModalityName
from everlearn.data.vectors import read_vectors
from everlearn.errors import EverlearnError
from everlearn.indexing.adding import Addition, Tally
from everlearn.indexing.entries import Entry
from everlearn.indexing.matching import clash
from everlearn.indexing.originals import digest_of, file_stamp
from everlearn.indexing.states import MAPPED
from everlearn.indexing.store import Store
from everlearn.ops.projection import unit
from everlearn.storage import absolute

LEAST_COSINE = 0.999
"""Between two vectors of one item, whatever the device and the precision."""
ROW_ID = re.compile(r"(.+)#\d+")


def add_vectors(store: Store, path: Path, may_replace: bool) -> Tally:
    """Add a file's vectors. Files are known by their content, other items by their ids alone."""
    addition, written = Addition(store, None, Columns(), may_replace), path.stat().st_mtime
    for names, values in read_vectors(path):
        current, entries = store.states()[0], dict[str, Entry]()
        for row, name in enumerate(names):
            entry = _entry(row, name, written, current.state.modality)
            first = entries.setdefault(entry.id, entry)
            if first is not entry and _differ(values[first.row], values[row]):
                raise EverlearnError(f"{path} gives the id '{name}' to different items.")
        matched = addition.match(list(entries.values()))
        for entry in matched:
            if entry.held and not entry.digest:
                (row,), (kind,) = current.find(np.array([entry.held["content"]]))
                if kind == MAPPED or not _differ(values[entry.row], current.values[row]):
                    entry.content = entry.held["content"]
                elif not may_replace:
                    raise clash(entry)
        if groups := addition.settle(matched):
            rows = [group[0].row for group in groups]
            addition.put(groups, values[rows], np.nan, [None] * len(rows))
    return addition.tally


def _entry(row: int, name: str, written: float, modality: ModalityName) -> Entry:
    if not os.path.isfile(name):
        table = ROW_ID.fullmatch(name)
        is_here = table and os.path.isfile(table[1])
        return Entry(row, absolute(name) if is_here else name, not table, None)
    file = Path(absolute(name))
    if max(file.stat().st_mtime, file.stat().st_ctime) > written:  # it may hold something else now
        return Entry(row, str(file), False, None, str(file))
    return Entry(row, str(file), False, digest_of(file, modality), str(file), file_stamp(file))


def _differ(vector: np.ndarray, other: np.ndarray) -> bool:
    return bool(unit(vector) @ unit(other) < LEAST_COSINE)
