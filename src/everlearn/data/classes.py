"""Which level of sub-folders names the classes, and which the training and test splits."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from everlearn.data.columns import as_label

Parts = tuple[str, ...]
"""The folders between DATA and a file."""

SPLIT_WORDS = {"train": "train|training", "test": "test|testing", "val": "val|valid|validation|dev"}
CONTAINERS = {"data", "dataset", "images", "imgs", "img", "audio", "clips", "wavs", "files"}
"""Names of folders that hold items without being their class."""
MOST_LOOSE = 0.1
"""The share of a wrapper's files that may lie beside its classes, as a preview picture does."""


@dataclass(frozen=True)
class Layout:
    labels: list[str | None]
    splits: list[str | None]
    wrapper: Parts = ()
    """The folders that were passed through to reach the classes or the splits."""


@cache
def split_named(name: str) -> str | None:
    """'train', 'test' or 'val', for names such as Training, test_set, seg_train and val2017."""
    for split, words in SPLIT_WORDS.items():
        if re.fullmatch(
            rf"(seg_)?({words})[ _-]?(set|data|split|images|\d{{4}}|\d+-of-\d+.*)?", name.lower()
        ):
            return split
    return None


def find_layout(files: Sequence[Parts]) -> Layout:
    """The class and the split of each file, from the folders that it lies in."""
    depth = _wrapper_depth(files)
    wrapper = max(files, key=len, default=())[:depth]
    inside = [parts[depth:] for parts in files]
    if not _are_splits(inside):
        return Layout(_classes(inside), [None] * len(files), wrapper)
    members: dict[Parts, list[int]] = {}
    for row, parts in enumerate(inside):
        members.setdefault(parts[:1], []).append(row)
    labels: dict[int, str | None] = {}
    for rows in members.values():
        labels |= zip(rows, _classes([inside[row][1:] for row in rows], True), strict=True)
    splits = [split_named(parts[0]) or parts[0] if parts else None for parts in inside]
    return Layout([labels[row] for row in range(len(files))], splits, wrapper)


def _level(files: Sequence[Parts], depth: int = 0) -> set[str]:
    return {parts[depth] for parts in files if len(parts) > depth}


def _wrapper_depth(files: Sequence[Parts]) -> int:
    """How many lone folders lead to several. A lone folder that leads to none is a class."""
    depth = 0
    while len(_level(files, depth)) == 1:
        if _are_splits([parts[depth:] for parts in files]):
            return depth
        depth += 1
    loose = sum(len(parts) <= depth for parts in files)
    return depth if _level(files, depth) and loose <= max(1, MOST_LOOSE * len(files)) else 0


def _are_splits(files: Sequence[Parts]) -> bool:
    """'train' beside 'bus', each with files straight in it, is a class."""
    splits = [split_named(name) for name in _level(files)]
    has_classes = any(len(parts) > 1 and split_named(parts[0]) for parts in files)
    if all(splits):
        return has_classes or len(splits) > 1
    return has_classes and len(set(filter(None, splits))) > 1


def _classes(files: Sequence[Parts], in_split: bool = False) -> list[str | None]:
    while len(names := _level(files)) == 1:
        name = names.pop()
        if name.lower() not in CONTAINERS and not (in_split and split_named(name)):
            break
        files = [parts[1:] for parts in files]
    # macOS spells an accented folder name otherwise than a table does.
    labels = {name: as_label(unicodedata.normalize("NFC", name)) for name in _level(files)}
    return [labels[parts[0]] if parts else None for parts in files]
