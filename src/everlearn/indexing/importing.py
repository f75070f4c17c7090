"""Add the vectors that `embed` wrote to a Parquet file."""

import os
from pathlib import Path

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.data.stamps import UNKNOWN
from everlearn.data.vectors import read_vectors
from everlearn.errors import EverlearnError
from everlearn.indexing.adding import Tally, clash
from everlearn.indexing.store import FIELDS, VECTOR, Store, among, vectors_of
from everlearn.storage import absolute

LEAST_COSINE = 0.999
"""Between two vectors of one item, whatever the device and the precision."""


def add_vectors(store: Store, path: Path, may_replace: bool) -> Tally:
    tally, held = Tally(), set(store.read(["id"])["id"].to_pylist())
    for names, values in read_vectors(path):
        ids, vectors = list(map(_lasting, names)), torch.from_numpy(values)
        row_of = {name: row for row, name in enumerate(ids)}
        if differing := _differing(vectors, vectors[[row_of[name] for name in ids]]):
            raise EverlearnError(f"{path} gives the id '{ids[differing[0]]}' to different items.")
        again = {name: vectors[row_of[name]] for name in held.intersection(ids)}
        updated = _refresh(store, again, may_replace) if again else 0
        if rows := sorted(row for name, row in row_of.items() if name not in held):
            blank = {"from_cluster": False, "stamp": UNKNOWN, "mapped": False}
            items = [
                {"id": ids[row], "file": ids[row] if os.path.isfile(ids[row]) else None, **blank}
                for row in rows
            ]
            store.put(pa.Table.from_pylist(items, FIELDS), vectors[rows], replacing=False)
        held.update(ids)
        tally.added += len(rows)
        tally.updated += updated
        tally.unchanged += len(again) - updated
    return tally


def _refresh(store: Store, given: dict[str, Tensor], may_replace: bool) -> int:
    """Replace the vectors that were only mapped, keeping their labels. Returns how many."""
    stored = store.read([*FIELDS.names, VECTOR], among(list(given)))
    ids, is_mapped = stored["id"].to_pylist(), stored["mapped"].to_pylist()
    vectors = torch.stack([given[name] for name in ids])
    differing = _differing(vectors, vectors_of(stored))
    if clashing := [row for row in differing if not (may_replace or is_mapped[row])]:
        raise clash(ids[clashing[0]])
    if rows := sorted({*differing, *(row for row in range(len(ids)) if is_mapped[row])}):
        items = stored.take(rows).drop_columns([VECTOR, "mapped"])
        store.put(items.append_column("mapped", [[False] * len(rows)]), vectors[rows], True)
    return len(rows)


def _differing(vectors: Tensor, others: Tensor) -> list[int]:
    return (F.cosine_similarity(vectors, others) < LEAST_COSINE).nonzero()[:, 0].tolist()


def _lasting(name: str) -> str:
    """A path from this folder, as `add` would spell it."""
    return (
        absolute(name) if os.path.isfile(name) or os.path.isfile(name.rpartition("#")[0]) else name
    )
