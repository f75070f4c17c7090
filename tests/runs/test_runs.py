"""The run folder: versions, updates, interruptions."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    assert_same,
    command,
    cosines,
    interrupt_at,
    make_images,
    run_command,
    stored,
)

import everlearn
from everlearn import EverlearnError
from everlearn.runs.folder import RunFolder, locked
from everlearn.training.learner import Learner
from everlearn.training.loop import Checkpoint


@pytest.fixture
def copy(tmp_path, run):
    return shutil.copytree(run, tmp_path / "copy")


def test_an_update_in_a_new_process_needs_no_old_data(tmp_path, run, photos, other_photos):
    old = shutil.copytree(photos, tmp_path / "old")
    everlearn.train(old, tmp_path / "run", settings=TINY)
    shutil.rmtree(old)
    done = run_command("update", tmp_path / "run", other_photos, "--json")
    assert json.loads(done.stdout)["version"] == 2
    assert_same(stored(tmp_path / "run", 2), stored(run, 2))


def test_resume_after_sigkill_is_exact(tmp_path, photos):
    everlearn.train(photos, tmp_path / "whole", method="byol", settings=TINY)
    killed = shutil.copytree(tmp_path / "whole", tmp_path / "killed")
    everlearn.update(tmp_path / "whole", photos, epochs=30)

    data = shutil.copytree(photos, tmp_path / "data")
    arguments = ("update", killed, data, "--epochs", 30, "--set", "checkpoint_seconds=0")
    with subprocess.Popen(command(*arguments)) as process:
        while process.poll() is None and not list(killed.glob("pending/checkpoint-*")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    shutil.rmtree(data)
    with (killed / "metrics.jsonl").open("a") as file:
        file.write('{"version": 2, "st')
    assert everlearn.resume(killed).version == 2
    assert_same(stored(killed, 2), stored(tmp_path / "whole", 2))
    steps = [
        [line["step"] for line in RunFolder(run).metrics()] for run in (killed, tmp_path / "whole")
    ]
    assert steps[0] == steps[1]


def test_an_interrupted_experiment_resumes_to_the_same_scores(
    tmp_path, photos, other_photos, monkeypatch
):
    def start(name):
        settings = TINY | {"optimizer": {"name": "lars", "lr": 0.1}, "epochs": 24, "tasks": 2}
        return everlearn.experiment(
            "cifar100-quick", photos, other_photos, tmp_path / name, settings=settings
        )

    with interrupt_at(monkeypatch, task=2, step=22):
        start("broken")
    assert Checkpoint.read(RunFolder(tmp_path / "broken").checkpoint_path(2)).step == 20
    resumed, whole = everlearn.resume(tmp_path / "broken"), start("whole")
    assert_same(stored(resumed.run, 2), stored(whole.run, 2))
    assert np.shape(resumed.accuracy_matrix) == (2, 2)
    assert resumed.random_accuracy == whole.random_accuracy


def test_an_unfinished_update_is_resumed_or_discarded(copy, photos, monkeypatch):
    with interrupt_at(monkeypatch, task=3, step=1):
        everlearn.update(copy, photos)
    assert everlearn.load(copy).encode(photos).shape == (48, 512)
    with pytest.raises(EverlearnError, match="unfinished work"):
        everlearn.update(copy, photos)
    (copy / "pending/checkpoint-3.safetensors").write_bytes(b"junk")
    with pytest.raises(EverlearnError, match="Delete it and resume"):
        everlearn.resume(copy)
    assert everlearn.update(copy, photos, discard_unfinished=True, strategy="finetune").version == 3


def test_versions_stay_usable(run, photos):
    first, second, newest = (
        everlearn.load(m).encode(photos) for m in (f"{run}@1", f"{run}@2", run)
    )
    assert np.array_equal(second, newest)
    assert not np.allclose(first, second)
    with pytest.raises(EverlearnError, match="no version 3"):
        everlearn.load(f"{run}@3")


def test_a_vector_does_not_depend_on_its_batch_mates(run):
    pixels, _ = make_images(4, 5, seed=3)
    encoder = everlearn.load(run)
    alone = np.concatenate([encoder.encode(image) for image in pixels])
    assert cosines(alone, encoder.encode(pixels[::-1])[::-1]).min() > 0.9999


def test_a_finished_run_holds_no_images_and_no_pickles(run):
    suffixes = {path.suffix for path in run.rglob("[!.]*") if path.is_file()}
    assert suffixes == {".json", ".jsonl", ".yaml", ".safetensors"}
    assert not (run / "pending").exists()


def test_nothing_written_is_a_pickle(tmp_path, run, photos, monkeypatch):
    everlearn.boost(run, photos, tmp_path / "encoder", features="kl")
    everlearn.index(tmp_path / "encoder", photos, tmp_path / "index")
    everlearn.embed(run, photos, tmp_path / "vectors.npy")
    everlearn.export(run, tmp_path / "export.safetensors")
    with interrupt_at(monkeypatch, task=1, step=5):
        everlearn.train(
            photos, tmp_path / "run", settings=TINY | {"cache": str(tmp_path / "cache")}
        )
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        if path.suffix == ".npy":
            np.load(path, allow_pickle=False)
        # torch.save writes a zip file.
        assert not path.read_bytes().startswith((b"PK\x03\x04", b"\x80\x04\x95", b"\x80\x05\x95"))


def test_saved_settings_repeat_the_run(tmp_path, photos):
    everlearn.train(photos, tmp_path / "a", settings=TINY, seed=4)
    state = torch.get_rng_state()
    everlearn.train(photos, tmp_path / "b", recipe=tmp_path / "a/settings.yaml")
    assert_same(stored(tmp_path / "a", 1), stored(tmp_path / "b", 1))
    assert torch.equal(state, torch.get_rng_state())


def test_nothing_is_overwritten_by_accident(copy, tmp_path, photos):
    with pytest.raises(EverlearnError, match="--overwrite"):
        everlearn.train(photos, copy)
    with pytest.raises(EverlearnError, match="never replaced"):
        everlearn.train(photos, photos, overwrite=True)
    with pytest.raises(EverlearnError, match="at least 2"):
        everlearn.train(make_images(1, 1, seed=0)[0], copy, overwrite=True)
    mine = shutil.copytree(photos, copy / "photos")
    with pytest.raises(EverlearnError, match="also holds 'photos'"):
        everlearn.train(mine, copy, overwrite=True)
    shutil.rmtree(mine)
    (copy / ".replacement.0a1b2c3d.partial" / "pending").mkdir(parents=True)  # left by a kill
    assert RunFolder(copy).newest == 2
    everlearn.train(photos, copy, settings=TINY, overwrite=True)
    assert RunFolder(copy).newest == 1
    assert not list(tmp_path.rglob("*.partial"))


def test_one_command_at_a_time(copy, photos):
    with locked(copy), pytest.raises(EverlearnError, match="Another command"):
        everlearn.update(copy, photos)


def test_a_newer_format_is_refused(copy):
    plan = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(plan | {"format_version": 99}))
    with pytest.raises(EverlearnError, match="Upgrade everlearn"):
        everlearn.resume(copy)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"strategy": "joint"}, "needs the old data"), ({"image_size": 64}, "cannot change")],
)
def test_impossible_updates(copy, photos, changes, message):
    with pytest.raises(EverlearnError, match=message):
        everlearn.update(copy, photos, settings=changes)


def test_the_run_object_does_what_the_verbs_do(tmp_path, run, photos, other_photos, monkeypatch):
    real, built = Learner.__init__, []
    monkeypatch.setattr(Learner, "__init__", lambda *a: built.append(real(*a)))
    mine = everlearn.Run(tmp_path / "run")
    mine.create(photos, **TINY)
    mine.update(other_photos)
    assert (mine.versions, mine.default_version, len(built)) == ([1, 2], 2, 2)
    assert_same(stored(mine.path, 2), stored(run, 2))
    for ours, name in ((mine.encoder(1), f"{mine.path}@1"), (mine.encoder(), mine)):
        assert np.array_equal(ours.encode(photos), everlearn.load(name).encode(photos))
