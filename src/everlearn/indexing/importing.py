"""Add the vectors that `embed` wrote to a Parquet file."""

import os
from pathlib import Path

import pyarrow as pa
import torch
import torch.nn.functional as F

from everlearn.data.stamps import UNKNOWN
from everlearn.data.vectors import read_vectors
from everlearn.indexing.adding import Tally, clash
from everlearn.indexing.store import FIELDS, VECTOR, Store, among, vectors_of
from everlearn.storage import absolute

LEAST_COSINE = 0.999
"""Between two vectors of one item, whatever the device and the precision."""


def add_vectors(store: Store, path: Path) -> Tally:
    tally, held = Tally(), set(store.read(["id"])["id"].to_pylist())
    for names, values in read_vectors(path):
        ids, vectors = list(map(_lasting, names)), torch.from_numpy(values)
        first = {name: row for row, name in reversed(list(enumerate(ids)))}
        known = {name: vectors[row] for name, row in first.items()}
        if again := list(held.intersection(ids)):
            stored = store.read(["id", VECTOR], among(again))
            known |= zip(stored["id"].to_pylist(), vectors_of(stored), strict=True)
        alike = F.cosine_similarity(vectors, torch.stack([known[name] for name in ids]))
        if alike.min() < LEAST_COSINE:
            raise clash(ids[alike.argmin()], "or remove that item first")
        if rows := sorted(row for name, row in first.items() if name not in held):
            blank = {"from_cluster": False, "stamp": UNKNOWN, "mapped": False}
            items = [
                {"id": ids[row], "file": ids[row] if os.path.isfile(ids[row]) else None, **blank}
                for row in rows
            ]
            store.put(pa.Table.from_pylist(items, FIELDS), vectors[rows], replacing=False)
        held.update(ids)
        tally.added, tally.unchanged = (
            tally.added + len(rows),
            tally.unchanged + len(ids) - len(rows),
        )
    return tally


def _lasting(name: str) -> str:
    """A path from this folder, as `add` would spell it."""
    return (
        absolute(name) if os.path.isfile(name) or os.path.isfile(name.rpartition("#")[0]) else name
    )
