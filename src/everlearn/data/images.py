"""Any image a user has, as upright 8-bit RGB."""

import io
import math
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from everlearn.data import tiffs
from everlearn.data.dataset import Dataset
from everlearn.data.ranges import Range, shared_range
from everlearn.data.rasters import Raster, flatten
from everlearn.errors import EverlearnError, UnreadableItem, first_line

# Pillow also opens EPS, by running Ghostscript on it, so the formats are listed.
FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
if find_spec("pillow_heif"):
    import_module("pillow_heif").register_heif_opener()
    FORMATS += ("HEIF",)
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What sets an image upright, for each EXIF orientation."""
MOST_PIXELS = 178_000_000
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} million pixels; scale it down or cut it into tiles"
RANGE_SAMPLE = 64
MANY_PIXELS = 2**25
"""From here, an image on every worker would fill the memory."""

_one_at_a_time = threading.Lock()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # from half the limit


class Stored(NamedTuple):
    """An image before it is scaled and turned."""

    pixels: Image.Image | Raster
    orientation: int = 1


def is_image(path: Path) -> bool:
    """Whether the name or, failing that, the content is an image's."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError, ValueError, Image.DecompressionBombError), path.open("rb") as file:
        return file.read(4) in tiffs.SIGNATURES or bool(Image.open(file, formats=FORMATS))
    return False


def decode_image(
    item: Any, least_side: int | None = None, value_range: Range | None = None
) -> Image.Image:
    """Decode a path, bytes, a Pillow image, an array or a tensor.

    With `least_side`, a large image comes at a fraction of its size, but never below it.
    Deep and float pixels are scaled from `value_range`, or else from the image's own range.
    """
    if value_range and not -math.inf < value_range[0] < value_range[1] < math.inf:
        raise EverlearnError(f"{value_range} is not a range of pixel values. Give low, then high.")
    with explaining(item), _opened(item, least_side) as (pixels, orientation):
        picture = flatten(pixels.picture(value_range) if isinstance(pixels, Raster) else pixels)
        if least_side and picture.width * picture.height >= MANY_PIXELS:
            picture = picture.reduce(max(1, min(picture.size) // least_side))
        return turned(picture, orientation)


def robust_range(items: Iterable[Any]) -> Range | None:
    """One range to scale all these images from, so that their brightness stays comparable.

    None if all are ordinary pictures: 8-bit, or plainly in 0..1, 0..255 or 0..65535. Unreadable
    items do not count.
    """
    found = []
    for item in items:
        with suppress(UnreadableItem), explaining(item), _opened(item, 1) as (pixels, _):
            if isinstance(pixels, Raster) and pixels.is_deep:
                pixels.check_not_normalised()
                found.append(pixels.levels)
    return shared_range(found)


def sampled_range(dataset: Dataset) -> Range | None:
    """The `robust_range` of a sample of a dataset's images."""
    return robust_range(dataset.sample(RANGE_SAMPLE).undecoded())


@contextmanager
def explaining(item: Any) -> Iterator[None]:
    """Turn whatever a parser raises on this item into the reason to skip it."""
    try:
        yield
    except UnidentifiedImageError:
        if "HEIF" not in FORMATS and str(item)[-5:].lower() in (".heic", ".heif"):
            raise UnreadableItem('HEIC needs: pip install "everlearn[heic]"') from None
        raise UnreadableItem(f"not an image in a supported format ({', '.join(FORMATS)})") from None
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableItem(TOO_LARGE) from None
    except Exception as error:  # on a corrupt file, parsers raise nearly anything
        raise UnreadableItem(first_line(error).rstrip(".")) from None


def orientation_of(image: Image.Image) -> int:
    image.load()  # which turns a TIFF already
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Set upright. Pillow's exif_transpose rewrites the other tags, and fails on odd ones."""
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def check_one_picture(image: Image.Image) -> None:
    """Refuse an animation or a burst, since no one frame stands for it."""
    count = getattr(image, "n_frames", 1)
    if count == 1 or image.format == "MPO":  # a camera's previews and depth maps
        return
    first = image.convert("RGBA").tobytes()
    for frame in range(1, count):
        image.seek(frame)
        if image.convert("RGBA").tobytes() != first:
            raise UnreadableItem(f"it holds {count} frames; save each as an image of its own")


@contextmanager
def _opened(item: Any, least_side: int | None) -> Iterator[Stored]:
    if isinstance(item, Image.Image):
        yield _from_pillow(item)
    elif not isinstance(item, bytes | str | os.PathLike):
        yield Stored(Raster.from_array(np.asarray(item)))
    else:
        with io.BytesIO(item) if isinstance(item, bytes) else Path(item).open("rb") as file:
            yield from _from_file(file, least_side)


def _from_file(file: BinaryIO, least_side: int | None) -> Iterator[Stored]:
    """Yield the image once, and hold its share of memory until the caller is done with it."""
    if not (signature := file.read(4)):
        raise UnreadableItem("the file is empty")
    file.seek(0)
    is_tiff = signature in tiffs.SIGNATURES
    if is_tiff and not (tiff := tiffs.Tiff(file)).suits_pillow:
        with _room_for(tiff.pixels):
            yield Stored(tiff.raster(), tiff.orientation)
        return
    with Image.open(file, formats=FORMATS) as image:
        _room_for(image.width * image.height)
        if least_side:
            image.draft(None, (least_side, least_side))
        with _room_for(image.width * image.height):
            deep = _deep_pixels(image, file)
            if not is_tiff:
                check_one_picture(image)
            if deep is None:
                yield _from_pillow(image)
            else:
                yield Stored(Raster.with_alpha(deep), orientation_of(image))


def _room_for(pixels: int) -> AbstractContextManager[Any]:
    if pixels > MOST_PIXELS:  # other libraries lift Pillow's own limit
        raise UnreadableItem(TOO_LARGE)
    return _one_at_a_time if pixels >= MANY_PIXELS else nullcontext()


def _from_pillow(image: Image.Image) -> Stored:
    orientation = orientation_of(image)
    if image.mode.startswith(("I", "F")):
        return Stored(Raster(np.asarray(image)[..., None]), orientation)
    return Stored(image, orientation)


def _deep_pixels(image: Any, file: BinaryIO) -> np.ndarray | None:
    """Decode a colour file that may have over 8 bits a channel, of which Pillow keeps the top 8."""
    if image.format not in ("PNG", "PPM", "JPEG2000") or image.mode not in ("RGB", "RGBA", "LA"):
        return None
    decoder, _, offset, arguments = image.tile[0]
    if decoder == "ppm" and arguments[-1] > 255:
        file.seek(offset)
        size = 6 * image.width * image.height
        return np.frombuffer(file.read(size), ">u2").reshape(image.height, image.width, 3)
    if image.format == "JPEG2000" or ";16" in str(arguments):
        import imagecodecs

        file.seek(0)
        decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
        return np.asarray(decode(file.read()))
    return None
