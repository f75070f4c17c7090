"""From whatever a user calls DATA to a collection."""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from everlearn.data.audio import is_audio
from everlearn.data.collection import Collection, Modality, concatenate
from everlearn.data.columns import ColumnChoice
from everlearn.data.folders import is_litter, open_files, open_folder, walk
from everlearn.data.images import is_image
from everlearn.data.memory import open_in_memory
from everlearn.data.parquet import is_parquet, open_parquet
from everlearn.data.public import PUBLIC_SETS, Split
from everlearn.data.tables import is_table, open_table
from everlearn.data.texts import is_text
from everlearn.errors import EverlearnError

IS_ITEM = {"image": is_image, "text": is_text, "audio": is_audio}

Data = Any
"""A path, a glob, a public set's name, a list, an array, a data set, or (items, labels)."""


def open_data(
    data: Data,
    modality: Modality = "image",
    *,
    split: Split = "train",
    text_column: str | None = None,
    label_column: str | None = None,
) -> Collection:
    """`split` matters only for a public set."""
    choice = ColumnChoice(text_column, label_column)
    if isinstance(data, Collection):
        return data
    if not isinstance(data, str | os.PathLike):
        return open_in_memory(data, modality, choice)
    name = os.fspath(data)
    if name in PUBLIC_SETS and modality == "image" and not Path(name).exists():
        return replace(PUBLIC_SETS[name](split), name=name, location=name)
    parts = [part for path in matches(name) for part in _open_path(path, modality, choice)]
    found = concatenate(parts, name)
    if not len(found):
        raise EverlearnError(f"{name} holds no {modality} data. Check the path and the model.")
    return found.found_at(name)


def matches(pattern: str) -> list[Path]:
    """The path itself if it exists, so brackets in a name stay literal; else the glob's matches."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111 - Path would turn '' into '.'
    if os.path.exists(expanded):  # noqa: PTH110 - Path raises on an over-long name
        return [Path(expanded)]
    found = sorted(map(Path, glob.glob(expanded, recursive=True)))  # noqa: PTH207
    if "**" in pattern:  # the files are matched themselves; their folders would repeat them
        found = [path for path in found if path.is_file()] or found
    if found := [path for path in found if not is_litter(path.name)]:
        return found
    raise EverlearnError(
        f"Nothing found at '{pattern}'. Give a folder, a file, a quoted glob, a list (in Python), "
        f"or one of: {', '.join(PUBLIC_SETS)}."
    )


def _open_path(path: Path, modality: Modality, choice: ColumnChoice) -> list[Collection]:
    is_item = IS_ITEM[modality]
    if path.is_dir():
        if len(files := open_folder(path, is_item)):
            return [files]
        # For images and audio, a stray table in a folder is more likely notes than data.
        tables = [f for f in walk(path) if is_parquet(f) or (modality == "text" and is_table(f))]
        return [part for table in tables for part in _open_path(table, modality, choice)]
    if is_parquet(path):
        return [open_parquet(path, modality, choice)]
    if is_table(path) or (modality == "text" and is_item(path)):
        return [open_table(path, modality, choice)]
    return [open_files(str(path), [str(path)], [None])] if is_item(path) else []
