"""Data frames of pandas, polars, Arrow and Hugging Face, recognised without importing those."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from everlearn.data.parquet import ArrowTable
from everlearn.data.tables import ListTable, Table, is_media_record
from everlearn.errors import EverlearnError


def is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance for a class of a library that need not be imported: then nothing is one."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_table(name: str, data: Any) -> Table | None:
    """The table of a frame or a dictionary of columns. None for other data."""
    if is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(name, data)
    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_instance(data, "polars", "DataFrame"):
        return ListTable(name, None, {column.name: values_of(column) for column in data})
    # A transform gives other rows than those stored, so such a data set is read row by row.
    if is_instance(data, "datasets", "Dataset") and data.format["type"] != "custom":
        classes = {column: getattr(it, "names", ()) for column, it in data.features.items()}
        return ArrowTable(name, data.with_format("arrow")[:], classes)
    if isinstance(data, Mapping) and not is_media_record(data):
        return _from_mapping(name, data)
    if hasattr(data, "__arrow_c_stream__") and not _is_column(data):
        return ArrowTable(name, pa.table(data))
    return None


def values_of(column: Iterable[Any]) -> list[Any]:
    """Python's values for a column of any library, with None for each gap."""
    series: Any = column
    if is_instance(column, "pandas", "Series") or is_instance(column, "pandas", "Index"):
        return [None if gap else value for value, gap in zip(series, series.isna(), strict=True)]
    if is_instance(column, "polars", "Series"):
        return series.to_list()
    return series.to_pylist() if isinstance(column, pa.Array | pa.ChunkedArray) else list(column)


def _is_column(data: Any) -> bool:
    is_series = is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series")
    return is_series or isinstance(data, pa.Array | pa.ChunkedArray)


def _from_pandas(name: str, frame: Any) -> Table:
    lists = {str(column): values_of(values) for column, values in frame.items()}
    if len(lists) < len(frame.columns):
        raise EverlearnError(f"A column of {name} is named twice. Rename one.")
    for level in filter(None, frame.index.names):  # as after set_index("id")
        lists.setdefault(str(level), values_of(frame.index.get_level_values(level)))
    return ListTable(name, None, lists)


def _from_mapping(name: str, data: Mapping[Any, Any]) -> Table:
    if is_instance(data, "datasets", "DatasetDict"):
        raise EverlearnError(f"The data has the splits {', '.join(map(str, data))}. Pass one.")
    lists = {
        str(column): values_of(values)
        for column, values in data.items()
        if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    }
    if len(lists) < len(data) or len(set(map(len, lists.values()))) > 1:
        raise EverlearnError(
            "A dictionary is read as a table's columns, so its values must be lists of one "
            "length. Put a single row in a list."
        )
    return ListTable(name, None, lists)
