"""One LanceDB table of items. Each write is a transaction of its own."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.data.stamps import STAMP_BYTES
from everlearn.data.vectors import as_column, as_matrix
from everlearn.errors import EverlearnError, first_line
from everlearn.progress import log

TABLE, VECTOR = "items", "vector"
FIELDS = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "label_in_data": pa.string(),  # so that adding the same data again keeps a correction
        "from_cluster": pa.bool_(),
        "text": pa.string(),
        "file": pa.string(),
        "origin": pa.string(),
        "stamp": pa.binary(STAMP_BYTES),
        "mapped": pa.bool_(),
    }
)
APPROXIMATE_FROM = 200_000
ROWS_PER_READ = 2**15
MOST_SMALL_FRAGMENTS = 32
MOST_UNINDEXED = 10_000
READERS_GRACE = timedelta(minutes=10)

os.environ.setdefault("LANCEDB_LOG", "error")
os.environ.setdefault("LANCE_DEFAULT_IO_BUFFER_SIZE", str(128 << 20))  # or a scan reads 2 GiB ahead


class Store:
    def __init__(self, folder: Path, metric: str) -> None:
        self.folder, self.metric = folder, metric

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError, OSError) as error:
            raise EverlearnError(
                f"The items in {self.folder} cannot be read or written ({first_line(error)[:300]})."
                " Check the free space and the permissions; if damaged, restore a backup."
            ) from error

    def _connect(self) -> Any:
        import lancedb

        return lancedb.connect(self.folder, read_consistency_interval=timedelta(0))

    def create(self, width: int) -> None:
        with self.explained():
            vector = pa.field(VECTOR, pa.list_(pa.float32(), width))
            self._connect().create_table(TABLE, schema=FIELDS.append(vector))

    @cached_property
    def table(self) -> Any:
        with self.explained():
            return self._connect().open_table(TABLE)

    def __len__(self) -> int:
        return int(self.table.count_rows())

    @property
    def width(self) -> int:
        return int(self.table.schema.field(VECTOR).type.list_size)

    @property
    def is_approximate(self) -> bool:
        return any(VECTOR in index.columns for index in self.table.list_indices())

    def read(self, columns: Sequence[str], where: Any = None) -> pa.Table:
        with self.explained():
            return self._query(columns, where).to_arrow()

    def scan(self, columns: Sequence[str], where: Any = None) -> Iterator[pa.Table]:
        """Like `read`, a bounded part at a time."""
        with self.explained():
            waiting: list[pa.RecordBatch] = []
            for batch in self._query(columns, where).to_batches(ROWS_PER_READ // 8):
                waiting += [batch] * bool(len(batch))
                if sum(map(len, waiting)) >= ROWS_PER_READ:
                    yield pa.Table.from_batches(waiting)
                    waiting = []
            if waiting:
                yield pa.Table.from_batches(waiting)

    def _query(self, columns: Sequence[str], where: Any) -> Any:
        query = self.table.search().select(list(columns)).limit(None)
        return query if where is None else query.where(where)

    def sample(self, columns: Sequence[str], count: int) -> pa.Table:
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:count]).tolist()
        with self.explained():
            return self.table.take_offsets(rows).select(list(columns)).to_arrow()

    def as_stored(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors) if self.metric == "cosine" else vectors

    def put(self, items: pa.Table, vectors: Tensor, replacing: bool) -> None:
        """`replacing` says that some of the ids may be there already."""
        rows = items.append_column(VECTOR, as_column(self.as_stored(vectors).numpy()))
        with self.explained():
            if replacing:
                merge = self.table.merge_insert("id").when_matched_update_all()
                merge.when_not_matched_insert_all().execute(rows)
            else:
                self.table.add(rows)

    def change(self, columns: pa.Table) -> None:
        """Set some columns of the items that its `id` column names."""
        if len(columns):
            with self.explained():
                self.table.merge_insert("id").when_matched_update_all().execute(columns)

    def remove(self, ids: Sequence[str]) -> None:
        with self.explained():
            self.table.delete(among(ids))

    def tidy(self) -> None:
        """Join small files, and keep an approximate index once the size calls for one."""
        from lancedb.index import IvfSq

        with self.explained():
            if (count := len(self)) >= APPROXIMATE_FROM and self._has_outgrown_index(count):
                log.info(f"Building an approximate index of {count:,} items.")
                config = IvfSq(
                    num_partitions=partitions_for(count), sample_rate=64, max_iterations=15
                )
                self.table.create_index(VECTOR, config=config, name=f"ivf_{count}")
            indexes = self.table.list_indices()
            behind = sum(self.table.index_stats(i.name).num_unindexed_rows for i in indexes)
            small = self.table.stats()["fragment_stats"]["num_fragments"] - count // ROWS_PER_READ
            if small > MOST_SMALL_FRAGMENTS or behind > MOST_UNINDEXED:
                self.table.optimize(cleanup_older_than=READERS_GRACE)

    def _has_outgrown_index(self, count: int) -> bool:
        """An index's name holds the count that its partitions were fitted for."""
        for index in self.table.list_indices():
            if count < 4 * int(index.name.removeprefix("ivf_")):
                return False
            self.table.drop_index(index.name)
        return True


def partitions_for(count: int) -> int:
    return math.isqrt(count)


def among(ids: Sequence[str]) -> Any:
    """A filter built as an expression, so that no id is ever read as SQL."""
    from lancedb.expr import col

    return col("id").isin(list(ids))


def without_vectors(items: pa.Table) -> pa.Table:
    """A copy, since any column of what LanceDB returns keeps all the others in memory."""
    return items.drop_columns(VECTOR).take(np.arange(len(items)))


def vectors_of(items: pa.Table) -> Tensor:
    return torch.from_numpy(as_matrix(items[VECTOR]))
