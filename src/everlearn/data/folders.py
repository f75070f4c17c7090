"""Finding the user's files, past what a system or everlearn itself left among them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from everlearn.data.dataset import Dataset
from everlearn.data.vectors import maker_of
from everlearn.errors import EverlearnError

LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})
MARKERS = frozenset(
    f"{name}.json"
    for name in ("run", "sweep", "index", "encoder", "boosted", "everlearn", "segmentation")
)
"""Every folder that we write has one of these, which begins with the name of its format."""


def is_litter(name: str) -> bool:
    """Hidden files, which our drafts are too, Office's locks, and what file managers leave."""
    return name.startswith((".", "~$")) or name.lower() in LITTER


def output_format(folder: Path) -> str | None:
    """The name of a folder's format, such as 'everlearn run', if everlearn wrote it."""
    for marker in MARKERS:
        with suppress(OSError), (folder / marker).open("rb") as file:
            if found := re.search(rb'"format": ?"(everlearn [\w ]+)"', file.read(256)):
                return found[1].decode()
    return None


def is_embedding_file(path: Path) -> bool:
    """Whether `embed` wrote it."""
    if path.name.endswith(".ids.json"):
        return path.with_name(path.name.removesuffix(".ids.json") + ".npy").exists()
    if path.suffix == ".npy":
        return path.with_suffix(".ids.json").exists()
    with suppress(EverlearnError):  # a damaged file is reported by whatever reads it
        return maker_of(path) is not None
    return False


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below `folder`, in an order that depends on names alone. Links are followed.

    A folder that cannot be listed is given as if it were a file, so that it is not lost.
    """
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except PermissionError:
        yield folder
        return
    if any(entry.name in MARKERS for entry in entries) and output_format(folder):
        return
    for entry in entries:
        if is_litter(entry.name):
            continue
        path = Path(entry.path)
        if entry.is_dir():
            yield from walk(path, above | {real})
        elif (entry.is_file() or entry.is_symlink()) and not is_embedding_file(path):
            yield path


def open_files(name: str, paths: Sequence[str], labels: Sequence[str | None]) -> Dataset:
    return Dataset(name, paths, labels, lambda rows: (Path(paths[row]) for row in rows))
