"""Texts."""

from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from everlearn.errors import UnreadableItem, first_line
from everlearn.progress import log

SUFFIXES = {".txt", ".md"}
NOTES = {"readme", "license", "licence"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
LARGEST_FILE = 2**30
LARGEST_TEXT = 2**24


def is_text(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.stem.lower() not in NOTES


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    if path.stat().st_size > largest:
        raise UnreadableItem(f"it is over {largest >> 20:,} MiB; split it, or save it as Parquet")
    decoded = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None:
        raise UnreadableItem("it is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    if decoded.encoding == "cp1252" and not str(decoded).isascii():
        log.warning(f"{path} is not valid UTF-8, so it is read as Windows-1252.")
    return str(decoded)


def decode_text(item: Any) -> str:
    """A string, a number or a text file, with one kind of line ending and no outer blanks."""
    try:
        item = read_text(item, LARGEST_TEXT) if isinstance(item, Path) else item
    except OSError as error:
        raise UnreadableItem(first_line(error)) from None
    if isinstance(item, bytes):
        item = str(from_bytes(item, cp_isolation=ENCODINGS, threshold=1).best() or "")
    if not isinstance(item, str | int | float | None):
        raise UnreadableItem(f"a {type(item).__name__} is not text")
    text = "" if item is None or item != item else str(item).strip()
    if not text:
        raise UnreadableItem("the text is empty")
    # Half of a surrogate pair, which JSON can hold, would crash the tokenizer.
    return text.replace("\r\n", "\n").encode(errors="replace").decode()
