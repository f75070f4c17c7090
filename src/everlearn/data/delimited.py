"""CSV files and sheets as people save them: with any delimiter, a title, and empty rows."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from everlearn.data.columns import Columns, NoItemColumn
from everlearn.data.dataset import Dataset, ModalityName
from everlearn.data.tables import ListTable
from everlearn.data.texts import LARGEST_FILE
from everlearn.errors import EverlearnError, UnreadableItem

DELIMITERS = ",;\t|"
LINES_TO_FIND_HEADER = 30

Row = Sequence[str] | UnreadableItem

csv.field_size_limit(LARGEST_FILE)


class Line(NamedTuple):
    """One of a table's first lines, as one delimiter splits it."""

    number: int
    delimiter: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def open_delimited(
    name: str, home: Path, text: str, modality: ModalityName, columns: Columns
) -> Dataset:
    stream = io.StringIO(text, newline="")
    top = list(islice(stream, LINES_TO_FIND_HEADER))
    lines = [
        Line(number, delimiter, _stripped(next(csv.reader([line], delimiter=delimiter))))
        for number, line in enumerate(top)
        for delimiter in DELIMITERS
    ]
    header = _find_header(name, lines, modality, columns)
    stream.seek(sum(map(len, top[: header.number + 1])))
    return _open_rows(name, home, header, _parse(name, stream, header), modality, columns)


def open_grid(
    name: str, home: Path, rows: Sequence[Sequence[str]], modality: ModalityName, columns: Columns
) -> Dataset:
    """A sheet, whose cells are apart already."""
    lines = [Line(n, ",", _stripped(row)) for n, row in enumerate(rows[:LINES_TO_FIND_HEADER])]
    header = _find_header(name, lines, modality, columns)
    return _open_rows(name, home, header, rows[header.number + 1 :], modality, columns)


def _open_rows(
    name: str,
    home: Path,
    header: Line,
    rows: Iterable[Row],
    modality: ModalityName,
    columns: Columns,
) -> Dataset:
    lists: dict[str, list[str | None]] = {column: [] for column in header.cells if column}
    if len(lists) < header.filled:
        raise EverlearnError(
            f"{name} names a column twice, on line {header.number + 1}. Rename one."
        )
    broken = {}
    filled = (row for row in rows if isinstance(row, UnreadableItem) or "".join(row).strip())
    for number, row in enumerate(filled):
        if row == header.cells and len(lists) > 1:  # as when files are joined end to end
            row = UnreadableItem("the row repeats the header")
        if isinstance(row, UnreadableItem):
            broken[number], row = row, ()
        for column, cell in zip_longest(header.cells, row):
            if column:
                lists[column].append(cell)
    found = ListTable(name, home, lists, is_written=True, broken=broken).open(modality, columns)
    note = f"{name}: the header is on line {header.number + 1}; the lines above are ignored."
    return replace(found, notes=[note, *found.notes]) if header.number else found


def _parse(name: str, stream: io.StringIO, header: Line) -> Iterator[Row]:
    delimiter, width = header.delimiter, len(header.cells)
    quoting: Any = csv.QUOTE_MINIMAL
    if (delimiter == "\t" or width == 1) and not _is_quoted(stream, delimiter, width):
        quoting = csv.QUOTE_NONE  # such files are often written with no quoting at all
    reader = csv.reader(stream, delimiter=delimiter, strict=True, quoting=quoting)
    start = first = header.number + 2
    try:
        for cells in reader:
            if width == 1:
                yield [delimiter.join(cells)]
            elif "".join(cells[width:]).strip():
                yield UnreadableItem(
                    f"line {start} has more cells than the header; put quotes around a text "
                    f"that holds {delimiter!r}"
                )
            else:
                yield cells
            start = first + reader.line_num
    except csv.Error as error:
        raise EverlearnError(
            f"{name} has a stray quote in the row that starts on line {start} ({error}). "
            'Close it, or write it as "" inside a quoted cell.'
        ) from None


def _find_header(name: str, lines: list[Line], modality: ModalityName, columns: Columns) -> Line:
    """The first line with a column name that we know, split by the delimiter that shows it."""

    def known(line: Line) -> int:
        return columns.count_known(line.cells, modality)

    def between(start: int, header: Line) -> list[int]:
        alike = (line for line in lines if line.delimiter == header.delimiter)
        return [line.filled for line in alike if start <= line.number < header.number]

    headers = sorted(filter(known, lines), key=lambda h: (h.number, -known(h), -len(h.cells)))
    if headers:
        header = headers[0]
        # A title may be one known word, such as 'Text'. A wider header then comes right after it.
        wider = next((line for line in headers if line.number > header.number), header)
        if header.filled == 1 < wider.filled and not any(between(header.number + 1, wider)):
            header = wider
        # Full rows straight above it mean that this is data that happens to hold a known word.
        above = between(0, header)
        rows_above = sum(filled >= header.filled for filled in above)
        if known(header) > 1 or rows_above <= (len(header.cells) == 1) or not above[-1]:
            return header
    first = next((line.delimiter.join(line.cells) for line in lines if line.filled), "")
    wanted = f"a column '{columns.text}'" if columns.text else f"an obvious {modality} column"
    raise NoItemColumn(
        f"{name} has no header with {wanted}; it starts with {first[:80]!r}. Add a header line "
        f"with a column '{modality}', or name yours with --text-column."
    )


def _stripped(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells]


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
