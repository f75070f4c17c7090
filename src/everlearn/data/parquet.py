"""Parquet files, read a row group at a time. The Hugging Face layout is understood."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everlearn.data.columns import Columns, as_label
from everlearn.data.dataset import Dataset, Modality
from everlearn.errors import EverlearnError, first_line

ROWS_PER_READ = 256


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_parquet(path: Path, modality: Modality, choice: Columns) -> Dataset:
    with reading(path) as file:
        schema = file.schema_arrow
        candidates = [field.name for field in schema if _could_hold(field.type, modality)]
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        columns = choice.settle(str(path), names, candidates, modality)
        small = file.read([name for name in (columns.label, columns.id) if name])
        count = file.metadata.num_rows

    ids = [f"{path}#{row}" for row in range(count)]
    if columns.id:
        own = map(as_label, small[columns.id].to_pylist())
        ids = [mine or fallback for mine, fallback in zip(own, ids, strict=True)]
    labels: list[str | None] = [None] * count
    if columns.label:
        values = small[columns.label].to_pylist()
        classes = _class_names(schema, columns.label)
        labels = [as_label(classes.get(value) if classes else value) for value in values]

    def fetch(rows: Sequence[int]) -> Iterator[Any]:
        wanted = np.asarray(rows)
        with reading(path) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            starts = np.cumsum([0, *sizes])
            for group in np.unique(np.searchsorted(starts, wanted, "right") - 1).tolist():
                start = starts[group]
                for batch in file.iter_batches(ROWS_PER_READ, [group], columns=[columns.item]):
                    first, last = np.searchsorted(wanted, [start, start + len(batch)])
                    cells = (batch[0][row - start].as_py() for row in wanted[first:last])
                    yield from (_content(cell, path) for cell in cells)
                    start += len(batch)
                    if last == len(wanted):
                        return

    return Dataset(str(path), ids, labels, fetch)


def _content(cell: Any, table: Path) -> Any:
    """Hugging Face stores a file as its bytes or, failing that, its path."""
    if isinstance(cell, dict) and "bytes" in cell:
        return cell["bytes"] or (table.parent / cell["path"] if cell.get("path") else b"")
    return cell


@contextmanager
def reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise EverlearnError(
            f"{path} cannot be read as Parquet ({first_line(error)}). Copy or export it again."
        ) from error


def _could_hold(kind: pa.DataType, modality: Modality) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if modality == "text":
        return kind in (pa.string(), pa.large_string(), pa.string_view())
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _class_names(schema: pa.Schema, column: str) -> dict[int, str]:
    """Hugging Face stores labels as numbers and their names in the file's metadata."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = described.get("info", {}).get("features", {}).get(column, {})
    return dict(enumerate(feature.get("names", []))) if isinstance(feature, dict) else {}
