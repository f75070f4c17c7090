"""With --overwrite, the old run stands until the new one is finished."""

import itertools
import shutil

import numpy as np
import pytest
from helpers import TINY, assert_same, interrupt_at, make_images, stored

import everlearn
from everlearn import EverlearnError, storage
from everlearn.runs import folder

IMAGES = make_images(4, 8, seed=7)[0]
DIVERGING = TINY | {"optimizer": {"name": "sgd", "lr": 1e30}, "epochs": 5}


@pytest.fixture
def old(tmp_path, run):
    return shutil.copytree(run, tmp_path / "run")


def test_divergence_leaves_the_old_run(old, run, capsys):
    with pytest.raises(EverlearnError, match="not finite"):
        everlearn.train(IMAGES, old, settings=DIVERGING, overwrite=True)
    assert "still holds its earlier versions" in capsys.readouterr().err
    assert np.array_equal(everlearn.load(old).encode(IMAGES), everlearn.load(run).encode(IMAGES))
    with pytest.raises(EverlearnError, match="--discard-unfinished"):
        everlearn.update(old, IMAGES)
    assert everlearn.update(old, IMAGES, discard_unfinished=True).version == 3
    assert everlearn.resume(old).version == 3


def test_an_interrupted_experiment_replaces_the_run_on_resume(old, run, photos, monkeypatch):
    with interrupt_at(monkeypatch, task=2, step=1):
        everlearn.experiment("demo", photos, photos, old, tasks=3, settings=TINY, overwrite=True)
    assert_same(stored(old, 1), stored(run, 1))
    result = everlearn.resume(old)
    assert (result.run, result.versions, everlearn.Run(old).versions) == (old, [1, 2, 3], [1, 2, 3])
    assert not list(old.glob("*replacement*"))


def test_the_change_over_can_stop_anywhere(tmp_path, run, monkeypatch):
    new = everlearn.train(IMAGES, tmp_path / "new", settings=TINY).run
    vectors, real = everlearn.load(new).encode(IMAGES[:2]), storage.remove
    for stop in itertools.count():
        old, calls = shutil.copytree(run, tmp_path / str(stop)), itertools.count()
        shutil.copytree(new, old / "replacement")

        def remove(path, stop=stop, calls=calls):
            if next(calls) >= stop:
                raise KeyboardInterrupt
            real(path)

        with monkeypatch.context() as patch:
            patch.setattr(storage, "remove", remove)
            try:
                with folder.finishing(old):
                    pass
                break
            except KeyboardInterrupt:
                pass
        assert np.array_equal(everlearn.load(old).encode(IMAGES[:2]), vectors)
        assert everlearn.resume(old).version == 1
        assert {p.name for p in old.iterdir()} == {p.name for p in new.iterdir()}
        assert_same(stored(old, 1), stored(new, 1))
    assert stop > 5


def test_an_interrupted_sweep_leaves_the_old_table(tmp_path, other_photos, monkeypatch):
    def sweep(seed):
        options = {"settings": TINY, "tasks": 2, "epochs": 1, "seed": seed, "overwrite": True}
        return everlearn.experiment("demo", other_photos, other_photos, tmp_path / "s", **options)

    table = sweep("0,1").table
    with interrupt_at(monkeypatch, task=2, step=0):
        sweep("2,3")
    assert (tmp_path / "s/table.md").read_text() == table
    everlearn.load(tmp_path / "s/runs/simclr-cassle-1")
    result = everlearn.resume(tmp_path / "s")
    assert result.files[0].read_text() == result.table
    assert sorted(run.name[-1] for run in tmp_path.glob("s/runs/*")) == ["2", "3"]


@pytest.mark.parametrize("name", [".notes", "versions/notes.txt", "versions/1/plot.png"])
def test_a_users_file_inside_a_run_is_never_deleted(old, name):
    (old / name).write_text("mine")
    with pytest.raises(EverlearnError, match=f"also holds '{name}'"):
        everlearn.train(IMAGES, old, settings=TINY, overwrite=True)
