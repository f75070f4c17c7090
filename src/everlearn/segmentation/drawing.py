"""Masks and overlays as pictures."""

import numpy as np
from PIL import Image

from everlearn.data.legend import COLOURED, OUR_PALETTE, colour_of


def mask_picture(places: np.ndarray, classes: np.ndarray) -> Image.Image:
    """Draw a prediction with the examples' own class numbers or colours."""
    if classes.max() >= COLOURED:
        colours = [colour_of(c) if c >= COLOURED else (c,) * 3 for c in classes.tolist()]
        return Image.fromarray(np.array(colours, np.uint8)[places])
    if classes.max() > 255:
        return Image.fromarray(classes.astype(np.uint16)[places])
    picture = Image.fromarray(classes.astype(np.uint8)[places])
    picture.putpalette(OUR_PALETTE)
    return picture


def overlay(image: Image.Image, places: np.ndarray, classes: np.ndarray) -> Image.Image:
    colours = np.array(list(map(colour_of, classes.tolist())), np.uint8)
    return Image.blend(image, Image.fromarray(colours[places]), 0.5)
