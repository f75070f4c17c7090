"""embed: vectors to a file, a chunk at a time."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everlearn import storage
from everlearn.data.collection import Reader, Skipped, chunks, warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.errors import EverlearnError
from everlearn.storage import PathLike
from everlearn.workflows.models import Model, load

ROWS_PER_GROUP = 4096

Chunks = Iterator[tuple[list[str], np.ndarray]]


@dataclass(frozen=True)
class EmbedResult:
    out: Path
    ids: Path | None
    """For .npy, the JSON list that names each row."""
    count: int
    skipped: list[Skipped]
    items_per_second: float


def embed(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    branch: int | None = None,
    text_column: str | None = None,
    overwrite: bool = False,
) -> EmbedResult:
    """Write the vector of each readable item, in order, to a .npy or .parquet file."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".npy", ".parquet"):
        raise EverlearnError(f"--out must end in .npy or .parquet, not '{path.name}'.")
    ids_path = path.with_suffix(".ids.json") if path.suffix.lower() == ".npy" else None
    for target in filter(None, (path, ids_path)):
        storage.check_output(target, overwrite)
    encoder = load(model, branch=branch)
    collection = open_data(data, encoder.modality, text_column=text_column)
    if collection.location and Path(collection.location).resolve() == path.resolve():
        raise EverlearnError(f"{path} is the input. Choose another --out.")

    started, reader = time.monotonic(), Reader(collection, encoder.prepare)
    parts = (
        ([collection.ids[row] for row in rows], vectors.numpy())
        for rows, vectors in encoder.stream(reader)
    )
    with storage.atomic(path) as draft:
        if ids_path:
            storage.write_text(ids_path, json.dumps(_write_npy(draft, parts), indent=0))
        else:
            _write_parquet(draft, parts, max(1, ROWS_PER_GROUP // encoder.chunk_size))
    warn_of_skipped(reader.skipped)
    count = len(collection) - len(reader.skipped)
    return EmbedResult(path, ids_path, count, reader.skipped, count / (time.monotonic() - started))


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


def _write_parquet(path: Path, parts: Chunks, parts_per_group: int) -> None:
    with ExitStack() as stack:
        writer = None
        for group in chunks(parts, parts_per_group):
            vectors = np.concatenate([part for _, part in group])
            # A file name that is not valid Unicode has no other form in Parquet.
            ids = [name.encode(errors="backslashreplace") for part, _ in group for name in part]
            embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pa.table({"id": pa.array(ids, pa.string()), "embedding": embedding})
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
