"""Any text a user has, as a string."""

import re
from pathlib import Path
from typing import Any

from everlearn.errors import UnreadableItem, first_line
from everlearn.progress import log

SUFFIXES = {".txt", ".md"}
NOTES = {"readme", "license", "licence"}
ENCODINGS = ("utf-8", "windows-1252", "utf-16le", "utf-16be")
LARGEST_FILE = 2**30
LARGEST_TEXT = 2**24
CONTROL_CHARACTER = re.compile(r"[\x00-\x06\x0e-\x19]")
CHARACTERS_CHECKED = 2**16


def is_text(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.stem.lower() not in NOTES


def decode_text(item: Any) -> str:
    """A string, a number, bytes or a file, with one kind of line ending and no outer blanks."""
    if isinstance(item, Path):
        try:
            item = read_text(item, LARGEST_TEXT)
        except OSError as error:
            raise UnreadableItem(first_line(error)) from None
    elif isinstance(item, bytes):
        _check_size(len(item), LARGEST_TEXT)
        item = _from_bytes(item, "A text")
    if not isinstance(item, str | int | float | None):
        raise UnreadableItem(f"a {type(item).__name__} is not text")
    text = "" if item is None or item != item else str(item).strip()
    if not text:
        raise UnreadableItem("the text is empty")
    # Half of a surrogate pair, which JSON can hold, would crash the tokenizer.
    return text.replace("\r\n", "\n").encode(errors="replace").decode()


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    """All of a text file, in whichever of the usual encodings it was saved."""
    _check_size(path.stat().st_size, largest)
    return _from_bytes(path.read_bytes(), str(path))


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise UnreadableItem(f"it is over {largest >> 20:,} MiB; split it, or save it as Parquet")


def _from_bytes(content: bytes, name: str) -> str:
    from bs4.dammit import UnicodeDammit

    # It follows a byte order mark, and then takes the first of these that is valid.
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS[:2])
    text = decoded.unicode_markup or ""
    if _is_binary(text):
        raise UnreadableItem("it is not text, but binary data such as a picture or a PDF")
    if text and (
        decoded.original_encoding not in ENCODINGS or decoded.contains_replacement_characters
    ):
        raise UnreadableItem("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if decoded.original_encoding == "windows-1252":
        log.warning(f"{name} is not valid UTF-8, so it is read as Windows-1252.")
    return text


def _is_binary(text: str) -> bool:
    """Text may hold a stray control character. Binary data is full of them, except some PDFs."""
    start = text[:CHARACTERS_CHECKED]
    return start.startswith("%PDF-") or len(CONTROL_CHARACTER.findall(start)) > 1 + len(start) / 100
