"""Arrow's tables, in memory or in Parquet files. Hugging Face's layout is understood."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everlearn.data import metadata
from everlearn.data.tables import Kind, Table
from everlearn.errors import EverlearnError, first_line

ROWS_PER_READ = 256

ClassNames = Mapping[str, Sequence[str]]
"""For columns that hold class numbers, the names that those stand for."""


class _Typed(Table):
    def __init__(self, name: str, schema: pa.Schema, length: int, classes: ClassNames) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise EverlearnError(f"{name} names a column twice. Rename one.")
        self.name, self.length, self.classes = name, length, classes
        self.kinds = {
            field.name: _kind_of(field.type)
            for field in schema
            if not field.name.startswith("__index_level_")
        }

    @abstractmethod
    def _read(self, column: str) -> pa.ChunkedArray: ...

    def values(self, column: str) -> Sequence[Any]:
        values = self._read(column).to_pylist()
        names = dict(enumerate(self.classes.get(column, ())))
        return [names.get(v) if isinstance(v, int) else v for v in values] if names else values

    def array(self, column: str) -> pa.Array:
        if self.classes.get(column):
            return metadata.from_values(self.values(column))
        return metadata.from_arrow(self._read(column))


class ArrowTable(_Typed):
    def __init__(self, name: str, table: pa.Table, classes: ClassNames | None = None) -> None:
        super().__init__(name, table.schema, len(table), classes or _class_names(table.schema))
        self.table, self.home = table, None

    def _read(self, column: str) -> pa.ChunkedArray:
        return self.table[column]

    def cells(self, column: str, rows: Sequence[int]) -> Iterator[Any]:
        cells = self.table[column]
        return (cells[row].as_py() for row in rows)


class ParquetTable(_Typed):
    """A Parquet file, read a few rows at a time so that it may be larger than memory."""

    def __init__(self, path: Path) -> None:
        with reading(path) as file:
            schema, length = file.schema_arrow, file.metadata.num_rows
        super().__init__(str(path), schema, length, _class_names(schema))
        self.path, self.home = path, path.parent

    def _read(self, column: str) -> pa.ChunkedArray:
        with reading(self.path) as file:
            return file.read([column])[column]

    def cells(self, column: str, rows: Sequence[int]) -> Iterator[Any]:
        wanted = np.asarray(rows)
        with reading(self.path) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            starts = np.cumsum([0, *sizes])
            for group in np.unique(np.searchsorted(starts, wanted, "right") - 1).tolist():
                start = starts[group]
                for batch in file.iter_batches(ROWS_PER_READ, [group], columns=[column]):
                    first, last = np.searchsorted(wanted, [start, start + len(batch)])
                    cells = batch[column]
                    yield from (cells[row - start].as_py() for row in wanted[first:last])
                    start += len(batch)
                    if last == len(wanted):
                        return


def is_parquet(path: Path) -> bool:
    return path.name.lower().endswith((".parquet", ".pq", ".parquet.gzip"))


@contextmanager
def reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise EverlearnError(
            f"{path} cannot be read as Parquet ({first_line(error)}). Copy or export it again."
        ) from error


def _kind_of(kind: pa.DataType) -> Kind:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if pa.types.is_struct(kind):
        return "media" if {"bytes", "sampling_rate"} & {field.name for field in kind} else "other"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return "media" if _kind_of(kind.value_type) == "media" else "other"
    return "media" if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) else "other"


def _class_names(schema: pa.Schema) -> ClassNames:
    """Hugging Face stores labels as numbers, and their names in the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    return {name: it.get("names", []) for name, it in features.items() if isinstance(it, dict)}
