"""Where settings come from, as a dry run shows it."""

import shutil

from helpers import TINY, make_images

import everlearn
from everlearn.runs.folder import RunFolder
from everlearn.settings import flatten


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_each_value_names_its_source(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("EVERLEARN_DEVICE", "cpu")
    (recipe := tmp_path / "mine.yaml").write_text("optimizer: {lr: 0.01}\nseed: 1")
    before = files_of(tmp_path)
    dry = everlearn.train(
        photos, tmp_path / "run", recipe=recipe, seed=2, batch_size=99, dry_run=True
    )
    (choices,) = dry.settings.values()
    assert {choice.name: (choice.value, choice.source) for choice in choices}.items() >= {
        "seed": (2, "you"),
        "optimizer.lr": (0.01, f"recipe {recipe}"),
        "optimizer.name": ("muon", "backbone widenet"),
        "backbone": ("widenet", "the device"),
        "epochs": (100, "the data and the device"),
        "batch_size": (48, "cut to fit the data and the devices"),
        "method_options.temperature": (0.1, "built in"),
    }.items()
    assert ["seed", "2", "you"] in [line.split() for line in str(dry).splitlines()]
    assert files_of(tmp_path) == before


def test_a_dry_update_shows_what_the_real_one_uses(tmp_path, run):
    copy, few = shutil.copytree(run, tmp_path / "run"), make_images(1, 4, seed=5)[0]
    before = files_of(tmp_path)
    (choices,) = everlearn.update(copy, few, epochs=1, dry_run=True).settings.values()
    assert files_of(tmp_path) == before
    sources = {choice.name: choice.source for choice in choices}
    assert sources["optimizer.backbone_lr_scale"].startswith("gentle")
    assert (sources["epochs"], sources["backbone"]) == ("you", "the run")

    everlearn.update(copy, few, epochs=1)
    used = RunFolder(copy).plan.tasks[-1].settings.model_dump(mode="json")
    assert {choice.name: choice.value for choice in choices} == flatten(used)


def test_a_dry_experiment_or_sweep_lists_every_version(tmp_path, photos):
    def versions(**options):
        options |= {"settings": TINY, "tasks": 2, "dry_run": True}
        return everlearn.experiment("demo", photos, photos, tmp_path / "out", **options).settings

    assert list(versions()) == [f"version {n}, on 24 items of task {n}" for n in (1, 2)]
    assert len(versions(strategy="cassle,joint")) == 3
    assert not list(tmp_path.iterdir())
