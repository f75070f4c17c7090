"""TIFF files, read as their tags say. Pillow knows only the plainest kinds."""

import logging
import math
from typing import Any, BinaryIO

import numpy as np

from everlearn.data.rasters import MOST_BANDS, Raster, opaque
from everlearn.errors import UnreadableItem, first_line

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_COMPARED = 2**26
"""The values in the largest stack that is read to see whether its pages are all alike."""
MOST_VALUES = 2**30

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # `skipped` reports bad files


class Tiff:
    """The one picture in a TIFF file, leaving aside its thumbnails and overviews."""

    def __init__(self, file: BinaryIO) -> None:
        import tifffile

        tiff = tifffile.TiffFile(file, _multifile=False)  # OME tags can name other files
        if not tiff.pages:
            raise UnreadableItem("the file is truncated or damaged")
        full = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        self.series: list[Any] = full or tiff.series[:1]
        self.page = self.series[0].keyframe
        self.pixels: int = self.page.imagewidth * self.page.imagelength
        self.orientation = int(self.page.tags.valueof("Orientation", 1))
        self.photometric: str = getattr(self.page.photometric, "name", "unknown")
        self.extras = [getattr(extra, "name", "") for extra in self.page.extrasamples]

    @property
    def suits_pillow(self) -> bool:
        """Whether it is one page of ordinary pixels, or in a colour space that Pillow converts."""
        page = self.page
        if len(self.series) > 1 or self.series[0].size != page.size or page.index:
            return False
        is_bilevel = page.bitspersample == 1 == page.samplesperpixel
        if is_bilevel or self.photometric in ("PALETTE", "SEPARATED", "YCBCR", "CIELAB"):
            return True
        is_plain = (self.photometric, page.samplesperpixel) in (("MINISBLACK", 1), ("RGB", 3))
        return is_plain and page.dtype == np.uint8 and page.bitspersample == 8

    def raster(self) -> Raster:
        bands = self._only_frame()
        if self.photometric not in ("MINISBLACK", "MINISWHITE", "RGB"):
            raise UnreadableItem(f"this kind of TIFF ({self.photometric}) is not supported")
        if bands.dtype.kind == "c":
            raise UnreadableItem("its pixels are complex numbers; save their magnitude")
        if (bits := self.page.bitspersample) in (1, 2, 4):
            bands = bands.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
        bands, alpha = self._split_alpha(bands)
        if "GDAL_NODATA" in self.page.tags and bands.dtype != np.uint8:
            bands = np.where(bands == self.page.nodata, np.float32("nan"), bands)
        return Raster(bands, alpha, white_is_zero=self.photometric == "MINISWHITE")

    def _only_frame(self) -> np.ndarray:
        """H×W×C, where microscopes' pages for each channel count as bands."""
        series = self.series[0]
        axes = series.axes
        if axes == "QYX" and series.shape[2] <= MOST_BANDS < series.shape[0]:
            axes = "YXS"  # how tifffile saves an H×W×C array unless it is told more
        frame_axes = [n for n, axis in enumerate(axes) if axis not in "YXCS"]
        band_axes = [n for n, axis in enumerate(axes) if axis in "CS"]
        count = math.prod(series.shape[n] for n in frame_axes) * len(self.series)
        many = UnreadableItem(f"it holds {count} pages; save each as an image of its own")
        if count > 1 and series.size * len(self.series) > MOST_COMPARED:
            raise many
        if any(other.shape != series.shape for other in self.series):
            raise many
        if series.size > MOST_VALUES:
            raise UnreadableItem("it has over a billion values; save fewer bands or smaller tiles")
        height, width = (series.shape[axes.index(axis)] for axis in "YX")
        order = [*frame_axes, axes.index("Y"), axes.index("X"), *band_axes]
        shape = (count // len(self.series), height, width, -1)
        first, *others = (
            frame for part in self.series for frame in _read(part).transpose(order).reshape(shape)
        )
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            raise many
        return first

    def _split_alpha(self, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        kind = next((extra for extra in self.extras if extra.endswith("ALPHA")), None)
        if kind is None:
            return bands, None
        place = self.extras.index(kind) - len(self.extras)
        colours, alpha = np.delete(bands, place, axis=2), bands[..., place]
        if kind == "ASSOCALPHA":  # the colours were multiplied by it
            share = np.where(alpha > 0, alpha / np.float32(opaque(alpha)), 1)[..., None]
            restored = colours / share
            if bands.dtype.kind != "f":
                restored = restored.round().clip(max=np.iinfo(bands.dtype).max)
            colours = restored.astype(bands.dtype)
        return colours, alpha


def _read(series: Any) -> np.ndarray:
    try:
        return series.asarray(maxworkers=1)
    except (ValueError, RuntimeError) as error:
        raise UnreadableItem(f"the file is truncated or damaged ({first_line(error)})") from None
