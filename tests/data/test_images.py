import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision import transforms

from everlearn.data.images import decode_image
from everlearn.errors import UnreadableItem
from everlearn.modalities.image import Preprocessing

UPRIGHT = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
# What a camera stores for each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(UPRIGHT, -1),
}


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def decoded(item):
    return np.asarray(decode_image(item))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientations_load_upright(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(Image.fromarray(STORED[orientation]), kind, exif=exif)
    assert np.array_equal(decoded(file), UPRIGHT)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("top", [1023, 4095, 65535])
def test_deep_grey_keeps_its_gradation(top, kind):
    ramp = np.linspace(0, top, 256).round().astype(np.uint16)[None]
    greys = decoded(saved(Image.fromarray(ramp), kind))[0, :, 1]
    np.testing.assert_allclose(greys, range(256), atol=0 if top == 65535 else 1)


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGBA", (200, 0, 0, 255), "PNG", (200, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (90, 255), "PNG", (90, 90, 90)),
        ("P", (10, 200, 30), "GIF", (10, 200, 30)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("F", 0.5, "TIFF", (128, 128, 128)),
    ],
)
def test_other_modes_give_sensible_rgb(mode, colour, kind, expected):
    assert decoded(saved(Image.new(mode, (8, 8), colour), kind))[0, 0] == pytest.approx(
        expected, abs=2
    )


def test_arrays_and_tensors_in_any_usual_layout():
    tensor = torch.from_numpy(UPRIGHT).permute(2, 0, 1)
    for item in (UPRIGHT, UPRIGHT / 255, UPRIGHT.astype(int), tensor, tensor / 255):
        assert np.array_equal(decoded(item), UPRIGHT)


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (b"", "empty"),
        (b"plain words", "not an image"),
        (saved(Image.new("RGB", (4, 4)), "EPS"), "not an image"),
        (saved(Image.effect_noise((64, 64), 50), "JPEG")[:900], "truncated"),
        (UPRIGHT / 128 - 1, "not normalised"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros(5), "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_give_their_reason(item, reason):
    with pytest.raises(UnreadableItem, match=reason):
        decode_image(item)


@pytest.mark.parametrize("size", [(50, 50), (91, 40), (20, 63)])
def test_preprocessing_equals_resize_then_centre_crop(size):
    image = Image.fromarray(UPRIGHT).resize(size)
    ours = Preprocessing(size=28, resize=32, mean=(0, 0, 0), std=(1, 1, 1)).fit(image)
    resized = transforms.Resize(32, transforms.InterpolationMode.BICUBIC)(image)
    assert np.abs(np.asarray(ours, int) - np.asarray(transforms.CenterCrop(28)(resized))).max() <= 2


def test_an_odd_exif_tag_does_not_spoil_a_photo():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "ab"})
    file = saved(Image.fromarray(STORED[6]), "JPEG", exif=exif)
    # Renumber the text tag as ResolutionUnit, which should be a number.
    assert decoded(file.replace(b"\x01\x0f\x00\x02", b"\x01\x28\x00\x02")).shape == UPRIGHT.shape


def test_heic_loads_upright_or_names_its_extra(tmp_path, monkeypatch):
    picture, exif = Image.linear_gradient("L").resize((64, 32)).convert("RGB"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.save(path := tmp_path / "IMG_1.HEIC", exif=exif.tobytes(), quality=95)
    upright = picture.transpose(Image.Transpose.ROTATE_270)
    np.testing.assert_allclose(np.float32(decode_image(path)), np.float32(upright), atol=8)
    monkeypatch.setattr("everlearn.data.images.FORMATS", ("JPEG",))
    with pytest.raises(UnreadableItem, match=r"everlearn\[heic\]"):
        decode_image(path)
