"""Any image a user has, as upright 8-bit RGB."""

import io
import os
import threading
import warnings
from collections.abc import Iterable
from contextlib import closing, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from everlearn.errors import UnreadableItem, first_line

# Pillow also opens EPS, by running Ghostscript on it, so the formats are listed.
FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
if find_spec("pillow_heif"):
    import_module("pillow_heif").register_heif_opener()
    FORMATS += ("HEIF",)
TURNS = dict(
    enumerate(
        [
            "FLIP_LEFT_RIGHT",
            "ROTATE_180",
            "FLIP_TOP_BOTTOM",
            "TRANSPOSE",
            "ROTATE_270",
            "TRANSVERSE",
            "ROTATE_90",
        ],
        start=2,
    )
)
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"}
MOST_PIXELS = 178_000_000
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} million pixels; scale it down or cut it into tiles"
MANY_PIXELS = 2**25
"""From here, an image on every worker would fill the memory."""

_one_at_a_time = threading.Lock()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # from half the limit


def is_image(path: Path) -> bool:
    """Whether the name or, failing that, the content is an image's."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        Image.open(path, formats=FORMATS).close()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def robust_range(items: Iterable[Any]) -> tuple[float, float] | None:
    """One range to scale these images' deep or float pixels from. None if all are 8-bit."""
    ends = [np.nanpercentile(p, (0.1, 99.9)) for p in map(_deep_pixels, items) if p is not None]
    return (float(np.min(ends)), float(np.max(ends))) if ends else None


def _deep_pixels(item: Any) -> np.ndarray | None:
    with suppress(OSError, ValueError, TypeError):
        if isinstance(item, bytes | str | os.PathLike):
            item = Image.open(io.BytesIO(item) if isinstance(item, bytes) else item)
        pixels = np.asarray(item)
        return pixels if pixels.dtype.kind in "iuf" and pixels.itemsize > 1 else None
    return None


def decode_image(
    item: Any, least_side: int | None = None, value_range: tuple[float, float] | None = None
) -> Image.Image:
    """Decode a path, bytes, a Pillow image, an array or a tensor.

    With `least_side`, a large image comes at a fraction of its size, but never below it.
    """
    try:
        if value_range and (pixels := _deep_pixels(item)) is not None:
            low, high = value_range
            return _from_array(((pixels - low) / ((high - low) or 1)).clip(0, 1))
        if isinstance(item, bytes | str | os.PathLike):
            return _decode_file(item, least_side)
        if isinstance(item, Image.Image):
            return _to_rgb(upright(item))
        return _from_array(np.asarray(item))
    except UnidentifiedImageError:
        if "HEIF" not in FORMATS and str(item)[-5:].lower() in (".heic", ".heif"):
            raise UnreadableItem('HEIC needs: pip install "everlearn[heic]"') from None
        raise UnreadableItem(f"not an image in a supported format ({', '.join(FORMATS)})") from None
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableItem(TOO_LARGE) from None
    except Exception as error:  # on a corrupt file, Pillow's parsers raise nearly anything
        raise UnreadableItem(first_line(error).rstrip(".")) from None


def _decode_file(file: bytes | str | os.PathLike[str], least_side: int | None) -> Image.Image:
    if not (len(file) if isinstance(file, bytes) else Path(file).stat().st_size):
        raise UnreadableItem("the file is empty")
    with Image.open(
        io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS
    ) as image:
        if image.width * image.height > MOST_PIXELS:  # other libraries lift Pillow's own limit
            raise UnreadableItem(TOO_LARGE)
        if least_side:
            image.draft(None, (least_side, least_side))
        if not least_side or image.width * image.height < MANY_PIXELS:
            return _to_rgb(upright(image))
        with _one_at_a_time, closing(image):
            return _to_rgb(upright(image)).reduce(max(1, min(image.size) // least_side))


def upright(image: Image.Image) -> Image.Image:
    """Pillow's exif_transpose also rewrites the other tags, and fails on cameras' odd ones."""
    image.load()
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(Image.Transpose[turn])


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image), stretch=True))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not shaped or not pixels.size:
        raise UnreadableItem(f"shape {pixels.shape} is not H×W, H×W×C or C×H×W")
    return _to_rgb(Image.fromarray(_to_bytes(pixels, stretch=False)))


def _to_bytes(pixels: np.ndarray, stretch: bool) -> np.ndarray:
    """Scale by the narrowest usual range that holds the values, so 12 bits in 16 are not black."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableItem("some pixels are NaN or infinite")
    tops = (255, 4095, 65535) if pixels.dtype.kind in "iu" else (1, 255, 4095, 65535)
    if low >= 0 and high <= tops[-1]:
        # Resizing can push an image in 0..1 slightly past 1.
        low, high = 0, next(top for top in tops if high < top + 0.5)
    elif not stretch:
        raise UnreadableItem(
            f"pixel values run from {low:.3g} to {high:.3g}; pass them in 0..1 or 0..255, "
            "not normalised"
        )
    scaled = (pixels.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return scaled.round().clip(0, 255).astype(np.uint8)
