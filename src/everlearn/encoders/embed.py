"""embed: vectors to a file, a chunk at a time."""

import heapq
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import (
    Dataset,
    Reader,
    Skipped,
    check_something_read,
    chunks,
    unreadable,
    warn_of_skipped,
)
from everlearn.data.opening import Data, open_data
from everlearn.data.vectors import EMBEDDING, MADE_BY, as_column, as_text
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError
from everlearn.ops.distributed import ranks
from everlearn.ops.distributed.batches import shard
from everlearn.ops.distributed.ranks import on_rank_zero
from everlearn.storage import PathLike, as_path, digest

ROWS_PER_GROUP = 4096

Outcome = tuple[int, np.ndarray | Skipped]
"""A row and its vector. Items that were skipped come after the last row."""
Chunks = Iterator[tuple[list[str], np.ndarray]]


@dataclass(frozen=True)
class EmbedResult:
    out: Path
    ids: Path | None
    """For .npy, the JSON list that names each row."""
    count: int
    skipped: list[Skipped]
    items_per_second: float


@on_rank_zero
def embed(
    open_encoder: Callable[[], Encoder],
    data: Data,
    out: PathLike,
    *,
    fast: bool,
    devices: int | None,
    text_column: str | None,
    overwrite: bool,
) -> EmbedResult:
    """Write the vector of each readable item, in order, to a .npy or .parquet file."""
    path = as_path(out)
    if path.suffix.lower() not in (".npy", ".parquet"):
        raise EverlearnError(f"--out must end in .npy or .parquet, not '{path.name}'.")
    ids_path = path.with_suffix(".ids.json") if path.suffix.lower() == ".npy" else None
    for target in filter(None, (path, ids_path)):
        storage.check_output(target, overwrite)
    encoder = open_encoder()
    dataset = open_data(data, encoder.modality, Columns(text_column))
    if dataset.location and Path(dataset.location).resolve() == path.resolve():
        raise EverlearnError(f"{path} is the input. Choose another --out.")

    if fast:
        from everlearn.encoders.fast import made_fast

        if ranks.world_size() > 1:
            raise EverlearnError("--fast is for one process on a CPU. Leave out --devices.")
        encoder = made_fast(encoder, dataset)
    started = time.monotonic()
    request = (open_encoder, data, text_column, _task_digest(encoder, dataset))
    skipped = list(dataset.left_out)
    with storage.atomic(path) as draft, ranks.on_all_ranks(_embed_on_other_rank, *request):
        parts = _everyones_chunks(encoder, dataset, skipped)
        if ids_path:
            storage.write_text(ids_path, json.dumps(_write_npy(draft, parts), indent=0))
        else:
            _write_parquet(draft, parts, encoder)
    warn_of_skipped(skipped)
    count = len(dataset) - len(unreadable(dataset, skipped))
    return EmbedResult(path, ids_path, count, skipped, count / (time.monotonic() - started))


def _embed_on_other_rank(
    open_encoder: Callable[[], Encoder], data: Data, text_column: str | None, task: str
) -> None:
    encoder = open_encoder()
    dataset = open_data(data, encoder.modality, Columns(text_column))
    if _task_digest(encoder, dataset) != task:
        raise EverlearnError("The processes see different data or models. Let neither change.")
    ranks.gather_streams(_own_outcomes(encoder, dataset))


def _task_digest(encoder: Encoder, dataset: Dataset) -> str:
    """A digest of the model and the items, on which all processes must agree."""
    return digest(encoder.identity, json.dumps(list(dataset.ids))) if ranks.world_size() > 1 else ""


def _own_outcomes(encoder: Encoder, dataset: Dataset) -> Iterator[list[Outcome]]:
    """This process's share, a chunk at a time."""
    rows = shard(range(len(dataset)))
    reader = Reader(dataset.select(rows), encoder.prepare, may_be_empty=True)
    for places, vectors in encoder.stream(reader):
        yield [(rows[place], vector) for place, vector in zip(places, vectors, strict=True)]
    yield [(len(dataset), item) for item in unreadable(dataset, reader.skipped)]


def _everyones_chunks(encoder: Encoder, dataset: Dataset, skipped: list[Skipped]) -> Chunks:
    shares = map(chain.from_iterable, ranks.gather_streams(_own_outcomes(encoder, dataset)))
    for chunk in chunks(heapq.merge(*shares, key=itemgetter(0)), encoder.inputs.chunk_size):
        skipped += [outcome for _, outcome in chunk if isinstance(outcome, Skipped)]
        if done := [(row, outcome) for row, outcome in chunk if isinstance(outcome, np.ndarray)]:
            rows, vectors = zip(*done, strict=True)
            yield [dataset.ids[row] for row in rows], np.stack(vectors)
    check_something_read(dataset, skipped)


def _write_npy(path: Path, parts: Chunks) -> list[str]:
    written: list[str] = []
    with path.open("wb") as file:
        for ids, vectors in parts:
            written += ids
            # NumPy pads the header so that it can be written again as the row count grows.
            file.seek(0)
            header = np.lib.format.header_data_from_array_1_0(vectors)
            header["shape"] = (len(written), vectors.shape[1])
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            file.write(vectors.tobytes())
    return written


def _write_parquet(path: Path, parts: Chunks, encoder: Encoder) -> None:
    with ExitStack() as stack:
        writer, made_by = None, {MADE_BY: encoder.identity}
        for group in chunks(parts, max(1, ROWS_PER_GROUP // encoder.inputs.chunk_size)):
            vectors = np.concatenate([part for _, part in group])
            ids = as_text(name for part, _ in group for name in part)
            table = pa.table({"id": ids, EMBEDDING: as_column(vectors)}, metadata=made_by)
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
