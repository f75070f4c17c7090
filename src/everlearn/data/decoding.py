"""Decode images once, in parallel, into the files that a Source reads."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image

from everlearn import storage
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.images import decode_image
from everlearn.data.source import INDEX, PixelFile
from everlearn.data.stamps import STAMP_BYTES, UNKNOWN, quick_stamp, stamp
from everlearn.errors import EverlearnError
from everlearn.progress import progress

SIZE_SAMPLE = 64
CACHE_VERSION = 1

Rendered = tuple[bytes, float, list[bytes]]
"""An image's stamp, its width over height, and the pixels of each rendering."""


class Rendering(Protocol):
    """One way to make an image square. Its repr must say all that decides the result."""

    @property
    def size(self) -> int: ...

    @property
    def value_range(self) -> tuple[float, float] | None: ...

    def fit(self, image: Image.Image) -> Image.Image: ...


def typical_side(dataset: Dataset) -> int:
    """The median longer side of a sample of the images."""
    sample = dataset.sample(SIZE_SAMPLE)
    sides = [side for _, side in Reader(sample, lambda item: max(decode_image(item, 1024).size))]
    return int(np.median(sides))


def decode_to_disk(
    dataset: Dataset,
    folder: Path,
    renderings: Mapping[str, Rendering],
    least_side: int,
    cache: Path | None = None,
) -> tuple[list[int], list[Skipped]]:
    """Write each rendering of each readable image. Returns the rows kept, and what was not.

    With a `cache`, files that have not changed since they were last decoded are copied from it.
    """
    recipe = repr((CACHE_VERSION, dataset.location, renderings, least_side))
    entry = cache / stamp(recipe, "text").hex() if cache and dataset.location else None
    if entry is None:
        return _decode(dataset, folder, renderings, least_side, None)
    entry.mkdir(parents=True, exist_ok=True)
    with storage.locked(entry, wait=True):
        earlier = _Earlier.open(entry / "images", list(renderings))
        outcome = _decode(dataset, folder, renderings, least_side, earlier)
        with storage.atomic(entry / "images") as draft:
            storage.link_tree(folder, draft)
    return outcome


def _decode(
    dataset: Dataset,
    folder: Path,
    renderings: Mapping[str, Rendering],
    least_side: int,
    earlier: "_Earlier | None",
) -> tuple[list[int], list[Skipped]]:
    def render(item: Any) -> Rendered:
        mark = quick_stamp(item) if earlier else UNKNOWN
        if earlier and mark in earlier.rows:
            return earlier.rendered(mark)
        image = decode_image(item, least_side, next(iter(renderings.values())).value_range)
        pictures = [rendering.fit(image).tobytes() for rendering in renderings.values()]
        return mark, image.width / image.height, pictures

    folder.mkdir(parents=True)
    reader = Reader(dataset, render)
    rows, aspects, stamps = [], [], bytearray()
    with ExitStack() as stack:
        reach = stack.enter_context(progress("Decoding", len(dataset), "images"))
        files = [stack.enter_context((folder / f"{name}.rgb").open("wb")) for name in renderings]
        for row, (mark, aspect, pictures) in reader:
            for file, picture in zip(files, pictures, strict=True):
                file.write(picture)
            rows.append(row)
            aspects.append(aspect)
            stamps += mark
            reach(row + 1)
    index = {name: torch.tensor(rendering.size) for name, rendering in renderings.items()}
    index["aspects"] = torch.tensor(aspects)
    index["stamps"] = torch.frombuffer(stamps, dtype=torch.uint8).view(-1, STAMP_BYTES)
    storage.write_tensors(folder / INDEX, index)
    warn_of_skipped(reader.skipped)
    return rows, reader.skipped


@dataclass(frozen=True)
class _Earlier:
    """What the cache holds of a dataset."""

    rows: dict[bytes, int]
    aspects: list[float]
    files: list[PixelFile]

    @classmethod
    def open(cls, entry: Path, renderings: list[str]) -> "_Earlier":
        try:
            index = storage.read_tensors(entry / INDEX)
            files = [PixelFile.open(entry, name, index) for name in renderings]
        except EverlearnError:  # missing or damaged, so it is made anew
            return cls({}, [], [])
        rows = {mark.tobytes(): row for row, mark in enumerate(index["stamps"].numpy())}
        rows.pop(UNKNOWN, None)
        return cls(rows, index["aspects"].tolist(), files)

    def rendered(self, mark: bytes) -> Rendered:
        row = self.rows[mark]
        pictures = [file.read(np.array([row])).numpy().tobytes() for file in self.files]
        return mark, self.aspects[row], pictures
