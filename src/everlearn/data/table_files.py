"""Tables in files: CSV, JSON Lines, spreadsheets and Parquet, compressed or not."""

import bz2
import gzip
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa

from everlearn.data.columns import Columns, NoItemColumn
from everlearn.data.dataset import Dataset, ModalityName, Skipped, concatenate, only_left_out
from everlearn.data.delimited import open_delimited, open_grid
from everlearn.data.folders import is_litter
from everlearn.data.parquet import ParquetTable, is_parquet
from everlearn.data.tables import ListTable
from everlearn.data.texts import LARGEST_FILE, read_text
from everlearn.errors import EverlearnError, UnreadableItem, first_line

DELIMITED = {".csv", ".tsv", ".tab"}
JSON_LINES = {".jsonl", ".ndjson", ".json"}
SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
SUFFIXES = DELIMITED | JSON_LINES | SPREADSHEETS
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
BYTES_PER_READ = 2**20


def is_table(path: Path) -> bool:
    if path.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
            return any(Path(member).suffix.lower() in SUFFIXES for member in _members(archive))
    is_packed = path.suffix.lower() in {*DECOMPRESSORS, ".zip"}
    return is_parquet(path) or Path(path.stem if is_packed else path).suffix.lower() in SUFFIXES


def open_table(path: Path, modality: ModalityName, columns: Columns) -> Dataset:
    """The rows of a file. For images and audio, they hold paths from the file's folder."""
    if is_parquet(path):
        return ParquetTable(path).open(modality, columns)
    reader, name, suffix = _TableReader(path.parent, modality, columns), str(path), path.suffix
    with _reading(name):
        if suffix.lower() == ".zip":
            return reader.archive(name, path)
        if decompressor := DECOMPRESSORS.get(suffix.lower()):
            return reader.packed(name, path.stem, partial(decompressor, path))
        return reader.plain(name, path)


def open_each(
    name: str, tables: Mapping[str, Callable[[], Dataset]], beside: Sequence[Dataset] = ()
) -> Dataset:
    """Several tables as one. One without items is left out, if there are items elsewhere."""
    parts, refusals = list(beside), []
    for table, opening in tables.items():
        try:
            parts.append(opening())
        except NoItemColumn as error:
            refusals.append(error)
            parts.append(only_left_out([Skipped(table, str(error).removesuffix("."))]))
    if refusals and not any(parts):
        raise refusals[0]
    return concatenate(parts, name)


@dataclass(frozen=True)
class _TableReader:
    home: Path
    modality: ModalityName
    columns: Columns

    def plain(self, name: str, path: Path) -> Dataset:
        if path.suffix.lower() in SPREADSHEETS:
            return self.workbook(name, path)
        text = read_text(path)
        if path.suffix.lower() not in JSON_LINES:
            return open_delimited(name, self.home, text, self.modality, self.columns)
        table = ListTable.of_records(name, self.home, list(_json_records(text)))
        if not table.kinds:
            raise NoItemColumn(f"{name} is not JSON Lines. Put one JSON object on each line.")
        return table.open(self.modality, self.columns)

    def packed(self, name: str, filename: str, opening: Callable[[], IO[bytes]]) -> Dataset:
        with TemporaryDirectory() as folder, opening() as stream:
            with (path := Path(folder, filename)).open("wb") as file:
                while block := stream.read(BYTES_PER_READ):
                    _check_size(file.tell() + file.write(block))
            return self.plain(name, path)

    def archive(self, name: str, path: Path) -> Dataset:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            tables = [member for member in members if Path(member).suffix.lower() in SUFFIXES]
            _check_size(sum(archive.getinfo(member).file_size for member in tables))
            openings = {
                part: partial(self.packed, part, Path(member).name, partial(archive.open, member))
                for part, member in _part_names(name, tables).items()
            }
            found = open_each(name, openings)
        others = sorted(set(members) - set(tables))
        unread = [Skipped(f"{name}#{m}", "only tables are read from an archive") for m in others]
        return replace(found, left_out=found.left_out + unread)

    def workbook(self, name: str, path: Path) -> Dataset:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        def open_sheet(part: str, sheet: str) -> Dataset:
            if sheet in hidden:
                raise NoItemColumn(f"{part} is a hidden sheet. Unhide it to have it read.")
            rows = [list(map(_as_written, row)) for row in grids[sheet]]
            return open_grid(part, self.home, rows, self.modality, self.columns)

        _check_size(path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()))
        try:
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheets, load = book.sheets_metadata, book.get_sheet_by_name
                grids = {
                    sheet: load(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
                    for sheet in book.sheet_names
                }
        except CalamineError as error:
            raise UnreadableItem(f"{first_line(error)}; save it again, with no password") from None
        hidden = {sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible}
        parts = _part_names(name, [sheet for sheet, rows in grids.items() if rows])
        return open_each(name, {part: partial(open_sheet, part, parts[part]) for part in parts})


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableItem as error:
        raise EverlearnError(f"{name} cannot be read: {error}.") from None
    # A zip file's password, or a method that Python lacks, is a RuntimeError.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.error) as error:
        raise EverlearnError(
            f"{name} cannot be read ({first_line(error)}). Copy or export it again."
        ) from error


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise UnreadableItem(
            f"unpacked, it is over {LARGEST_FILE >> 20:,} MiB; split it, or save it as Parquet"
        )


def _members(archive: zipfile.ZipFile) -> list[str]:
    files = (member.filename for member in archive.infolist() if not member.is_dir())
    return sorted(file for file in files if not any(map(is_litter, Path(file).parts)))


def _part_names(name: str, parts: list[str]) -> dict[str, str]:
    """Sheets or members by what ids call them: FILE#PART, or FILE if there is only one."""
    return {f"{name}#{part}" if parts[1:] else name: part for part in parts}


def _as_written(cell: Any) -> str:
    """A sheet's cell, as a CSV file would have it."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def _json_records(text: str) -> Iterator[dict[str, Any] | UnreadableItem]:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            lines = list(map(json.dumps, json.loads(text)))
    for number, line in enumerate(lines, start=1):
        if line.strip():
            record: Any = None
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
            is_object = isinstance(record, dict)
            yield record if is_object else UnreadableItem(f"line {number} is not an object")
