"""CSV, TSV and JSON Lines, as people save them."""

import csv
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from everlearn.data.columns import Columns, as_label
from everlearn.data.dataset import Dataset, Modality
from everlearn.data.texts import LARGEST_FILE, read_text
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.progress import log

DELIMITED = {".csv", ".tsv", ".tab"}
JSON_LINES = {".jsonl", ".ndjson", ".json"}
DELIMITERS = ",;\t|"
LINES_TO_FIND_HEADER = 30

Row = dict[str, Any] | UnreadableItem

csv.field_size_limit(LARGEST_FILE)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in DELIMITED | JSON_LINES


def open_table(path: Path, modality: Modality, choice: Columns) -> Dataset:
    """For images and audio, the item column holds paths from the table's folder."""
    try:
        text = read_text(path)
    except UnreadableItem as error:
        raise EverlearnError(f"{path} cannot be read: {error}.") from None
    if path.suffix.lower() in JSON_LINES:
        names = list({name: 0 for row in _json_rows(text) if isinstance(row, dict) for name in row})
        if not names:
            raise EverlearnError(f"{path} is not JSON Lines. Put one JSON object on each line.")
        rows = _json_rows(text)
    else:
        names, rows = _delimited(path, text, modality, choice)
    columns = choice.settle(str(path), names, names, modality)

    ids, own, labels, items = [], [], [], []
    for number, row in enumerate(rows):
        cells = row if isinstance(row, dict) else {columns.item: row}
        item, fallback = cells.get(columns.item), f"{path}#{number}"
        if modality != "text" and isinstance(item, str):
            item = fallback = os.path.normpath(path.parent / item.strip())
        ids.append(as_label(cells.get(columns.id or "")) or fallback)
        own.append(as_label(cells.get(columns.id or "")) is not None)
        labels.append(as_label(cells.get(columns.label or "")))
        items.append(item)
    return Dataset(
        str(path), ids, labels, lambda wanted: (items[row] for row in wanted), own_ids=own
    )


def _json_rows(text: str) -> Iterator[Row]:
    lines = text.split("\n")
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            lines = list(map(json.dumps, json.loads(text)))
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            yield (
                row if isinstance(row, dict) else UnreadableItem(f"line {number} is not an object")
            )


def _delimited(
    path: Path, text: str, modality: Modality, choice: Columns
) -> tuple[list[str], Iterator[Row]]:
    stream = io.StringIO(text, newline="")
    top = list(islice(stream, LINES_TO_FIND_HEADER))
    line, delimiter, names = _find_header(path, top, modality, choice)
    stream.seek(sum(map(len, top[: line + 1])))
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        raise EverlearnError(f"{path} names a column twice, on line {line + 1}. Rename one.")
    quoting: Any = csv.QUOTE_MINIMAL
    if (delimiter == "\t" or len(names) == 1) and not _is_quoted(stream, delimiter, len(names)):
        quoting = csv.QUOTE_NONE  # such files are often written with no quoting at all

    def rows() -> Iterator[Row]:
        reader = csv.reader(stream, delimiter=delimiter, strict=True, quoting=quoting)
        start = line + 2
        try:
            for cells in reader:
                if len(names) == 1:
                    cells = [delimiter.join(cells)]
                if "".join(cells[len(names) :]).strip():
                    yield UnreadableItem(
                        f"line {start} has more cells than the header; put quotes around a text "
                        f"that holds {delimiter!r}"
                    )
                elif "".join(cells).strip():
                    yield {name: cell for name, cell in zip(names, cells, strict=False) if name}
                start = line + 2 + reader.line_num
        except csv.Error as error:
            raise EverlearnError(
                f"{path} has a stray quote in the row that starts on line {start} ({error}). "
                'Close it, or write it as "" inside a quoted cell.'
            ) from None

    return [name for name in names if name], rows()


def _find_header(
    path: Path, top: list[str], modality: Modality, choice: Columns
) -> tuple[int, str, list[str]]:
    """The first line with a column name that we know, and the delimiter that shows it."""
    readings = [
        (line, delimiter, [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter))])
        for line, text in enumerate(top)
        for delimiter in DELIMITERS
    ]
    known = partial(choice.count_known, modality=modality)
    headers = sorted(
        (reading for reading in readings if known(reading[2])),
        key=lambda reading: (reading[0], -known(reading[2]), -len(reading[2])),
    )
    # A title may be one known word, such as 'Text'. A wider header then comes right after it.
    following = next((h for h in headers if h[0] > headers[0][0]), None)
    if following and _filled(headers[0][2]) == 1 < _filled(following[2]):
        between = "".join(top[headers[0][0] + 1 : following[0]])
        headers = headers if between.strip(DELIMITERS + " \r\n") else [following]
    for line, delimiter, names in headers[:1]:
        above = [_filled(cells) for n, d, cells in readings if n < line and d == delimiter]
        # Full rows straight above it mean that this is data that happens to hold a known word.
        rows_above = sum(count >= _filled(names) for count in above)
        if known(names) > 1 or rows_above <= (len(names) == 1) or not above[-1]:
            if any(above):
                log.info(f"{path}: the header is on line {line + 1}; the lines above are ignored.")
            return line, delimiter, names
    first = next((text.strip() for text in top if text.strip()), "")
    wanted = f"a column '{choice.text}'" if choice.text else f"an obvious {modality} column"
    raise EverlearnError(
        f"{path} has no header with {wanted}; it starts with {first[:80]!r}. Add a header line "
        f"with a column '{modality}', or name yours with --text-column."
    )


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_quoted(stream: io.StringIO, delimiter: str, width: int) -> bool:
    """False if quotes do not pair up, or pair up only by swallowing lines that are whole rows."""
    start = stream.tell()
    lines = [line for line in stream if line.strip()]
    stream.seek(start)
    try:
        rows = sum(1 for _ in csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    are_rows = width > 1 and all(line.count(delimiter) == width - 1 for line in lines)
    return rows == len(lines) or not are_rows
