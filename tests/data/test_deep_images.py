"""Scientific, transparent and many-framed images, against the 8-bit picture they were made from."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

from everlearn.data.images import decode_image, is_image, robust_range
from everlearn.errors import EverlearnError, UnreadableItem

COLOUR = np.random.default_rng(0).integers(0, 256, (40, 56, 3), dtype=np.uint8)
COLOUR[:4], COLOUR[-4:] = 0, 255
GREY = COLOUR[..., 0]
SHAPE = np.zeros((40, 56), np.uint8)
SHAPE[10:30, 20:40] = 255


def tiff(*pages, byteorder="<", bigtiff=False, **tags):
    with tifffile.TiffWriter(file := io.BytesIO(), byteorder=byteorder, bigtiff=bigtiff) as writer:
        for page in pages:
            writer.write(page, **tags)
    return file.getvalue()


def saved(first, *others, kind="PNG", **options):
    frames = [Image.fromarray(pixels) for pixels in (first, *others)]
    frames[0].save(file := io.BytesIO(), kind, append_images=frames[1:], **options)
    return file.getvalue()


def assert_shows(item, picture, within=0, **options):
    expected = np.broadcast_to(np.atleast_3d(picture), (*picture.shape[:2], 3))
    found = np.asarray(decode_image(item, **options), int)
    np.testing.assert_allclose(found, expected, rtol=0, atol=within)


DEEP = {
    "kelvin": lambda p: np.float32(290 + p / 12.75),
    "celsius": lambda p: np.float32(20 + p / 12.75),
    "0..2": lambda p: np.float32(p / 127.5),
    "faint": lambda p: np.float32(p / 255e3),
    "float16": lambda p: np.float16(p / 127.5),
    "float64": lambda p: 1e9 + p / 255,
    "10 bits": lambda p: p.astype(np.uint16) * 4,
    "signed": lambda p: p.astype(np.int16) * 8 - 1000,
    "int8": lambda p: (p.astype(int) - 128).astype(np.int8),
    "uint32": lambda p: p.astype(np.uint32) * 2**24,
}


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("encoding", DEEP)
def test_deep_pixels_show_the_picture(encoding, picture):
    pixels = DEEP[encoding](picture)
    photometric = "rgb" if picture.ndim == 3 else "minisblack"
    assert_shows(pixels, picture, 1)
    assert_shows(tiff(pixels, photometric=photometric, compression="lzw"), picture, 1)
    assert_shows(tiff(pixels, photometric=photometric, byteorder=">", bigtiff=True), picture, 1)


@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        lambda pixels: imagecodecs.jpeg2k_encode(pixels, reversible=True),
        lambda pixels: b"P6 56 40 65535\n" + pixels.astype(">u2").tobytes(),
    ],
    ids=["PNG", "JPEG 2000", "PPM"],
)
def test_ten_bits_in_a_sixteen_bit_colour_file(encode):
    assert_shows(bytes(encode(COLOUR.astype(np.uint16) * 4)), COLOUR)


@pytest.mark.parametrize("picture", [COLOUR // 2 + 40, COLOUR // 32], ids=["dull", "dark"])
def test_an_ordinary_picture_keeps_its_pixels_in_any_type(picture):
    twins = [picture / 255, np.float32(picture), np.uint16(picture), np.uint16(picture) * 257]
    twins += [tiff(twin, photometric="rgb") for twin in twins]
    for twin in twins:
        assert_shows(twin, picture)
    assert robust_range([picture, *twins]) is None


def test_hot_pixels_and_missing_data_do_not_set_the_range():
    hot, gaps, expected = GREY.astype(np.uint16) * 16, DEEP["kelvin"](GREY), GREY.copy()
    hot[9, 9], expected[9, 9] = 65535, 255
    assert_shows(saved(hot), expected)
    gaps[5:20], expected[5:20] = np.nan, 0
    assert_shows(tiff(gaps), expected, 1)
    assert_shows(np.nan_to_num(gaps, nan=-3.4e38), expected, 1)
    marked = tiff(np.nan_to_num(gaps, nan=-9999), extratags=[(42113, "s", 0, "-9999")])
    assert_shows(marked, expected, 1)


def test_one_star_on_black_is_kept():
    sky = np.zeros((900, 900), np.uint16)
    sky[301, 301] = 3000
    assert_shows(sky, (sky > 0) * 255)


def test_one_range_keeps_brightness_comparable():
    pictures = [GREY // 4, GREY // 4 + 96, GREY // 4 + 192, GREY // 2, GREY // 2 + 128]
    frames = [tiff(DEEP["kelvin"](picture)) for picture in pictures]
    other_units = GREY.astype(np.uint16) * 30 + 9000
    value_range = robust_range([*frames, other_units, b"junk", GREY])
    assert value_range == pytest.approx((290, 310))
    for frame, picture in zip(frames, pictures, strict=True):
        assert_shows(frame, picture, 1, value_range=value_range)
    assert_shows(GREY, GREY, value_range=value_range)
    for item, wrong in ((other_units, value_range), (GREY / 255, (0, 4095))):
        with pytest.raises(UnreadableItem, match="would be blank"):
            decode_image(item, value_range=wrong)
    with pytest.raises(EverlearnError, match="low, then high"):
        decode_image(frames[0], value_range=(310, 290))


def test_a_resized_tensor_is_read_and_a_normalised_one_refused():
    tensor = torch.from_numpy(np.dstack([SHAPE] * 3) / 255).permute(2, 0, 1)
    resized = F.interpolate(tensor[None], scale_factor=1.7, mode="bicubic")[0]
    assert resized.min() < -0.03
    assert_shows(resized, (resized[0].clip(0, 1) * 255).round().numpy())
    normalised = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert robust_range([normalised]) is None
    for value_range in (None, (0, 2)):
        with pytest.raises(UnreadableItem, match="not normalised"):
            decode_image(normalised, value_range=value_range)
    assert_shows(COLOUR / 127.5 - 1, COLOUR, value_range=(-1, 1))


@pytest.mark.parametrize("encode", [np.uint8, DEEP["10 bits"], DEEP["kelvin"]])
def test_tiff_tags_are_honoured(encode):
    grey, colour = encode(GREY), encode(COLOUR)
    planes = colour.transpose(2, 0, 1)
    assert_shows(tiff(grey, photometric="miniswhite"), 255 - GREY, 1)
    assert_shows(tiff(np.rot90(grey), extratags=[(274, "H", 1, 6)]), GREY, 1)
    for photometric in ("rgb", "minisblack"):
        assert_shows(tiff(planes, photometric=photometric, planarconfig="separate"), COLOUR, 1)
        assert_shows(tiff(colour, photometric=photometric, planarconfig="contig"), COLOUR, 1)
    assert_shows(tiff(planes, photometric="minisblack", metadata={"axes": "CYX"}), COLOUR, 1)


def test_a_tiff_is_known_without_its_suffix(tmp_path):
    (path := tmp_path / "scan").write_bytes(tiff(GREY / 7))
    assert is_image(path)
    with pytest.raises(UnreadableItem, match="truncated"):
        decode_image(path.read_bytes()[:2000])


@pytest.mark.parametrize("count", [2, 4, 5, 13])
def test_every_band_shows(count):
    for band in range(count):
        bands = np.full((40, 56, count), 1000, np.uint16)
        bands[..., band] += SHAPE
        if count > 4:  # its negative is mixed into the same colour
            bands[..., (band + 3) % count] += 255 - SHAPE
        stored = tiff(bands, photometric="minisblack", planarconfig="contig")
        for item in (
            stored,
            tiff(bands, photometric="minisblack"),
            bands,
            bands.transpose(2, 0, 1),
        ):
            picture = np.asarray(decode_image(item), int)
            assert np.abs(picture[20, 30] - picture[0, 0]).max() > 10


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_frames_that_differ_are_not_read_as_one(kind):
    options = {"kind": kind, "save_all": True, "lossless": True}
    assert_shows(saved(SHAPE, SHAPE, **options), SHAPE)
    with pytest.raises(UnreadableItem, match=r"it holds 2 (pages|frames)"):
        decode_image(saved(SHAPE, 255 - SHAPE, **options))


def test_previews_are_not_frames():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(GREY, metadata=None)
        writer.write(GREY[::5, ::5], subfiletype=1, metadata=None)
    assert_shows(file.getvalue(), GREY)
    assert_shows(saved(SHAPE, 255 - SHAPE, kind="MPO", save_all=True, quality=100), SHAPE, 3)
    with pytest.raises(UnreadableItem, match="2 pages"):
        decode_image(tiff(GREY, GREY[:30]))


@pytest.mark.parametrize(("ink", "background"), [(255, 0), (240, 0), (0, 255), (128, 255)])
def test_a_shape_that_is_only_in_alpha(ink, background):
    pixels = np.dstack([np.full((40, 56, 3), ink, np.uint8), SHAPE])
    deep, faint = pixels.astype(np.uint16) * 257, pixels // np.uint8([1, 1, 1, 255])
    multiplied = pixels * (SHAPE[..., None] // 255)
    for item in (
        pixels,
        pixels / 255,
        saved(pixels),
        saved(pixels[..., 2:]),
        saved(pixels, kind="GIF"),
        saved(faint),
        bytes(imagecodecs.png_encode(deep)),
        tiff(deep, photometric="rgb", extrasamples=["unassalpha"]),
        tiff(multiplied, photometric="rgb", extrasamples=["assocalpha"]),
    ):
        assert_shows(item, np.where(SHAPE, ink, background))


def test_the_background_hides_nothing():
    draw = ImageDraw.Draw(logo := Image.new("RGBA", (60, 30)))
    draw.rectangle((2, 2, 27, 27), "black")
    draw.rectangle((13, 13, 16, 16), "white")
    assert decode_image(logo).getpixel((0, 0)) == (255, 255, 255)
    draw.line((35, 15, 55, 15), "white")
    assert decode_image(logo).getpixel((0, 0)) == (128, 128, 128)
    assert_shows(saved(np.dstack([COLOUR, 0 * SHAPE])), COLOUR)


def test_a_large_jpeg_is_decoded_small():
    file = saved(np.zeros((800, 1600, 3), np.uint8), kind="JPEG")
    assert decode_image(file, 100).size == (200, 100)
