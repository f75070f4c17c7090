"""Vectors and names as Arrow columns, and the Parquet files that `embed` writes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from everlearn.data.parquet import is_parquet, reading

EMBEDDING = "embedding"
MADE_BY = b"everlearn_encoder"
ROWS_PER_READ = 2**15


def as_text(names: Iterable[str | None]) -> pa.Array:
    """Names as a column. What is not valid Unicode, as in some file names, is escaped."""
    encoded = [name and name.encode(errors="backslashreplace") for name in names]
    return pa.array(encoded, pa.string())


def as_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def as_matrix(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """A column of vectors as a matrix that may be written to."""
    parts = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    values = np.concatenate([np.empty(0, np.float32), *(p.flatten().to_numpy() for p in parts)])
    return values.reshape(-1, column.type.list_size)


def maker_of(path: Path) -> str | None:
    """The identity of the encoder, if this is a file that `embed` wrote."""
    if not (is_parquet(path) and path.is_file()):
        return None
    with reading(path) as file:
        return (file.schema_arrow.metadata or {}).get(MADE_BY, b"").decode() or None


def read_vectors(path: Path) -> Iterator[tuple[list[str], np.ndarray]]:
    with reading(path) as file:
        for batch in file.iter_batches(ROWS_PER_READ, columns=["id", EMBEDDING]):
            yield batch["id"].to_pylist(), as_matrix(batch[EMBEDDING])
