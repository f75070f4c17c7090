"""Pixels of any depth and any number of bands, and how they become 8-bit RGB."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from everlearn.data.ranges import Levels, Range, check_in_range, to_bytes
from everlearn.errors import UnreadableItem

MOST_BANDS = 16
"""In an array, where only its shortness tells which axis holds them."""
LARGEST_NORMALISED = 4
BACKGROUNDS = (255, 0, 128)
FAINT = 32
"""A difference in grey levels that hardly shows."""


@dataclass(frozen=True)
class Raster:
    """An image as it is stored, where Pillow could not hold it without loss."""

    bands: np.ndarray
    """H×W×C, with NaN where there is no data."""
    alpha: np.ndarray | None = None
    white_is_zero: bool = False
    may_be_normalised: bool = False

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> "Raster":
        """Read an array, in which nothing but the shape and the values says what is what."""
        if pixels.dtype.kind not in "buif":
            raise UnreadableItem(f"{pixels.dtype} values are not pixels")
        pixels = _bands_last(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
        count = pixels.shape[2]
        if count in (2, 4) and (pixels.dtype == np.uint8 or Levels.of(pixels).white):
            return cls.with_alpha(pixels)
        return cls(pixels, may_be_normalised=count == 3 and pixels.dtype.kind == "f")

    @classmethod
    def with_alpha(cls, pixels: np.ndarray) -> "Raster":
        """Read pixels whose second or fourth band, if it is the last, is their opacity."""
        pixels = np.atleast_3d(pixels)
        return cls(pixels[..., :-1], pixels[..., -1]) if pixels.shape[2] in (2, 4) else cls(pixels)

    @property
    def is_deep(self) -> bool:
        return self.bands.dtype != np.uint8

    @cached_property
    def levels(self) -> Levels:
        return Levels.of(self.bands)

    def check_not_normalised(self, value_range: Range | None = None) -> None:
        """Refuse a tensor made ready for a network, unless a range restores its colours."""
        if not self.may_be_normalised or self.levels.white or (value_range and value_range[0] < 0):
            return
        low, high = self.levels.low, self.levels.high
        if -LARGEST_NORMALISED < low < 0 and high < LARGEST_NORMALISED:
            raise UnreadableItem(
                f"pixel values run from {low:.3g} to {high:.3g}; pass them in 0..1 or 0..255, "
                "not normalised"
            )

    def picture(self, value_range: Range | None) -> Image.Image:
        """Scale to 8 bits from `value_range`, or else from the image's own."""
        bands = list(self.bands.transpose(2, 0, 1))
        if self.is_deep:
            self.check_not_normalised(value_range)
            if value_range:
                check_in_range(self.bands, self.levels, value_range)
            bands = [to_bytes(band, value_range or self.levels.range) for band in bands]
        if self.white_is_zero:
            bands = [255 - band for band in bands]
        picture = Image.merge("RGB", [Image.fromarray(band) for band in _three_of(bands)])
        if self.alpha is not None:
            picture.putalpha(Image.fromarray(to_bytes(self.alpha, (0, opaque(self.alpha)))))
        return picture


def opaque(alpha: np.ndarray) -> float:
    """The value that stands for full opacity."""
    top = float(np.nanmax(alpha))
    return 255 if alpha.dtype == np.uint8 or 2 < top <= 255 else max(top, 1)


def _bands_last(pixels: np.ndarray) -> np.ndarray:
    if pixels.size and pixels.ndim == 2:
        return pixels[..., None]
    if pixels.size and pixels.ndim == 3:
        first, _, last = pixels.shape
        if last in (1, 3, 4) or (first not in (1, 3, 4) and last <= min(first, MOST_BANDS)):
            return pixels
        if first <= MOST_BANDS:
            return pixels.transpose(1, 2, 0)
    raise UnreadableItem(f"shape {pixels.shape} is not H×W, H×W×C or C×H×W")


def _three_of(bands: list[np.ndarray]) -> list[np.ndarray]:
    """Deal the bands out to red, green and blue in turn, so that each of them shows."""
    if len(bands) <= 3:
        return (bands * 3)[:3]
    return [_blend(bands[channel::3]) for channel in range(3)]


def _blend(bands: list[np.ndarray]) -> np.ndarray:
    # With equal weights, a band and its negative would cancel.
    weights = np.linspace(3, 1, len(bands), dtype=np.float32)
    total = sum(weight * band for weight, band in zip(weights / weights.sum(), bands, strict=True))
    return np.rint(total).astype(np.uint8)


def flatten(picture: Image.Image) -> Image.Image:
    """Remove transparency, on a background that the content stands out from."""
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    picture = picture.convert("RGBA")
    colours, alpha = picture.convert("RGB"), np.asarray(picture.getchannel("A"))
    most = int(alpha.max())
    # Some programs fill the channel with zeros and mean nothing by it.
    if alpha.min() == 255 or (most == 0 and colours.getcolors(1) is None):
        return colours
    if 0 < most < FAINT:
        alpha = to_bytes(alpha, (0, most))
    background = Image.new("RGB", picture.size, (_background(np.asarray(colours), alpha),) * 3)
    return Image.composite(colours, background, Image.fromarray(alpha))


def _background(colours: np.ndarray, alpha: np.ndarray) -> int:
    """The first of white, black and grey that hides little of the shapes' outline."""
    clear = np.pad(alpha < 255, 1)
    outline = clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
    outline &= alpha > 0
    seen, weights = colours[outline].astype(np.int16), alpha[outline]
    hidden = [weights[np.abs(seen - grey).max(axis=1) < FAINT].sum() for grey in BACKGROUNDS]
    return BACKGROUNDS[np.argmin(np.maximum(hidden, weights.sum() / 10))]
