"""Folders of files. The first level of sub-folders names the labels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from everlearn.data.dataset import Dataset

LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file below `folder`, in an order that depends on names alone. Links are followed."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if {"index.json", "states"} <= {entry.name for entry in entries}:  # an index, inside its data
        return
    for entry in entries:
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from walk(Path(entry.path), above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry.path)


def open_files(name: str, paths: Sequence[str], labels: Sequence[str | None]) -> Dataset:
    return Dataset(name, paths, labels, lambda rows: (Path(paths[row]) for row in rows))


def open_folder(folder: Path, files: Iterable[Path]) -> Dataset:
    depth = len(folder.parts)
    paths, labels = [], []
    for path in files:
        paths.append(str(path))
        labels.append(path.parts[depth] if len(path.parts) > depth + 1 else None)
    return open_files(str(folder), paths, labels)
