"""Which values of deep or float pixels stand for black and for white."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from everlearn.errors import UnreadableItem

Range = tuple[float, float]

OUTLIER_SHARE = 0.001
"""At each end of an image's values: hot and dead pixels."""
MOST_SAMPLED = 2**18
LARGEST_VALUE = 1e30
"""Past this, a value marks missing data, as NaN does."""
LEAST_CONTRAST = {1: 1 / 64, 255: 1 / 4, 65535: 1 / 4}
"""The usual values of white, and how much of each scale a picture on it covers at least."""
OVERSHOOT, MEAN_OVERSHOOT = 0.2, 0.01
"""How far bicubic resizing takes pixels past black and white: at most, as a share of the
contrast, and on average."""


@dataclass(frozen=True)
class Levels:
    """Where an image's values lie."""

    low: float
    high: float
    white: int | None
    """1, 255 or 65535 if it is plainly an ordinary picture on that scale."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Levels":
        values = _sample(pixels)
        low, high = _ends(values)
        if low == high:  # the content, if any, is in very few pixels
            everything = pixels[has_data(pixels)]
            if not everything.size:
                raise UnreadableItem("every pixel is NaN, infinite or marked as missing")
            low, high = float(everything.min()), float(everything.max())
            values = np.append(values, np.array([low, high], values.dtype))
        whites = [1, 255, 65535] if pixels.dtype.kind == "u" else [1, 255]
        return cls(low, high, next((w for w in whites if _is_on_scale(values, low, high, w)), None))

    @property
    def range(self) -> Range:
        """The range to scale this image from when no other is given."""
        return (0, self.white) if self.white else (self.low, self.high)


def has_data(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind != "f":
        return np.ones(pixels.shape, bool)
    return np.abs(pixels) < np.float32(LARGEST_VALUE)


def shared_range(images: Sequence[Levels]) -> Range | None:
    """One range that shows all these images, but for any far off the rest's scale."""
    if all(image.white for image in images):
        return None
    lows, highs = np.array([image.range for image in images], float).T
    low, high = np.quantile(lows, 0.25, method="higher"), np.quantile(highs, 0.75, method="lower")
    reach = 4 * (high - low) if high > low else np.inf
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
    return (float(low), float(high)) if high > low else None


def check_in_range(pixels: np.ndarray, levels: Levels, value_range: Range) -> None:
    """Refuse an image in other units, which `value_range` would leave blank."""
    low, high = value_range
    values, overlap = _sample(pixels), min(high, levels.high) - max(low, levels.low)
    inside = np.count_nonzero((values > low) & (values < high))
    is_outside = overlap < (levels.high - levels.low) / 100 and inside < values.size / 100
    is_dwarfed = levels.white == 1 and pixels.dtype.kind == "f" and high - low >= 255
    if levels.high > levels.low and (is_outside or is_dwarfed):
        raise UnreadableItem(
            f"its pixel values, {levels.low:.4g} to {levels.high:.4g}, would be blank in the range "
            f"in use, {low:.4g} to {high:.4g}; convert it to the same units, or set another range"
        )


def to_bytes(pixels: np.ndarray, value_range: Range) -> np.ndarray:
    """Scale to 0..255. Missing data is black."""
    low, high = value_range
    scaled = pixels.astype(np.result_type(pixels.dtype, np.float32))
    scaled[~has_data(pixels)] = low
    np.clip(scaled, low, high, out=scaled)
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return scaled.round(out=scaled).astype(np.uint8)


def _sample(pixels: np.ndarray) -> np.ndarray:
    step = int(np.sqrt(pixels.size / MOST_SAMPLED)) + 1
    values = pixels[::step, ::step]
    return values[has_data(values)]


def _ends(values: np.ndarray) -> Range:
    if not values.size:
        return 0, 0
    outliers = max(int(values.size * OUTLIER_SHARE), int(values.size >= 64))
    ordered = np.sort(values)
    return float(ordered[outliers]), float(ordered[-1 - outliers])


def _is_on_scale(values: np.ndarray, low: float, high: float, white: int) -> bool:
    if max(-low, high - white) > OVERSHOOT * (high - low):
        return False
    greys = values.astype(np.float32).clip(low, high)
    greys *= 255 / white
    if low >= 0 and high <= white and np.abs(greys - greys.round()).max() < 1e-3:
        return True  # it was an 8-bit picture, however dark or flat
    if values.dtype.kind != "f" and (low < 0 or high > white):
        return False
    has_contrast = high - low >= LEAST_CONTRAST[white] * white or high == low
    overshoot = np.abs(greys - greys.clip(0, 255)).mean() / 255
    return bool(has_contrast and high >= white / 8 and overshoot < MEAN_OVERSHOOT)
