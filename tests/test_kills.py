"""SIGKILL at random moments. EVERLEARN_KILLS sets how many for each command."""

import multiprocessing
import os
import shutil
import time

import numpy as np
import pytest
from helpers import TINY, assert_same, make_images, stored, vectors_in

import everlearn
from everlearn.encoders.run_layout import RUN_FORMAT
from everlearn.runs.folder import RunFolder

KILLS = int(os.environ.get("EVERLEARN_KILLS", 3))
NEW = make_images(4, 16, seed=4)[0]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a fork server")


def call(started, verb, arguments, options):
    started.set()
    getattr(everlearn, verb)(*arguments, **options)


def killed(original, folder, verb, *arguments, **options):
    """First leave `folder` as the whole command does, then as each kill does."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "everlearn.runs.run", "torch._dynamo", "everlearn.indexing.filling"]
    )
    seconds = 60
    for share in [None, *np.random.default_rng(0).random(KILLS)]:
        shutil.rmtree(folder, ignore_errors=True)
        if original:
            shutil.copytree(original, folder)
        started = context.Event()
        (process := context.Process(target=call, args=(started, verb, arguments, options))).start()
        assert started.wait(60)
        begun = time.monotonic()
        process.join(seconds * (share or 1))
        process.kill()
        process.join()
        if share is None:
            assert process.exitcode == 0
            seconds = time.monotonic() - begun
        yield


def test_train(tmp_path, photos, run):
    folder = tmp_path / "run"
    for _ in killed(
        None, folder, "train", photos, folder, settings=TINY | {"checkpoint_seconds": 0}
    ):
        everlearn.resume(folder) if RUN_FORMAT.holds(folder) else everlearn.train(
            photos, folder, settings=TINY
        )
        assert_same(stored(folder, 1), stored(run, 1))
        assert list(tmp_path.iterdir()) == [folder]


def test_train_over_a_run(tmp_path, run, other_photos):
    folder, whole = tmp_path / "run", None
    options = {"settings": TINY | {"checkpoint_seconds": 0}, "overwrite": True}
    for _ in killed(run, folder, "train", other_photos, folder, **options):
        everlearn.load(folder)
        if everlearn.resume(folder).version == 2:  # killed before the new run had a plan
            assert_same(stored(folder, 2), stored(run, 2))
        else:
            assert_same(stored(folder, 1), whole := whole or stored(folder, 1))


def test_update(tmp_path, run):
    folder, whole = tmp_path / "run", None
    for _ in killed(run, folder, "update", folder, NEW, settings={"checkpoint_seconds": 0}):
        assert_same(stored(folder, 2), stored(run, 2))
        everlearn.resume(folder) if len(RunFolder(folder).plan.tasks) == 3 else everlearn.update(
            folder, NEW
        )
        assert_same(stored(folder, 3), whole := whole or stored(folder, 3))


@pytest.mark.parametrize("verb", ["add", "upgrade"])
def test_an_index(tmp_path, run, photos, verb):
    original, folder = (
        everlearn.index(f"{run}@1", photos, tmp_path / "first").index,
        tmp_path / "index",
    )
    arguments, whole = (folder, NEW) if verb == "add" else (folder, run, NEW), None
    for _ in killed(original, folder, verb, *arguments):
        query = photos / "class0/000.png"
        assert everlearn.search(folder, query).results[0].id == str(query)
        if len(everlearn.Index(folder).store.states()) == 1:
            getattr(everlearn, verb)(*arguments)
        items = vectors_in(folder)
        whole = whole or items
        assert items[0] == whole[0]
        np.testing.assert_allclose(items[1], whole[1], atol=1e-3)
