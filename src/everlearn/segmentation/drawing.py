"""Masks and overlays as pictures."""

import colorsys

import numpy as np
from PIL import Image

from everlearn.data.masks import COLOURED

GOLDEN_TURN = 0.381966


def colour_of(value: int) -> tuple[int, ...]:
    if value >= COLOURED:
        return tuple((value - COLOURED).to_bytes(3))
    shade = colorsys.hsv_to_rgb(value * GOLDEN_TURN % 1, 0.8, (1, 0.7, 0.85)[value % 3])
    return tuple(round(255 * channel) for channel in shade)


def mask_picture(places: np.ndarray, classes: np.ndarray) -> Image.Image:
    """With the examples' own class numbers or colours."""
    if classes.max() >= COLOURED:
        colours = [colour_of(c) if c >= COLOURED else (c,) * 3 for c in classes.tolist()]
        return Image.fromarray(np.array(colours, np.uint8)[places])
    if classes.max() > 255:
        return Image.fromarray(classes.astype(np.uint16)[places])
    picture = Image.fromarray(classes.astype(np.uint8)[places])
    picture.putpalette([channel for value in range(256) for channel in colour_of(value)])
    return picture


def overlay(image: Image.Image, places: np.ndarray, classes: np.ndarray) -> Image.Image:
    colours = np.array(list(map(colour_of, classes.tolist())), np.uint8)
    return Image.blend(image, Image.fromarray(colours[places]), 0.5)
