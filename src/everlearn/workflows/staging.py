"""Put the data of unfinished work inside the run, so that resuming needs nothing else."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image

from everlearn import storage
from everlearn.data.collection import Collection, Skipped
from everlearn.data.source import Source, decode_to_disk
from everlearn.encoders.preprocessing import Preprocessing
from everlearn.training.run import RUN_FORMAT, Run

CANVAS, PLAIN = "canvas", "plain"
"""The whole image, which crops are drawn from; and the image as the encoder sees it in use."""
LARGEST_CANVAS_RATIO = 1.5
TAGS = "tags.safetensors"


@contextmanager
def new_run(out: Path, overwrite: bool) -> Iterator[Run]:
    """A run to fill in. It takes the place of `out` only once it is complete."""
    with ExitStack() as stack:
        if RUN_FORMAT.holds(out):
            stack.enter_context(Run(out).locked())
        with storage.atomic(out) as draft:
            draft.mkdir()
            yield Run(draft)
            storage.check_output(out, overwrite, RUN_FORMAT.filename)
            stack.close()


def stage_images(
    collection: Collection, folder: Path, preprocessing: Preprocessing, typical_side: int | None
) -> tuple[list[int], list[Skipped]]:
    """With `typical_side`, the images can be trained on as well as embedded."""
    renderings = {PLAIN: preprocessing.fit}
    if typical_side:
        size = preprocessing.size
        side = int(np.clip(typical_side, size, size * LARGEST_CANVAS_RATIO))
        renderings[CANVAS] = lambda image: image.resize((side, side), Image.Resampling.BICUBIC)
    return decode_to_disk(collection, folder, renderings, 2 * preprocessing.resize)


@dataclass(frozen=True)
class Staged:
    """Decoded images, with three numbers for each."""

    folder: Path
    labels: np.ndarray
    columns: np.ndarray
    """Its column of the accuracy matrix."""
    versions: np.ndarray
    """The version that trains on it."""

    def save(self) -> None:
        tags = torch.from_numpy(np.stack([self.labels, self.columns, self.versions]))
        storage.write_tensors(self.folder / TAGS, {"tags": tags})

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, *storage.read_tensors(folder / TAGS)["tags"].numpy())

    def source(self, rendering: str, device: torch.device) -> Source:
        return Source.open(self.folder, rendering, device)
