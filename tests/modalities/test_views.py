import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from everlearn import EverlearnError
from everlearn.modalities.augmentation import VIEWS, Augmentation
from everlearn.modalities.geometry import draw_boxes, orientations, reorient
from everlearn.settings import ViewSettings

STRONG = ViewSettings(
    crop_area=(0.08, 1),
    brightness=0.8,
    contrast=0.8,
    saturation=0.8,
    hue=0.5,
    grey=0.2,
    blur=(0.5, 0.0),
    solarise=(0.0, 0.5),
)


def one_by_one(pixels, draw, row, size):
    left, top, width, height = map(int, draw.boxes[row])
    image = pixels[row].permute(2, 0, 1) / 255
    image = tv.resized_crop(
        image, top, left, height, width, [size, size], InterpolationMode.BICUBIC
    )
    image = image.clamp(0, 1)
    changes = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]
    amounts = [*draw.factors[row], draw.turns[row]]
    for index in draw.order[row]:
        image = changes[index](image, float(amounts[index]))
    if draw.grey[row]:
        image = tv.rgb_to_grayscale(image, 3)
    if draw.sigma[row]:
        image = tv.gaussian_blur(image, [13, 13], [float(draw.sigma[row])] * 2)
    if draw.solarise[row]:
        image = tv.solarize(image, 128 / 255)
    return tv.hflip(image) if draw.flip[row] else image


@pytest.mark.parametrize(("side", "size"), [(32, 32), (60, 20), (16, 40)])
@pytest.mark.parametrize("view", [0, 1])
def test_a_batch_equals_torchvision_image_by_image(side, size, view):
    rng = np.random.default_rng(side)
    pixels = torch.from_numpy(rng.integers(0, 256, (96, side, side, 3), dtype=np.uint8))
    pixels[0], pixels[1], pixels[2, ..., 1] = 0, 77, pixels[2, ..., 2]  # hue's edge cases
    augmentation = Augmentation(STRONG, size)
    draw = augmentation.draw(np.ones(96), side, view, rng)
    expected = torch.stack([one_by_one(pixels, draw, row, size) for row in range(96)])
    torch.testing.assert_close(augmentation.apply(pixels, draw), expected, atol=4e-3, rtol=0)


@pytest.mark.parametrize(("width", "height"), [(500, 500), (800, 400), (100, 1500)])
def test_crops_are_distributed_as_torchvisions_are(width, height):
    torch.manual_seed(0)
    image = torch.empty(1, height, width)
    theirs = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    ours = draw_boxes(np.random.default_rng(0), np.full(1500, width / height), (0.08, 1))
    ours = (ours * [width, height, width, height]).round()[:, [1, 0, 3, 2]]
    for mine, other in zip(ours.T, np.array(theirs).T, strict=True):
        assert np.quantile(mine, [0.2, 0.5, 0.8]) == pytest.approx(
            np.quantile(other, [0.2, 0.5, 0.8]), abs=15
        )


def test_every_image_has_its_own_parameters():
    rng = np.random.default_rng(0)
    copies = torch.from_numpy(rng.integers(0, 256, (1, 32, 32, 3), dtype=np.uint8)).repeat(
        40, 1, 1, 1
    )
    views = torch.cat(Augmentation(STRONG, 32)(copies, np.ones(40), rng))
    assert len(views.flatten(1).unique(dim=0)) == 80


def test_chances_are_as_set():
    draw = Augmentation(STRONG, 32).draw(np.ones(5000), 32, 0, np.random.default_rng(0))
    rates = [np.mean(x != 0) for x in (draw.turns, draw.grey, draw.sigma, draw.solarise, draw.flip)]
    assert rates == pytest.approx([0.8, 0.2, 0.5, 0, 0.5], abs=0.03)


@pytest.mark.parametrize(("degrees", "upside_down"), [(90, False), (0, True), (-30, True)])
def test_rotations_equal_torchvisions(degrees, upside_down):
    images = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    matrices = orientations(np.array([degrees]), np.array([upside_down]))
    ours = reorient(images, torch.tensor(matrices, dtype=torch.float32))
    theirs = tv.rotate(
        tv.vflip(images) if upside_down else images, degrees, InterpolationMode.BILINEAR
    )
    torch.testing.assert_close(ours[..., 6:-6, 6:-6], theirs[..., 6:-6, 6:-6], atol=1e-4, rtol=0)


def test_each_image_is_turned_by_its_own_angle_with_no_blank_corner():
    settings = ViewSettings(rotate=0.5, rotate_degrees=40, vertical_flip=0.2, jitter=0)
    augmentation = Augmentation(settings, 16)
    draw = augmentation.draw(np.ones(2000), 16, 0, np.random.default_rng(0))
    assert [np.mean(draw.degrees != 0), draw.upside_down.mean()] == pytest.approx(
        [0.5, 0.2], abs=0.03
    )
    assert [draw.degrees.min(), draw.degrees.max()] == pytest.approx([-40, 40], abs=1)
    assert (
        augmentation.apply(torch.full((2000, 16, 16, 3), 255, dtype=torch.uint8), draw).min() > 0.99
    )


def test_a_users_view_gets_the_batch_and_repeats_with_the_seed(monkeypatch):
    own = {
        "fill": lambda images, rng: images * 0 + rng.random(),
        "cut": lambda images, rng: images[1:],
    }
    monkeypatch.setattr(VIEWS, "_entries", own)

    def views(name):
        augmentation = Augmentation(ViewSettings(extra=[name]), 16)
        return augmentation(torch.zeros(4, 16, 16, 3).byte(), np.ones(4), np.random.default_rng(0))

    assert len(torch.cat(views("fill") + views("fill")).unique()) == 2
    with pytest.raises(EverlearnError, match="'cut' must return"):
        views("cut")
