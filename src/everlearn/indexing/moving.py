"""Carry an index's items from one encoder's vectors to another's."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from everlearn.data.dataset import Reader
from everlearn.encoders.encoder import Encoder
from everlearn.indexing.clusters import move_clusters
from everlearn.indexing.items import TO_FIND_AGAIN, Originals
from everlearn.indexing.store import FIELDS, VECTOR, Store, among, vectors_of


@dataclass
class Moved:
    restored: int = 0
    embedded: int = 0
    mapped: int = 0


def move_items(
    source: Store,
    target: Store,
    encoder: Encoder,
    mapping: Callable[[Tensor], Tensor],
    earlier: Store | None = None,
) -> Moved:
    """Each vector is the one in `earlier`, or else made from the original, or else mapped."""
    moved, originals = Moved(), Originals(encoder.modality)
    for part in source.scan([*FIELDS.names, VECTOR]):
        vectors = torch.empty(len(part), target.width)
        is_done = torch.zeros(len(part), dtype=torch.bool)
        is_mapped = ~is_done
        if earlier is not None:
            rows, before = shared_with(part, earlier)
            vectors[rows], is_done[rows] = vectors_of(before), True
            is_mapped[rows] = torch.tensor(before["mapped"].to_pylist(), dtype=torch.bool)
            moved.restored += len(rows)
        left = (~is_done).nonzero()[:, 0]
        found = originals.of(part.select(TO_FIND_AGAIN).take(left.numpy()).to_pylist())
        for places, fresh in encoder.stream(Reader(found, encoder.prepare, may_be_empty=True)):
            again = left[places]
            vectors[again], is_done[again], is_mapped[again] = fresh, True, False
            moved.embedded += len(places)
        if not is_done.all():
            vectors[~is_done] = mapping(vectors_of(part)[~is_done])
            moved.mapped += int((~is_done).sum())
        items = part.drop_columns([VECTOR, "mapped"])
        target.put(items.append_column("mapped", [is_mapped.numpy()]), vectors, replacing=False)
    target.tidy()
    move_clusters(source, target, earlier)
    return moved


def shared_with(items: pa.Table, other: Store) -> tuple[list[int], pa.Table]:
    """The rows of `items` that `other` holds unchanged, and what it holds for them."""
    held = other.read(["id", "stamp", "mapped", VECTOR], among(items["id"].to_pylist()))
    rows = pc.index_in(held["id"], items["id"].combine_chunks())
    is_same = pc.equal(held["stamp"], items["stamp"].take(rows))
    return rows.filter(is_same).to_pylist(), held.filter(is_same)
