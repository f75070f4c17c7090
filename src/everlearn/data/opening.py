"""From whatever a user calls DATA to a dataset."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from PIL.Image import Image

from everlearn.data.classes import split_named
from everlearn.data.columns import Columns, find_column
from everlearn.data.dataset import Dataset, ModalityName, concatenate
from everlearn.data.folders import LITTER, is_embedding_file, is_litter, open_files, output_format
from everlearn.data.layouts import cifar_file, open_cifar, open_list
from everlearn.data.listings import SPLIT, leave_out, open_folder, sort_files
from everlearn.data.memory import open_in_memory
from everlearn.data.parquet import is_parquet
from everlearn.data.public import PUBLIC_SETS, Split
from everlearn.data.table_files import is_table, open_each, open_table
from everlearn.data.texts import is_text
from everlearn.errors import EverlearnError
from everlearn.progress import log
from everlearn.storage import absolute, as_path


class Indexed(Protocol):
    """Anything that gives its items by number, as a torch data set does."""

    def __getitem__(self, row: Any, /) -> Any: ...


Data = str | os.PathLike[str] | Dataset | Image | Indexed | Iterable[Any]
"""A path, a glob, a public set's name, a list, an array, a frame, a data set or (items, labels)."""


def open_data(
    data: Data,
    modality: ModalityName = "image",
    columns: Columns = Columns(),
    split: Split = "train",
) -> Dataset:
    """Every item of `data`. `split` chooses only among the parts of a public set."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        found = _open_named(os.fspath(data), modality, columns, split)
    elif not (found := open_in_memory(data, modality, columns)):
        raise EverlearnError("The data passed in is empty.")
    for note in dict.fromkeys(found.notes):
        log.info(note)
    return found


def open_queries(
    data: Data, modality: ModalityName, columns: Columns = Columns(), split: Split = "test"
) -> Dataset:
    """Items to ask about. For a text model, a string that is not meant as a path is one text."""
    is_one_text = modality == "text" and isinstance(data, str) and not _is_meant_as_path(data)
    return open_data([data] if is_one_text else data, modality, columns, split)


def open_split(data: Data, modality: ModalityName, columns: Columns, split: Split) -> Dataset:
    """The training or the test side of a score. Data that holds several splits gives only that.

    The validation split stands in for a test split that is missing or has no labels.
    """
    found = open_data(data, modality, columns, split)
    table = found.metadata
    if table is None or not (column := find_column(table.column_names, [SPLIT])):
        return found
    splits = [split_named(str(name)) for name in table[column].to_pylist()]
    for wanted in ("train",) if split == "train" else ("test", "val"):
        part = found.select(row for row, name in enumerate(splits) if name == wanted)
        if any(part.labels) and len(part) < len(found):
            log.info(f"{found.name}: using its {wanted} split, {len(part):,} of {len(found):,}.")
            return part
    return found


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
    """The paths that a name or glob stands for. As much of it as exists is taken literally."""
    if os.path.exists(path := as_path(pattern)):
        return [path]
    home = next(filter(os.path.exists, path.parents), Path())
    rest = str(path.relative_to(home)) + os.sep * pattern.endswith(("/", os.sep))
    found = sorted(home / name for name in glob.glob(rest, root_dir=home, recursive=True))
    if "**" in pattern:  # the files are matched themselves; their folders would repeat them
        found = [path for path in found if path.is_file()] or found

    @cache
    def is_ignored(folder: Path) -> bool:
        if folder in (home, folder.parent):
            return False
        is_own = folder.name.lower() in LITTER or bool(output_format(folder))
        return is_own or is_ignored(folder.parent)

    if found := [
        path
        for path in found
        if not (is_litter(path.name) or is_embedding_file(path))
        and not is_ignored(path if path.is_dir() else path.parent)
    ]:
        return found
    raise EverlearnError(
        f"Nothing found at '{pattern}'. Give a folder, a file, a quoted glob, a list (in Python), "
        f"or one of: {', '.join(PUBLIC_SETS)}."
    )


def _open_named(name: str, modality: ModalityName, columns: Columns, split: Split) -> Dataset:
    if name in PUBLIC_SETS and modality == "image" and not Path(name).exists():
        return replace(PUBLIC_SETS[name](split), name=name, location=name, notes=())
    paths = matches(name)
    if paths == [as_path(name)]:
        _refuse_output(paths[0])
    if paths == [as_path(name)] and _is_text_table(paths[0], modality):
        found = open_table(paths[0], modality, columns)
    else:
        found = _open_paths(name, paths, modality, columns, split)
    if not found:
        example = "".join(f" {file.path}: {file.reason}." for file in found.left_out[:1])
        raise EverlearnError(f"{name} holds no {modality} data.{example} Check the path and model.")
    return replace(found, name=name, location=locate(name))


def _open_paths(
    name: str, paths: list[Path], modality: ModalityName, columns: Columns, split: Split
) -> Dataset:
    parts, loose = [], []
    for path in paths:
        if modality == "image" and (file := cifar_file(path, split)):
            parts.append(open_cifar(file))
        elif _is_list(path, modality):
            parts.append(open_list(path))
        elif path.is_dir():
            parts.append(open_folder(path, modality, columns))
        else:
            loose.append(path)
    files, tables, others = sort_files(loose, modality)
    parts.append(open_files(name, list(map(str, files)), [None] * len(files)))
    if modality != "text" and any(parts):  # a table of these files' paths would double them
        others += [table for table in tables if not is_parquet(table)]
        tables = list(filter(is_parquet, tables))
    openings = {str(table): partial(open_table, table, modality, columns) for table in tables}
    return concatenate([open_each(name, openings, parts), leave_out(others, modality)], name)


def _refuse_output(path: Path) -> None:
    kind = output_format(path) or (is_embedding_file(path) and "everlearn embedding file")
    if kind:
        raise EverlearnError(f"{path} is an {kind}, not data. Check the order of the arguments.")


def _is_list(path: Path, modality: ModalityName) -> bool:
    """Whether it is one of DomainNet's lists of paths."""
    return modality == "image" and path.name.endswith(("_train.txt", "_test.txt"))


def _is_text_table(path: Path, modality: ModalityName) -> bool:
    """Whether a .txt file that is named alone is a table, as Excel's "Unicode text" is."""
    return is_text(path) and path.is_file() and not _is_list(path, modality)


def _is_meant_as_path(text: str) -> bool:
    """Whether a string is a path or looks like a mistyped one, as opposed to a sentence."""
    if not text or os.path.exists(os.path.expanduser(text)):
        return True
    if "\n" in text or "://" in text:
        return False
    if is_table(path := Path(text)) or is_text(path):
        return True
    if len(text.split()) == 1:
        return bool(re.search(r"[/\\*]|\.[A-Za-z]\w+$", text))
    first, slash, _ = text.partition("/")
    return bool(re.match(r"(~|\.\.?)?/\w|[A-Za-z]:\\", text) or (slash and os.path.isdir(first)))
