"""A table's other columns as plain Arrow types: text, numbers, booleans, dates and times."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

_WHOLE = r"-?(0|[1-9]\d{0,14})"  # 007, and more digits than a float holds, are codes
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
SPELLINGS = {
    pa.int64(): _WHOLE,
    pa.float64(): _WHOLE + r"(\.\d+)?([eE][-+]\d\d?)?",
    pa.bool_(): "(?i:true|false)",
    pa.date32(): _DATE,
    pa.timestamp("us"): f"{_DATE}({_TIME})?",
    pa.timestamp("us", "UTC"): rf"{_DATE}{_TIME}(Z|[-+]\d\d:?\d\d)",
}
GAPS = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None"}


def has_words(cells: Iterable[str | None]) -> bool:
    """Whether a CSV file's column holds anything but numbers, dates and the like."""
    is_value = re.compile("|".join([*SPELLINGS.values(), r"\d+"])).fullmatch
    return any(cell and cell.strip() not in GAPS and not is_value(cell.strip()) for cell in cells)


def from_written(cells: Sequence[str | None]) -> pa.Array:
    """Cells of a CSV file. They stay text unless every one spells a value of the same type."""
    values = [None if cell is None or cell.strip() in GAPS else cell.strip() for cell in cells]
    spelled = set(filter(None, values))
    for kind, spelling in SPELLINGS.items():
        if spelled and all(map(re.compile(spelling, re.ASCII).fullmatch, spelled)):
            with suppress(pa.ArrowInvalid):  # such as a thirteenth month
                return pa.array(values, pa.string()).cast(kind)
    return _as_text([cell or None for cell in cells])


def from_values(values: Sequence[Any]) -> pa.Array:
    """Python's values. Lists, dictionaries and columns of mixed types become text."""
    if not any(isinstance(value, list | dict | np.ndarray) for value in values):
        with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
            return from_arrow(pa.array(values, from_pandas=True))
    return _as_text(values)


def from_arrow(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind) and not pa.types.is_string_view(kind.value_type):
        return from_arrow(column.cast(kind.value_type))
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if pa.types.is_floating(kind):  # JSON has no form for NaN or infinity
        numbers = column.to_numpy(zero_copy_only=False).astype(np.float64)
        return pa.array(numbers, mask=~np.isfinite(numbers))
    for is_kind, plain in (
        (pa.types.is_integer, pa.int64()),
        (pa.types.is_decimal, pa.float64()),
        (pa.types.is_boolean, pa.bool_()),
        (pa.types.is_date, pa.date32()),
        (pa.types.is_string, pa.string()),
    ):
        if is_kind(kind):
            with suppress(pa.ArrowException):
                return column.cast(plain)
    return _as_text(column.to_pylist())


def stack(tables: Sequence[pa.Table | None], lengths: Sequence[int]) -> pa.Table | None:
    """One table from several parts' own. A column that a part lacks is empty there."""
    columns = {}
    for name in dict.fromkeys(name for table in tables if table for name in table.column_names):
        parts = [
            table[name] if table and name in table.column_names else pa.chunked_array([pa.nulls(n)])
            for table, n in zip(tables, lengths, strict=True)
        ]
        kind = _common({part.type for part in parts if part.null_count < len(part)})
        chunks = [chunk.cast(kind, safe=False) for part in parts for chunk in _chunks(part, kind)]
        columns[name] = pa.chunked_array(chunks, kind)
    return pa.table(columns) if columns else None


def _chunks(column: pa.ChunkedArray, kind: pa.DataType) -> list[pa.Array]:
    return column.chunks if column.null_count < len(column) else [pa.nulls(len(column), kind)]


def _common(kinds: set[pa.DataType]) -> pa.DataType:
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    if kinds == {pa.date32(), pa.timestamp("us")}:
        return pa.timestamp("us")
    return kinds.pop() if len(kinds) == 1 else pa.string()


def _as_text(values: Sequence[Any]) -> pa.Array:
    def text(value: Any) -> bytes:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
        return str(value).encode(errors="backslashreplace")

    return pa.array([None if value is None else text(value) for value in values], pa.string())
