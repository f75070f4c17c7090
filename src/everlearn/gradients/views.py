"""Views of one picture, text or clip, for gradient features."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from everlearn.modalities.geometry import draw_boxes, to_pixels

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
    square, window = torch.tensor(np.asarray(image.resize((size, size), BICUBIC))), size // 2
    starts = [step * (window // (GRID - 1)) for step in range(GRID)]
    windows = torch.stack([square[y : y + window, x : x + window] for y in starts for x in starts])
    # On uint8, channels last, this is Pillow's filter at several times its speed.
    enlarged = F.interpolate(windows.permute(0, 3, 1, 2), size, mode="bicubic", antialias=True)
    return list(enlarged.permute(0, 2, 3, 1).numpy())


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
