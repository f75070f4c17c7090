"""From whatever a user calls DATA to a dataset."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from PIL.Image import Image

from everlearn.data.audio import is_audio
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Modality, concatenate
from everlearn.data.folders import is_litter, open_files, open_folder, walk
from everlearn.data.images import is_image
from everlearn.data.layouts import cifar_file, open_cifar, open_list
from everlearn.data.memory import open_in_memory
from everlearn.data.parquet import is_parquet, open_parquet
from everlearn.data.public import PUBLIC_SETS, Split
from everlearn.data.tables import is_table, open_table
from everlearn.data.texts import is_text
from everlearn.errors import EverlearnError
from everlearn.progress import log
from everlearn.storage import absolute, as_path

STRAY_FILES = 10
IS_ITEM = {"image": is_image, "text": is_text, "audio": is_audio}


class Indexed(Protocol):
    """Anything that gives its items by number, as a torch data set does."""

    def __getitem__(self, row: Any, /) -> Any: ...


Data = str | os.PathLike[str] | Dataset | Image | Indexed | Iterable[Any]
"""A path, a glob, a public set's name, a list, an array, a data set, or (items, labels)."""


def open_data(
    data: Data,
    modality: Modality = "image",
    columns: Columns = Columns(),
    split: Split = "train",
) -> Dataset:
    """`split` matters only for a public set."""
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | os.PathLike):
        if not len(found := open_in_memory(data, modality, columns)):
            raise EverlearnError("The data passed in is empty.")
        return found
    name = os.fspath(data)
    if name in PUBLIC_SETS and modality == "image" and not Path(name).exists():
        return replace(PUBLIC_SETS[name](split), name=name, location=name)
    paths = matches(name)
    if paths == [as_path(name)] and is_text(paths[0]) and not _is_list(paths[0], modality):
        parts = [open_table(paths[0], modality, columns)]  # as Excel saves "Unicode text"
    else:
        parts = [part for path in paths for part in _open_path(path, modality, columns, split)]
    found = concatenate(parts, name)
    if not len(found):
        raise EverlearnError(f"{name} holds no {modality} data. Check the path and the model.")
    return replace(found, location=locate(name))


def locate(data: str | os.PathLike[str]) -> str:
    """The same data, as named from any folder."""
    is_public = data in PUBLIC_SETS and not os.path.exists(data)
    return str(data) if is_public else absolute(as_path(data))


def warn_of_overlap(train: Dataset, test: Dataset) -> None:
    # Only paths tell: row numbers and a table's own ids may well repeat in other data.
    shared = set(train.ids) & set(test.ids)
    if shared and os.path.isfile(min(shared).partition("#")[0]):
        log.warning(
            f"{len(shared):,} test items are also training items, so the score is inflated."
        )


def matches(pattern: str) -> list[Path]:
    """As much of it as exists is taken literally, brackets and all. The rest is a glob."""
    if os.path.exists(path := as_path(pattern)):
        return [path]
    home = next(filter(os.path.exists, path.parents), Path())
    rest = str(path.relative_to(home)) + os.sep * pattern.endswith(("/", os.sep))
    found = sorted(home / name for name in glob.glob(rest, root_dir=home, recursive=True))
    if "**" in pattern:  # the files are matched themselves; their folders would repeat them
        found = [path for path in found if path.is_file()] or found
    if found := [path for path in found if not is_litter(path.name)]:
        return found
    raise EverlearnError(
        f"Nothing found at '{pattern}'. Give a folder, a file, a quoted glob, a list (in Python), "
        f"or one of: {', '.join(PUBLIC_SETS)}."
    )


def _is_list(path: Path, modality: Modality) -> bool:
    """One of DomainNet's."""
    return modality == "image" and path.name.endswith(("_train.txt", "_test.txt"))


def _open_path(path: Path, modality: Modality, columns: Columns, split: Split) -> list[Dataset]:
    is_item = IS_ITEM[modality]
    if modality == "image" and (file := cifar_file(path, split)):
        return [open_cifar(file)]
    if _is_list(path, modality):
        return [open_list(path)]
    if path.is_dir():
        listed = list(walk(path))
        files = open_folder(path, filter(is_item, listed))
        # For images and audio, a CSV file in a folder is more likely notes than data.
        tables = [f for f in listed if is_parquet(f) or (modality == "text" and is_table(f))]
        if tables and 0 < len(files) <= len(tables) + STRAY_FILES:
            raise EverlearnError(
                f"{path} holds both tables ({tables[0].name}) and single items ({files.ids[0]}). "
                "Name the files that you mean, with a quoted glob if there are several."
            )
        if len(files):
            return [files]
        return [part for table in tables for part in _open_path(table, modality, columns, split)]
    if is_parquet(path):
        return [open_parquet(path, modality, columns)]
    if is_table(path):
        return [open_table(path, modality, columns)]
    return [open_files(str(path), [str(path)], [None])] if is_item(path) else []
