"""Which class each pixel of a mask stands for. Only the masks taken together can tell."""

import colorsys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from everlearn.data import images
from everlearn.errors import UnreadableItem
from everlearn.progress import log

VOID = WHITE = 255
NO_CLASS = -1
COLOURED = 1 << 24
"""A colour's class number is COLOURED + 0xRRGGBB. A grey's is its level."""
GOLDEN_TURN = 0.381966
NEARLY_WHITE = 240
MOST_VALUES = 2**14
FEW_VALUES = 16
SHORTEST_LINE = 8


def colour_of(value: int) -> tuple[int, ...]:
    """The colour that a class is drawn in."""
    if value >= COLOURED:
        return tuple((value - COLOURED).to_bytes(3))
    shade = colorsys.hsv_to_rgb(value * GOLDEN_TURN % 1, 0.8, (1, 0.7, 0.85)[value % 3])
    return tuple(round(255 * channel) for channel in shade)


OUR_PALETTE = [channel for value in range(256) for channel in colour_of(value)]


@dataclass(frozen=True)
class Legend:
    by_colour: bool = False
    """Whether a palette's colours name the classes, rather than its indices."""
    is_two_tone: bool = False
    """Whether the masks are black and white, and any grey is left from smoothing."""
    strays: tuple[int, ...] = ()
    """Values that are no class: blends along edges, and specks."""

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Legend":
        """Survey some masks. Unreadable ones are passed over here, and named when they are read."""
        legend, shapes = cls(by_colour=_palettes_disagree(paths)), _Shapes()
        for path, picture in _readable(paths):
            with suppress(UnreadableItem):
                shapes.add(legend._values(picture), path)
        values, areas, lines = set(shapes.pixels), shapes.areas(), shapes.lines()
        # Smoothing and compression leave lines too, but of many greys.
        drawn = areas | lines if len(values) <= FEW_VALUES else areas
        has_both_ends = 0 in areas | lines and NEARLY_WHITE <= max(values) <= WHITE
        if (
            has_both_ends
            and len(values) > 2
            and not any(0 < value < NEARLY_WHITE for value in drawn)
        ):
            return replace(legend, is_two_tone=True)
        strays = sorted(values - areas - lines)
        if not strays or len(areas | lines) < 2:  # then the classes are marked with single points
            return legend
        log.warning(
            f"Ignored {len(strays)} mask value(s) found only in specks or along edges, as in "
            f"{shapes.first_seen[strays[0]]}. Resize masks without smoothing."
        )
        return replace(legend, strays=tuple(strays))

    def read(self, path: Path) -> np.ndarray:
        """H×W class numbers, with NO_CLASS for strays."""
        try:
            values = self._values(_open(path))
            _check_count(len(np.unique(values)))
        except UnreadableItem as error:
            raise UnreadableItem(f"its mask {path.name}: {error}") from None
        if self.is_two_tone:
            return np.where(values > WHITE // 2, WHITE, 0)
        return np.where(np.isin(values, self.strays), NO_CLASS, values)

    def _values(self, picture: Image.Image) -> np.ndarray:
        if len(picture.getbands()) > 1 or (self.by_colour and picture.mode in ("P", "1")):
            return _colours(picture)
        return np.rint(np.nan_to_num(np.asarray(picture), nan=NO_CLASS)).astype(np.int32)


def _open(path: Path) -> Image.Image:
    with images.explaining(path), Image.open(path, formats=images.FORMATS) as picture:
        if picture.format == "JPEG":
            raise UnreadableItem("JPEG blurs class numbers; save masks as PNG")
        images.check_one_picture(picture)
        return images.turned(picture, images.orientation_of(picture))


def _readable(paths: Sequence[Path]) -> Iterator[tuple[Path, Image.Image]]:
    for path in paths:
        with suppress(UnreadableItem):
            yield path, _open(path)


def _check_count(values: int) -> None:
    if values > MOST_VALUES:
        raise UnreadableItem(f"it has {values:,} values, like a photo; give one for each class")


def _colours(picture: Image.Image) -> np.ndarray:
    """Number each pixel by its colour. Transparency is black, and black shapes on it are white."""
    red, green, blue, alpha = (
        np.asarray(picture.convert("RGBA")).astype(np.int32).transpose(2, 0, 1)
    )
    values = np.where(
        (red == green) & (red == blue), red, COLOURED + (red << 16 | green << 8 | blue)
    )
    if alpha.min() == alpha.max():
        return values
    is_drawn = alpha > alpha.max() // 2
    return np.where(is_drawn, values if values[is_drawn].any() else WHITE, 0)


def _palettes_disagree(paths: Sequence[Path]) -> bool:
    """Whether indices mean different things in different masks, as when an editor picks them."""
    indexed: set[tuple[int, int]] = set()
    greys: set[tuple[int, int]] = set()
    palettes = set()
    for _, picture in _readable(paths):
        if picture.mode in ("P", "1") and picture.getpalette() != OUR_PALETTE:
            indices, places = np.unique(np.asarray(picture), return_index=True)
            colours = _colours(picture).ravel()[places]
            indexed.update(zip(indices.astype(int).tolist(), colours.tolist(), strict=True))
            palettes.add(tuple(picture.getpalette() or ()))
        elif picture.mode != "P":
            values = np.unique(Legend()._values(picture)).tolist()
            if values[-1] >= COLOURED:
                return True
            greys.update(zip(values, values, strict=True))
    if len(dict(indexed)) < len(indexed):  # an index has two colours
        return True
    colours_used = {colour for _, colour in indexed}
    if len(colours_used) < len(indexed):  # one palette may repeat a colour, as for void
        return len(palettes) > 1
    return any(colour in colours_used for _, colour in greys - indexed)


class _Shapes:
    """How the pixels of each value lie, which tells a class from a trace of resizing."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.inner: Counter[int] = Counter()
        self.joined: Counter[int] = Counter()
        self.first_seen: dict[int, Path] = {}

    def add(self, values: np.ndarray, path: Path) -> None:
        counts = pixel_counts(values)
        _check_count(len(counts))
        height, width = values.shape
        padded = np.pad(values, 1, "reflect")
        has_lower, has_higher, has_equal = np.zeros((3, height, width), bool)
        for row, column in set(product(range(3), repeat=2)) - {(1, 1)}:
            neighbour = padded[row : row + height, column : column + width]
            has_lower |= neighbour < values
            has_higher |= neighbour > values
            has_equal |= neighbour == values
        self.pixels.update(counts)
        self.inner.update(pixel_counts(values[~has_lower & ~has_higher]))
        self.joined.update(pixel_counts(values[has_equal & ~(has_lower & has_higher)]))
        self.first_seen = dict.fromkeys(counts, path) | self.first_seen

    def areas(self) -> set[int]:
        """Values that fill regions."""
        return {value for value, count in self.pixels.items() if self.inner[value] >= count / 5}

    def lines(self) -> set[int]:
        """Values in strokes, such as cracks. A blend lies between a lower and a higher value."""
        return {v for v, n in self.pixels.items() if self.joined[v] >= max(n / 2, SHORTEST_LINE)}


def pixel_counts(values: np.ndarray) -> Counter[int]:
    found, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
