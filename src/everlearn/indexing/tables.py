"""Write results as a CSV or Parquet table, with a row for each item."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.indexing.database import storable
from everlearn.indexing.results import AuditResult, ClassifyResult, ItemsResult
from everlearn.storage import PathLike, as_path

Result = TypeVar("Result", ItemsResult, ClassifyResult, AuditResult)
Cells = dict[str, list[Any]]
FINDINGS = ("id", "finding", "group", "label", "suggested", "score")
FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)([\t\r]|\s*[=+\-@])")
"""The start of a text that a spreadsheet would run. A plain signed number is harmless."""


def table_writer(out: PathLike | None, overwrite: bool) -> Callable[[Result], Result]:
    """A function that writes a result and passes it on. A bad `out` is refused before the work."""
    if out is None:
        return lambda result: result
    if (path := as_path(out)).suffix.lower() not in (".csv", ".parquet"):
        raise EverlearnError(f"--out must end in .csv or .parquet, which {path} does not.")
    storage.check_output(path, overwrite)
    return partial(_write, path)


def _write(path: Path, result: Result) -> Result:
    if isinstance(result, ItemsResult):
        columns = _of_items(result)
    elif isinstance(result, ClassifyResult):
        names = ("id", "label", "confidence", "novelty", "unknown")
        columns = {name: [getattr(p, name) for p in result.predictions] for name in names}
    else:
        rows = list(_findings(result))
        columns = {name: [row.get(name) for row in rows] for name in FINDINGS}
    with storage.atomic(path) as draft:
        (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(draft, columns)
    return result


def _of_items(result: ItemsResult) -> Cells:
    names = ("id", "label", "label_source", "text", "cluster")
    columns = {name: [getattr(item, name) for item in result.items] for name in names}
    for key in dict.fromkeys(key for item in result.items for key in item.metadata):
        name = key
        while name in columns:
            name = f"metadata.{name}"
        columns[name] = [item.metadata.get(key) for item in result.items]
    return columns


def _findings(result: AuditResult) -> Iterator[dict[str, Any]]:
    for group, ids in enumerate(result.duplicates, 1):
        yield from ({"id": name, "finding": "duplicate", "group": group} for name in ids)
    for outlier in result.outliers:
        yield vars(outlier) | {"finding": "outlier", "score": outlier.novelty}
    for suspect in result.suspect_labels:
        yield vars(suspect) | {"finding": "suspect_label", "score": suspect.confidence}


def _as_text(cell: Any) -> str | None:
    if cell is None:
        return None
    return storable(cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False))


def _write_csv(path: Path, columns: Cells) -> None:
    def inert(cell: Any) -> Any:
        if cell is None or isinstance(cell, int | float):
            return cell
        return f"'{text}" if FORMULA.match(text := _as_text(cell) or "") else text

    rows = [list(map(inert, row)) for row in (columns, *zip(*columns.values(), strict=True))]
    is_ascii = all(str(cell).isascii() for row in rows for cell in row)
    # Excel reads UTF-8 only after a byte-order mark, which trips some other programs.
    with path.open("w", newline="", encoding="ascii" if is_ascii else "utf-8-sig") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def _write_parquet(path: Path, columns: Cells) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def typed(cells: list[Any]) -> pa.Array:
        kinds = {type(cell) for cell in cells if cell is not None}
        is_exact = all(
            abs(cell) < 2 ** (53 if float in kinds else 63)
            for cell in cells
            if isinstance(cell, int)
        )
        if kinds in ({bool}, {int}, {float}, {int, float}) and is_exact:
            return pa.array(cells)
        return pa.array(map(_as_text, cells), pa.string())

    pq.write_table(pa.table({name: typed(cells) for name, cells in columns.items()}), path)
