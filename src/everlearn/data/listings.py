"""From the files that a folder or glob holds to a dataset. Each is read, or listed as left out."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from everlearn.data.audio import is_audio
from everlearn.data.classes import Layout, find_layout, split_named
from everlearn.data.columns import Columns, NoItemColumn
from everlearn.data.dataset import Dataset, ModalityName, Skipped, concatenate, only_left_out
from everlearn.data.folders import open_files, walk
from everlearn.data.images import is_image
from everlearn.data.parquet import is_parquet
from everlearn.data.table_files import is_table, open_each, open_table
from everlearn.data.texts import is_text
from everlearn.errors import EverlearnError

IS_ITEM = {"image": is_image, "text": is_text, "audio": is_audio}
SIDECARS = ("metadata", "labels")
"""What a table is called that describes the files around it."""
STRAY_FILES = 10
SPLIT = "split"


def open_folder(folder: Path, modality: ModalityName, columns: Columns) -> Dataset:
    files, tables, others = sort_files(list(walk(folder)), modality)
    sidecars = _open_sidecars(tables, files, modality, columns)
    tables = [table for table in tables if table not in sidecars]
    # Among images or clips, a CSV file is more likely notes than data.
    rivals = [table for table in tables if modality == "text" or is_parquet(table)]
    if rivals and not sidecars and 0 < len(files) <= len(rivals) + STRAY_FILES:
        raise EverlearnError(
            f"{folder} holds both tables ({rivals[0].name}) and single items ({files[0]}). "
            "Name the files that you mean, with a quoted glob if there are several."
        )
    if files:
        found, unread = _open_items(folder, files, list(sidecars.values())), tables
    else:
        found = _open_tables(folder, rivals, modality, columns)
        unread = [table for table in tables if table not in rivals]
    return concatenate([found, leave_out(sorted(unread + others), modality)], str(folder))


def sort_files(
    paths: Sequence[Path], modality: ModalityName
) -> tuple[list[Path], list[Path], list[Path]]:
    """The items, the tables and the rest."""
    items: list[Path] = []
    tables: list[Path] = []
    others: list[Path] = []
    for path in paths:
        (items if IS_ITEM[modality](path) else tables if is_table(path) else others).append(path)
    return items, tables, others


def leave_out(paths: Sequence[Path], modality: ModalityName) -> Dataset:
    def reason(path: Path) -> str:
        if path.is_dir():
            return "there is no permission to open the folder"
        if not path.exists():
            return "it is a link to nothing"
        if is_table(path):
            return "it is a table among other data; give it as DATA to read its rows"
        if path.suffix.lower() == ".zip":
            return "an archive cannot be read unless it is whole and holds tables; unpack it"
        if modality == "text" and is_text(path.with_stem("item")):
            return "it describes the folder"
        kind = f"a {path.suffix.lower()} file" if path.suffix else "a file with no suffix"
        return f"{kind} is not read as {'an image' if modality == 'image' else modality}"

    return only_left_out([Skipped(str(path), reason(path)) for path in paths])


def _open_items(folder: Path, files: list[Path], sidecars: list[Dataset]) -> Dataset:
    """Files, labelled by the tables that describe them or else by their sub-folders."""
    depth = len(folder.parts)
    layout = find_layout([path.parts[depth:-1] for path in files])
    place = {path: row for row, path in enumerate(files)}
    described = concatenate(sidecars, str(folder))
    rows = [place.get(item) for item in described.undecoded()]
    rest = sorted(set(range(len(files))).difference(rows))
    plain = open_files(str(folder), [str(files[row]) for row in rest], [None] * len(rest))
    found, rows = concatenate([described, plain], str(folder)), [*rows, *rest]
    notes = _describe(folder, layout)
    if sidecars and rest:
        notes += [f"{len(rest):,} file(s) are not in {sidecars[0].name}, such as {plain.ids[0]}."]
    if not any(described.labels):
        found = replace(found, labels=[None if n is None else layout.labels[n] for n in rows])
    found = _with_splits(found, [None if row is None else layout.splits[row] for row in rows])
    return replace(found, notes=[*found.notes, *notes])


def _open_sidecars(
    tables: list[Path], files: list[Path], modality: ModalityName, columns: Columns
) -> dict[Path, Dataset]:
    sidecars: dict[Path, Dataset] = {}
    named = [table for table in tables if table.name.lower().partition(".")[0] in SIDECARS]
    below: dict[Path, list[Path]] = {table.parent: [] for table in named}
    for file in files if named else ():
        for folder in below.keys() & file.parents:
            below[folder].append(file)
    for table in (table for table in named if below[table.parent]):
        try:
            rows = open_table(table, "image" if modality == "text" else modality, columns)
        except NoItemColumn:
            continue
        if found := _matched(rows, below[table.parent]):
            sidecars[table] = found
    return sidecars


def _matched(rows: Dataset, files: list[Path]) -> Dataset | None:
    """A table's rows, if they name some of `files`: by path, or by a name that only one has."""
    names = [(name, file) for file in files for name in {file.name, file.stem}]
    counts = Counter(name for name, _ in names)
    by_name = {name: file for name, file in names if counts[name] == 1}
    by_path = {os.path.normpath(file): file for file in files}
    home = Path(os.path.normpath(rows.name)).parent
    items, ids = list(rows.undecoded()), list(rows.ids)
    for row, item in enumerate(items):
        if isinstance(item, str):
            bare = by_name.get(Path(item).name) if Path(item).parent == home else None
            items[row] = by_path.get(item) or bare or Path(item)
            ids[row] = ids[row] if rows.own_ids[row] else str(items[row])
    if set(files).isdisjoint(item for item in items if isinstance(item, Path)):
        return None
    return replace(rows, ids=ids, fetch=lambda wanted: (items[row] for row in wanted))


def _open_tables(
    folder: Path, tables: list[Path], modality: ModalityName, columns: Columns
) -> Dataset:
    def open_part(table: Path) -> Dataset:
        names = [*table.relative_to(folder).parts[:-1], table.name.partition(".")[0]]
        part = open_table(table, modality, columns)
        return _with_splits(part, [next(filter(None, map(split_named, names)), None)] * len(part))

    return open_each(str(folder), {str(table): partial(open_part, table) for table in tables})


def _with_splits(dataset: Dataset, splits: Sequence[str | None]) -> Dataset:
    """The dataset with a `split` column, unless it has one of the user's."""

    def read_metadata() -> pa.Table:
        table, column = dataset.metadata, pa.array(splits, pa.string())
        if table is None:
            return pa.table({SPLIT: column})
        return table if SPLIT in table.column_names else table.append_column(SPLIT, column)

    return replace(dataset, read_metadata=read_metadata) if any(splits) else dataset


def _describe(folder: Path, layout: Layout) -> list[str]:
    inner = folder.joinpath(*layout.wrapper)
    if splits := sorted(set(filter(None, layout.splits))):
        return [f"The sub-folders of {inner} are splits, not classes: {', '.join(splits)}."]
    return [f"The classes are the sub-folders of {inner}."] if layout.wrapper else []
