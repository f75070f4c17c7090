"""Masks as people save them, against the classes they were drawn from."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from everlearn.data.legend import COLOURED, NO_CLASS, OUR_PALETTE, Legend

PLACES = np.zeros((48, 64), np.uint8)
PLACES[8:30, 10:30], PLACES[20:44, 30:56] = 1, 2
COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 0, 200]], np.uint8)
ImageDraw.Draw(DISC := Image.new("L", (64, 48))).ellipse((10, 8, 50, 40), 255)


@pytest.fixture
def read(tmp_path):
    def call(*masks):
        paths = [tmp_path / f"{number}.png" for number in range(len(masks))]
        for mask, path in zip(masks, paths, strict=True):
            (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(path)
        return list(map(Legend.of(paths).read, paths))

    return call


def indexed(indices, palette):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.ravel(palette).tolist())
    return picture


@pytest.mark.parametrize("speck", [254, 128, 1])
def test_a_speck_in_a_black_and_white_mask(read, speck):
    mask = np.array(DISC)
    mask[(24, 30) if speck > 127 else (2, 2)] = speck
    assert np.array_equal(read(mask, DISC), [DISC, DISC])


@pytest.mark.parametrize("smoothing", ["BILINEAR", "BOX", "LANCZOS"])
@pytest.mark.parametrize("size", [(32, 24), (90, 70), (512, 384)])
def test_a_smoothed_black_and_white_mask(read, size, smoothing):
    smoothed = np.array(DISC.resize(size, Image.Resampling[smoothing]))
    assert np.array_equal(read(smoothed)[0], (smoothed > 127) * 255)


@pytest.mark.parametrize("drawn", [COLOURS, np.uint8([0, 128, 255]), np.uint8([1, 4, 9])])
def test_blends_between_several_classes_are_no_class(read, drawn, capsys):
    exact, smoothed = (
        read(Image.fromarray(drawn[PLACES]).resize((100, 75), resampling))[0]
        for resampling in (Image.Resampling.NEAREST, Image.Resampling.BILINEAR)
    )
    assert set(smoothed.flat) == {NO_CLASS, *exact.flat}
    assert (smoothed == exact).mean() > 0.85
    assert "0.png" in capsys.readouterr().err


def test_thin_classes_and_single_points_beside_void_are_kept(read):
    crack, points = np.zeros((2, 48, 64), np.uint8)
    crack[range(40), range(40)], crack[:, -9:] = 1, 255
    points[:], points[[5, 15, 25], 9] = 255, [0, 1, 2]
    for mask in (crack, points):
        assert np.array_equal(read(mask)[0], mask)


def test_palettes_in_different_orders_are_read_by_colour(read):
    orders = [np.array(order) for order in ([0, 1, 2], [2, 0, 1], [0, 2, 1])]
    masks = [indexed(order.argsort()[PLACES], COLOURS[order]) for order in orders]
    expected = np.array([0, COLOURED + 0xC80000, COLOURED + 0xC8])[PLACES]
    assert np.array_equal(read(*masks), [expected] * 3)
    assert np.array_equal(read(masks[0], COLOURS[PLACES]), [expected] * 2)
    each = [indexed(place == PLACES, COLOURS[[0, place]]) for place in (1, 2)]
    assert np.array_equal(sum(read(*each)), expected)


def test_indices_under_one_palette_are_class_numbers(read):
    numbers = np.uint8([0, 15, 255])[PLACES]
    palette = np.random.default_rng(0).integers(256, size=(256, 3))
    masks = [indexed(numbers, palette), indexed(numbers, OUR_PALETTE), numbers]
    assert np.array_equal(read(masks[0], *masks), [numbers] * 4)


def test_black_and_white_in_any_mode(read):
    on_nothing = [np.dstack([np.full((48, 64, 3), ink, np.uint8), DISC]) for ink in (0, 255)]
    assert np.array_equal(read(DISC, DISC.convert("1"), *on_nothing), [DISC] * 4)
