"""A short mark that changes whenever an item does."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from everlearn.data.dataset import ModalityName
from everlearn.storage import absolute

STAMP_BYTES, HALF = 16, 8
UNKNOWN = bytes(STAMP_BYTES)


def file_of(item: Any, modality: ModalityName) -> Path | None:
    is_path = isinstance(item, os.PathLike) or (isinstance(item, str) and modality != "text")
    return Path(absolute(item)) if is_path else None


def stamp(item: Any, modality: ModalityName) -> bytes:
    """A digest of the content. A file's starts with one of its size and times."""
    try:
        if not (file := file_of(item, modality)):
            return hashlib.sha256(_content(item)).digest()[:STAMP_BYTES]
        facts = _facts(file)
        with file.open("rb") as stream:
            return facts + hashlib.file_digest(stream, "sha256").digest()[:HALF]
    except (OSError, ValueError):  # decoding will say what is wrong
        return UNKNOWN


def quick_stamp(item: Any) -> bytes:
    """Stamp an image without reading its file, so one that was only touched counts as changed."""
    try:
        return _facts(file) * 2 if (file := file_of(item, "image")) else stamp(item, "image")
    except OSError:
        return UNKNOWN


def _facts(file: Path) -> bytes:
    found = file.stat()
    facts = (str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return hashlib.sha256(repr(facts).encode()).digest()[:HALF]


def _content(item: Any) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, tuple):
        return b"".join(_content(part) for part in item)
    if isinstance(item, Image.Image | np.ndarray | list):
        values = np.asarray(item)
        return repr(values.shape).encode() + values.tobytes()
    return str(item).encode(errors="backslashreplace")
