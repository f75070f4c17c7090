"""Data passed from Python: lists, arrays, frames, torch data sets, or an (items, labels) pair."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image

from everlearn.data.audio import MOST_CHANNELS
from everlearn.data.columns import Columns, as_label
from everlearn.data.dataset import Dataset, ModalityName
from everlearn.data.frames import as_table, is_instance, values_of
from everlearn.data.tables import ListTable, as_item, is_media_record
from everlearn.errors import EverlearnError, UnreadableItem, first_line

NAME = "the data passed in"


def open_in_memory(data: Any, modality: ModalityName, columns: Columns) -> Dataset:
    if _is_pair(data):
        items = open_in_memory(data[0], modality, columns)
        labels = list(map(_label, values_of(data[1])))
        if len(labels) != len(items):
            raise EverlearnError(f"{len(items)} items came with {len(labels)} labels.")
        return replace(items, labels=labels, notes=())
    if not (table := as_table(NAME, data)):
        data = _as_sequence(data, modality)
        if _is_indexed(data) or not len(data) or not all(map(_is_row, data)):
            return _open_sequence(data, modality, columns)
        rows = [{name: _as_cell(cell) for name, cell in row.items()} for row in data]
        table = ListTable.of_records(NAME, None, rows)
    found = table.open(modality, columns)
    return replace(found, fetch=lambda rows: map(_on_host, found.fetch(rows)))


def _as_sequence(data: Any, modality: ModalityName) -> Any:
    if _is_single(data, modality):
        return [data]
    if isinstance(data, Sequence) or _is_array(data) or _is_indexed(data):
        return data
    if not isinstance(data, Iterable):
        raise EverlearnError(
            f"A {type(data).__name__} is not data. Pass a path, a list, an array, a data frame "
            "or a data set."
        )
    return values_of(data)


def _open_sequence(data: Any, modality: ModalityName, columns: Columns) -> Dataset:
    def entry(row: int) -> tuple[Any, Any]:
        value = data[row]
        if _is_row(value):
            roles = columns.settle(NAME, list(value), list(value), modality)
            return value[roles.item], value.get(roles.label)
        # In a list of clips, a pair is (samples, rate).
        if isinstance(value, tuple) and (modality != "audio" or _is_indexed(data)):
            return value[0], value[1] if len(value) > 1 else None
        return value, None

    def fetch(rows: Sequence[int]) -> Iterator[Any]:
        for row in rows:
            try:
                item = entry(row)[0]
                yield as_item(item, modality, None) if is_media_record(item) else _on_host(item)
            except OSError as error:  # a data set that reads files
                yield UnreadableItem(first_line(error))

    ids = [str(row) for row in range(len(data))]
    if _is_indexed(data) and len(targets := getattr(data, "targets", ())) == len(data):
        return Dataset(NAME, ids, list(map(_label, targets)), fetch)  # no need to load each
    labels = []
    for row in range(len(data)):
        item, label = entry(row)
        if modality != "text" and isinstance(item, str | os.PathLike):
            ids[row] = os.fspath(item)
        labels.append(_label(label))
    return Dataset(NAME, ids, labels, fetch)


def _is_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) or is_instance(data, "torch", "Tensor")


def _is_indexed(data: Any) -> bool:
    is_stream = is_instance(data, "torch.utils.data", "IterableDataset")
    return is_instance(data, "torch.utils.data", "Dataset") and not is_stream


def _is_row(value: Any) -> bool:
    return isinstance(value, Mapping) and not is_media_record(value)


def _is_pair(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2 and np.ndim(data[1]) == 1


def _is_single(data: Any, modality: ModalityName) -> bool:
    if _is_array(data) and data.dtype != np.object_:
        if modality == "image":
            return data.ndim == 2 or (data.ndim == 3 and 3 in (data.shape[0], data.shape[2]))
        is_clip = data.ndim == 1 or (data.ndim == 2 and data.shape[1] <= MOST_CHANNELS)
        return modality == "audio" and is_clip and not isinstance(data[0], str)
    if modality == "audio" and isinstance(data, tuple):
        return len(data) == 2 and isinstance(data[1], Integral)
    return isinstance(data, Image.Image | bytes) or is_media_record(data)


def _as_cell(value: Any) -> Any:
    """A tensor of one number, as labels often are, becomes that number."""
    is_number = (_is_array(value) or isinstance(value, np.generic)) and math.prod(value.shape) == 1
    return value.item() if is_number else value


def _label(value: Any) -> str | None:
    return None if _is_array(value := _as_cell(value)) else as_label(value)


def _on_host(item: Any) -> Any:
    if is_instance(item, "torch", "Tensor"):
        return (item.float() if item.is_floating_point() else item).numpy(force=True)
    return item
