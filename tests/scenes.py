"""Images with their masks."""

import numpy as np
from PIL import Image

COLOURS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200]])
NUMBERS = np.array([1, 4, 9], np.uint8)


def write_scenes(images, masks, count, seed, draw=NUMBERS.take):
    """Bands of three colours, each a class."""
    rng = np.random.default_rng(seed)
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        cuts = (rng.integers(15, 30), rng.integers(50, 70))
        places = np.tile(rng.permutation(3)[np.digitize(np.arange(90), cuts)], (50, 1))
        pixels = COLOURS[places] + rng.integers(-20, 20, (50, 90, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{seed}_{number}.jpg")
        Image.fromarray(draw(places)).save(masks / f"{seed}_{number}.png")
