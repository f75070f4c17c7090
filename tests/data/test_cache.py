import os
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same, stored
from PIL import Image

import everlearn
from everlearn.data import decoding, source
from everlearn.data.decoding import decode_to_disk
from everlearn.data.opening import open_data
from everlearn.data.source import PixelFile, Source
from everlearn.modalities.image import Preprocessing

SQUARE = Preprocessing(size=16, resize=16, mean=(0, 0, 0), std=(1, 1, 1))
CPU = torch.device("cpu")


@pytest.fixture
def decoded(monkeypatch):
    """The items that were decoded."""
    seen, real = [], decoding.decode_image
    monkeypatch.setattr(decoding, "decode_image", lambda *a: seen.append(a[0]) or real(*a))
    return seen


def pixels(folder, out, cache, rendering=SQUARE):
    decode_to_disk(open_data(folder), out, {"plain": rendering}, 32, cache)
    return Source.open(out, "plain", CPU, often=True).pixels


def test_the_cache_notices_changed_new_and_deleted_files(tmp_path, photos, decoded):
    folder, cache = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "cache"
    pixels(folder, tmp_path / "first", cache)
    changed, deleted, *_ = sorted(folder.rglob("*.png"))
    times = changed.stat()
    Image.new("RGB", (50, 20), "red").save(changed)
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    deleted.rename(added := folder / "new.png")
    decoded.clear()
    again = pixels(folder, tmp_path / "second", cache)
    assert sorted(decoded) == [changed, added]
    assert_same(again, pixels(folder, tmp_path / "fresh", None))


def test_other_sizes_and_damage_do_not_use_the_cache(tmp_path, photos):
    first = pixels(photos, tmp_path / "a", tmp_path / "cache")
    (file,) = (tmp_path / "cache").rglob("*.rgb")
    larger = SQUARE.model_copy(update={"size": 20, "resize": 20})
    assert pixels(photos, tmp_path / "b", tmp_path / "cache", larger).shape == (48, 20, 20, 3)
    file.write_bytes(b"cut short")
    assert_same(pixels(photos, tmp_path / "c", tmp_path / "cache"), first)


def test_training_from_disk_and_cache_equals_training_from_memory(
    tmp_path, run, photos, monkeypatch
):
    monkeypatch.setattr(source, "LARGEST_IN_MEMORY", 0)
    everlearn.train(photos, tmp_path / "run", settings=TINY | {"cache": str(tmp_path / "cache")})
    assert_same(stored(tmp_path / "run", 1), stored(run, 1))
    assert list((tmp_path / "cache").rglob("canvas.rgb"))


def test_the_next_batch_is_read_ahead(tmp_path, photos, monkeypatch):
    expected = pixels(photos, tmp_path / "a", None)
    on_disk, later = Source.open(tmp_path / "a", "plain", CPU), np.array([9, 2])
    assert_same(on_disk.take(np.array([5, 0]), then=later), expected[[5, 0]])
    monkeypatch.setattr(PixelFile, "read", lambda *_: pytest.fail("it was not read ahead"))
    assert_same(on_disk.take(later), expected[later])


def test_mixed_shapes_and_a_12_megapixel_photo(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, size in enumerate([(4000, 3000), (30, 900), (900, 30), (1, 1), (64, 64)]):
        Image.radial_gradient("L").resize(size).save(folder / f"{number}.jpg")
    result = everlearn.train(folder, tmp_path / "run", settings=TINY)
    assert (result.images, result.skipped) == (5, [])
