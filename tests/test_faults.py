"""Each fault leaves the last good state usable, and says what to do."""

import shutil
from contextlib import contextmanager

import pytest
from helpers import assert_same, interrupt_at, make_images, stored

import everlearn
from everlearn import EverlearnError
from everlearn.runs.folder import RunFolder

NEW = make_images(4, 100, seed=4)[0]


@contextmanager
def no_room_past(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("room", "is_staged"), [(10_000, False), (1_000_000, True)])
def test_a_full_disk_during_an_update(tmp_path, run, room, is_staged, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    with no_room_past(room), pytest.raises(EverlearnError, match="free space"):
        everlearn.update(copy, NEW[:48])
    assert_same(stored(copy, RunFolder(copy).newest), stored(run, 2))
    assert (everlearn.resume(copy) if is_staged else everlearn.update(copy, NEW[:48])).version == 3


def test_a_full_disk_under_an_index(tmp_path, run, photos, capsys):
    index, query = (
        everlearn.index(f"{run}@1", photos, tmp_path / "index"),
        photos / "class0/000.png",
    )
    before = everlearn.search(index, query)
    with no_room_past(100_000):
        with pytest.raises(EverlearnError, match="free space"):
            everlearn.add(index, NEW)
        with pytest.raises(EverlearnError, match="free space"):
            everlearn.upgrade(index, run, NEW)
    assert everlearn.search(index, query) == before
    assert everlearn.add(index, NEW).total == 448


def test_a_damaged_checkpoint(tmp_path, run, photos, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "run")
    with interrupt_at(monkeypatch, task=3, step=5):
        everlearn.update(copy, photos)
    (checkpoint := RunFolder(copy).checkpoint_path(3)).write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(EverlearnError, match="Delete it and resume"):
        everlearn.resume(copy)
    checkpoint.unlink()
    assert everlearn.resume(copy).version == 3


@pytest.mark.parametrize("pattern", ["items.sqlite", "states/*/*/values"])
def test_a_damaged_index(tmp_path, run, photos, pattern):
    index = everlearn.index(run, photos, tmp_path / "index").index
    for file in index.glob(pattern):
        file.write_bytes(file.read_bytes()[:99])
    with pytest.raises(EverlearnError, match="restore a backup"):
        everlearn.search(index, photos)


@pytest.mark.parametrize("name", ["timm/test_resnet.r160_in1k", "someone/some-model"])
def test_a_failed_download_replaces_nothing(tmp_path, run, photos, name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(EverlearnError, match="Check the name and the connection"):
        everlearn.train(photos, copy, backbone=name, overwrite=True)
    assert RunFolder(copy).newest == 2
