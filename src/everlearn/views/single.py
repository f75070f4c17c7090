"""Views of one picture, text or clip, for gradient features."""

import numpy as np
from PIL import Image

from everlearn.views.geometry import draw_boxes, to_pixels

BICUBIC = Image.Resampling.BICUBIC
GRID = 7
DELETED_SHARE = 0.1
MOST_NOISE = 0.1
MOST_SHIFT = 10


def random_crops(
    image: Image.Image, count: int, area: tuple[float, float], size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    boxes = draw_boxes(rng, np.full(count, image.width / image.height), area)
    return [
        np.asarray(
            image.crop((left, top, left + width, top + height)).resize((size, size), BICUBIC)
        )
        for left, top, width, height in to_pixels(boxes, np.array(image.size)).tolist()
    ]


def grid_crops(image: Image.Image, size: int) -> list[np.ndarray]:
    """7×7 overlapping windows of half the side, each enlarged to `size`."""
    square, window = image.resize((size, size), BICUBIC), size // 2
    starts = [step * (window // (GRID - 1)) for step in range(GRID)]
    return [
        np.asarray(square.crop((x, y, x + window, y + window)).resize((size, size), BICUBIC))
        for y in starts
        for x in starts
    ]


def delete_words(text: str, rng: np.random.Generator) -> str:
    """Drop a tenth of the words: at least one, but never the only one."""
    words = text.split()
    deleted = min(max(1, int(DELETED_SHARE * len(words))), len(words) - 1)
    return " ".join(words[place] for place in np.sort(rng.permutation(len(words))[deleted:]))


def noise_and_shift(
    sample: np.ndarray, unit: float, rows_per_frame: int, rng: np.random.Generator
) -> np.ndarray:
    """Add noise, and roll by up to ten frames. The last row, a spectrogram's padding, stays."""
    noise = rng.random(sample[:-1].shape, np.float32) * np.float32(
        unit * rng.uniform(0, MOST_NOISE)
    )
    shift = rows_per_frame * int(rng.integers(-MOST_SHIFT, MOST_SHIFT))
    return np.concatenate([np.roll(sample[:-1] + noise, shift, axis=0), sample[-1:]])
