"""Images with their masks, in the layouts that people keep them in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from everlearn.data.dataset import Dataset, Reader
from everlearn.data.folders import open_files, walk
from everlearn.data.images import decode_image, is_image
from everlearn.data.legend import NO_CLASS, Legend
from everlearn.data.opening import Data, open_data
from everlearn.data.public import Split
from everlearn.data.ranges import Range
from everlearn.data.texts import read_text
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.storage import as_path, is_path

ADE_SPLITS = {"train": "training", "test": "validation"}
VOC_LISTS = {"train": ("trainaug.txt", "train.txt"), "test": ("val.txt",)}
MASK_ENDINGS = ("_mask", "-mask", "_label", "_seg")


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    mask: np.ndarray | None
    """H×W class numbers."""


@dataclass(frozen=True)
class Scenes:
    images: Dataset
    names: list[str]
    """Paths from the images' folder, which outputs are named after."""
    masks: list[Path | None]
    zero_is_void: bool = False
    legend: Legend = field(default_factory=Legend)
    value_range: Range | None = None

    def masks_at(self, rows: Iterable[int]) -> list[Path]:
        return [mask for row in rows if (mask := self.masks[row])]

    def reader(self, rows: Sequence[int]) -> Reader[Scene]:
        def pairs(places: Sequence[int]) -> Iterator[Any]:
            chosen = [rows[place] for place in places]
            for row, item in zip(chosen, self.images.fetch(chosen), strict=True):
                yield item if isinstance(item, UnreadableItem) else (item, self.masks[row])

        found = replace(self.images.select(rows), fetch=pairs)
        return Reader(found, self._decode, items_per_job=1)  # they are kept at full size

    def _decode(self, pair: tuple[Any, Path | None]) -> Scene:
        image = decode_image(pair[0], value_range=self.value_range)
        if pair[1] is None:
            return Scene(image, None)
        mask = self.legend.read(pair[1])
        if mask.shape != (image.height, image.width):
            raise UnreadableItem(
                f"it is {image.width}×{image.height}, and its mask {mask.shape[1]}×{mask.shape[0]}"
            )
        return Scene(image, np.where(mask == 0, NO_CLASS, mask) if self.zero_is_void else mask)


def open_scenes(data: Data, split: Split) -> Scenes:
    """Pair images with their masks. `split` picks the part of a whole Pascal VOC or ADE20K."""
    root = as_path(data) if is_path(data) else None
    if root and root.is_file() and root.suffix == ".txt" and root.parent.name == "Segmentation":
        return _voc(root.absolute().parents[2], root)
    if root and root.is_dir():
        lists = [root / "ImageSets" / "Segmentation" / name for name in VOC_LISTS[split]]
        if listed := next((file for file in lists if file.exists()), None):
            return _voc(root, listed)
        if (root / "annotations" / ADE_SPLITS[split]).is_dir():
            part = ADE_SPLITS[split]
            return _paired(root / "images" / part, root / "annotations" / part, zero_is_void=True)
        inside = {child.name.lower(): child for child in root.iterdir() if child.is_dir()}
        if "images" in inside and "masks" in inside:
            return _paired(inside["images"], inside["masks"], zero_is_void=False)
    images = open_data(data)
    is_inside = root is not None and root.is_dir()
    names = [_name(item, root if is_inside else None) for item in images.ids]
    return Scenes(images, names, [None] * len(images))


def _name(item: str, root: Path | None) -> str:
    path = Path(item)
    return str(path.relative_to(root)) if root and path.is_relative_to(root) else path.name


def _paired(images: Path, masks: Path, zero_is_void: bool) -> Scenes:
    def key(path: Path, root: Path) -> str:
        return str(path.relative_to(root).with_suffix("")).casefold()

    by_key = {key(path, masks): path for path in walk(masks) if is_image(path)}
    found = open_data(images)
    keys = [key(Path(item), images) for item in found.ids]
    paired = [
        next((by_key[name + end] for end in ("", *MASK_ENDINGS) if name + end in by_key), None)
        for name in keys
    ]
    return Scenes(found, [_name(item, images) for item in found.ids], paired, zero_is_void)


def _voc(root: Path, listed: Path) -> Scenes:
    stems = [Path(line.split()[0]).stem for line in read_text(listed).splitlines() if line.strip()]
    if not stems:
        raise EverlearnError(f"{listed} lists no image. Give another list.")
    # The official masks come first: scores are reported on them.
    folders = [root / "SegmentationClass", root / "SegmentationClassAug"]
    masks = [
        next((f / f"{s}.png" for f in folders if (f / f"{s}.png").exists()), None) for s in stems
    ]
    paths = [str(root / "JPEGImages" / f"{stem}.jpg") for stem in stems]
    images = open_files(str(listed), paths, [None] * len(paths))
    return Scenes(images, [f"{stem}.jpg" for stem in stems], masks)
