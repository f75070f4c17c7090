"""Data passed from Python: lists, arrays, torch data sets, or an (items, labels) pair."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from everlearn.data.audio import MOST_CHANNELS
from everlearn.data.columns import Columns, as_label
from everlearn.data.dataset import Dataset, Modality
from everlearn.errors import EverlearnError, UnreadableItem, first_line

NAME = "the data passed in"


def open_in_memory(data: Any, modality: Modality, choice: Columns) -> Dataset:
    if _is_pair(data):
        items, labels = open_in_memory(data[0], modality, choice), list(map(_label, data[1]))
        if len(labels) != len(items):
            raise EverlearnError(f"{len(items)} items came with {len(labels)} labels.")
        return Dataset(NAME, items.ids, labels, items.fetch)
    if _is_single(data, modality):
        data = [data]
    elif not isinstance(data, Sequence | np.ndarray | torch.Tensor) and not _is_indexed(data):
        if isinstance(data, Mapping) or not isinstance(data, Iterable):
            raise EverlearnError(
                f"A {type(data).__name__} is not data. Pass a path, a list, an array or a data set."
            )
        data = list(data)

    def entry(row: int) -> tuple[Any, Any]:
        value = data[row]
        if isinstance(value, Mapping) and "sampling_rate" not in value:
            columns = choice.settle(NAME, list(value), list(value), modality)
            return value[columns.item], value.get(columns.label)
        # In a list of clips, a pair is (samples, rate).
        if isinstance(value, tuple) and (modality != "audio" or _is_indexed(data)):
            return value[0], value[1] if len(value) > 1 else None
        return value, None

    def fetch(rows: Sequence[int]) -> Iterator[Any]:
        for row in rows:
            try:
                yield _on_host(entry(row)[0])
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


def _is_indexed(data: Any) -> bool:
    return isinstance(data, TorchDataset) and not isinstance(data, IterableDataset)


def _is_pair(data: Any) -> bool:
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    return np.ndim(data[1]) == 1


def _is_single(data: Any, modality: Modality) -> bool:
    if isinstance(data, np.ndarray | torch.Tensor) and data.dtype != np.object_:
        if modality == "image":
            return data.ndim == 2 or (data.ndim == 3 and 3 in (data.shape[0], data.shape[2]))
        is_clip = data.ndim == 1 or (data.ndim == 2 and data.shape[1] <= MOST_CHANNELS)
        return modality == "audio" and is_clip and not isinstance(data[0], str)
    if modality == "audio" and isinstance(data, tuple):
        return len(data) == 2 and isinstance(data[1], Integral)
    return isinstance(data, Image.Image | bytes)


def _label(value: Any) -> str | None:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.item() if math.prod(value.shape) == 1 else None
    return as_label(value)


def _on_host(item: Any) -> Any:
    if isinstance(item, Mapping) and "sampling_rate" in item:  # Hugging Face's form of a clip
        return _on_host(item["array"]), item["sampling_rate"]
    if isinstance(item, torch.Tensor):
        return (item.float() if item.is_floating_point() else item).numpy(force=True)
    return item
