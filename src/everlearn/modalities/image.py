"""Images. A sample is H×W×3 bytes."""

import math
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import field_validator

from everlearn.data.dataset import Dataset
from everlearn.data.images import decode_image, sampled_range
from everlearn.modalities.base import Modality, Reading
from everlearn.settings import Colour, ViewSettings

PIXELS_PER_BATCH = 2**19
MOST_PER_BATCH = 128  # with more, wide maps outgrow a CPU's cache
BATCHES_PER_CHUNK = 4
LONGEST_SHAPE = 2.5
"""Past this ratio of its sides, the centre is too little of an image to stand for it."""
MOST_WINDOWS = 64
MILD_VIEWS = ViewSettings(crop_area=(0.5, 1.0), grey=0)


class Preprocessing(Reading):
    """Resize the shorter side to `resize`, then cut `size` from the centre."""

    size: int
    resize: int
    squash: bool = False
    """Resize both sides to `resize`, whatever the shape."""
    round_down: bool = False
    """Where the centre falls between pixels: transformers rounds down, torchvision to even."""
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos"] = "bicubic"
    mean: Colour
    std: Colour
    bgr: bool = False
    value_range: tuple[float, float] | None = None
    """The values of deep or float pixels that become black and white. Unset: each image's own."""

    @field_validator("value_range")
    @classmethod
    def _check_range(cls, values: tuple[float, float] | None) -> tuple[float, float] | None:
        if values and values[0] >= values[1]:
            raise ValueError("it must be LOW,HIGH")
        return values

    def fit(self, image: Image.Image) -> Image.Image:
        if image.size == (self.size, self.size) and self.resize == self.size:
            return image
        # Only the part that is kept is resampled.
        spans = []
        for side in image.size:
            resized = self.resize if self.squash else int(self.resize * side / min(image.size))
            start = (int if self.round_down else round)((resized - self.size) / 2)
            spans.append((start * side / resized, (start + self.size) * side / resized))
        (left, right), (top, bottom) = spans
        resampling = Image.Resampling[self.interpolation.upper()]
        return image.resize((self.size, self.size), resampling, (left, top, right, bottom))


class ImageModality(Modality):
    name = "image"
    settings: Preprocessing
    views = MILD_VIEWS

    def __init__(self, settings: Preprocessing) -> None:
        self.settings = settings

    @classmethod
    def open(cls, settings: dict[str, Any], folder: Path) -> Self:
        return cls(Preprocessing.parse(settings))

    @property
    def example(self) -> Image.Image:
        return Image.new("RGB", (self.settings.size,) * 2)

    @property
    def batch_budget(self) -> int:  # type: ignore[override]
        return min(PIXELS_PER_BATCH, MOST_PER_BATCH * self.settings.size**2)

    @property
    def chunk_size(self) -> int:  # type: ignore[override]
        return BATCHES_PER_CHUNK * max(1, self.batch_budget // self.settings.size**2)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return self.settings.size, self.settings.size, 3

    def decode(self, item: Any) -> Image.Image:
        return decode_image(item, 2 * self.settings.resize, self.settings.value_range)

    def split(self, content: Image.Image) -> list[Image.Image]:
        short, long = sorted(content.size)
        if self.settings.squash or long <= LONGEST_SHAPE * short:
            return [content]
        # Squares overlap by what the centre crop takes off.
        count = math.ceil(long / short * self.settings.resize / self.settings.size)
        reach = max(short, math.ceil(long / MOST_WINDOWS))
        starts = np.linspace(0, long - reach, min(count, MOST_WINDOWS)).round().astype(int).tolist()
        is_wide = content.width == long
        boxes = [(n, 0, n + reach, short) if is_wide else (0, n, short, n + reach) for n in starts]
        return [content.crop(box).resize((short, short)) for box in boxes]

    def preprocess(self, content: Image.Image) -> np.ndarray:
        return np.asarray(self.settings.fit(content))

    def view(self, content: Image.Image, rng: np.random.Generator) -> Image.Image:
        from everlearn.modalities.augmentation import Augmentation

        return Augmentation(self.views, self.settings.resize).of_picture(content, rng)

    def length(self, sample: np.ndarray) -> int:
        return sample.shape[0] * sample.shape[1]

    def fitted_to(self, dataset: Dataset) -> Self:
        if self.settings.value_range:
            return self
        found = sampled_range(dataset)
        return self.changed(value_range=found) if found else self
