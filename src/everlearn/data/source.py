"""Images decoded once to disk, and served by index from there or from the device."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn.data.collection import Collection, Reader, Skipped, warn_of_skipped
from everlearn.data.images import decode_image
from everlearn.hardware import send
from everlearn.progress import progress
from everlearn.storage import damaged, read_tensors, write_tensors

INDEX = "index.safetensors"
SIZE_SAMPLE = 64


def typical_side(collection: Collection) -> int:
    """The median longer side of a sample of the images."""
    sample = collection.sample(SIZE_SAMPLE)
    sides = [side for _, side in Reader(sample, lambda item: max(decode_image(item, 1024).size))]
    return int(np.median(sides))


def decode_to_disk(
    collection: Collection,
    folder: Path,
    renderings: Mapping[str, Callable[[Image.Image], Image.Image]],
    least_side: int,
) -> tuple[list[int], list[Skipped]]:
    """Write each rendering of each readable image. Returns the rows kept, and what was not."""

    def render(item: Any) -> tuple[float, list[bytes]]:
        image = decode_image(item, least_side)
        return image.width / image.height, [draw(image).tobytes() for draw in renderings.values()]

    folder.mkdir(parents=True)
    reader = Reader(collection, render)
    rows, aspects = [], []
    with ExitStack() as stack:
        reach = stack.enter_context(progress("Decoding", len(collection), "images"))
        files = [stack.enter_context((folder / f"{name}.rgb").open("wb")) for name in renderings]
        for row, (aspect, pictures) in reader:
            for file, picture in zip(files, pictures, strict=True):
                file.write(picture)
            rows.append(row)
            aspects.append(aspect)
            reach(row + 1)
    blank = Image.new("RGB", (least_side, least_side))
    sides = {name: torch.tensor(draw(blank).width) for name, draw in renderings.items()}
    write_tensors(folder / INDEX, {"aspects": torch.tensor(aspects), **sides})
    warn_of_skipped(reader.skipped)
    return rows, reader.skipped


@dataclass(frozen=True)
class Source:
    """Square uint8 pictures, N×side×side×3, and the width over height that each once had."""

    pixels: Tensor
    aspects: np.ndarray
    device: torch.device

    @classmethod
    def open(cls, folder: Path, rendering: str, device: torch.device) -> "Source":
        index = read_tensors(folder / INDEX)
        side, path = int(index[rendering]), folder / f"{rendering}.rgb"
        try:
            mapped = np.memmap(path, np.uint8, "c", shape=(len(index["aspects"]), side, side, 3))
        except (ValueError, FileNotFoundError) as error:
            raise damaged(path, error) from error
        pixels = torch.from_numpy(mapped)
        if device.type == "cuda" and pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            pixels = pixels.to(device)
        return cls(pixels, index["aspects"].numpy(), device)

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> Tensor:
        return send(self.pixels.index_select(0, send(rows, self.pixels.device)), self.device)
