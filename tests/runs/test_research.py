"""Rotations, pairs, sweeps over settings, and the protocols that go beyond a probe."""

import csv
import json

import numpy as np
import pytest
from helpers import TINY, assert_same, make_images, stored, write_images
from PIL import Image
from typer.main import get_command

import everlearn
from everlearn import EverlearnError
from everlearn.cli.app import app
from everlearn.modalities.augmentation import VIEWS, Augmentation
from everlearn.modalities.loader import Loader
from everlearn.runs.defaults import resolve
from everlearn.runs.domains import _name
from everlearn.runs.experiments import published_figure
from everlearn.runs.grids import combinations
from everlearn.settings import merge
from everlearn.training.optimizers import learning_rate, peak_rate
from everlearn.training.trainer import Trainer
from everlearn.web import run_chart

TRAIN, TEST = make_images(4, 8, seed=0), make_images(4, 6, seed=1)


def experiment(out, settings=None, **options):
    settings = TINY | {"tasks": 2, "epochs": 1, "batch_size": 8} | (settings or {})
    return everlearn.experiment(train=TRAIN, test=TEST, out=out, settings=settings, **options)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("optimizer.lr", [0.1, 0.2, 0.1], [0.1, 0.2]),
        ("optimizer.lr", "0.1, 0.2", ["0.1", "0.2"]),
        ("protocol", "knn,linear", ["knn", "linear"]),
        ("seed", range(2), [0, 1]),
        ("cache", "a,b", ["a,b"]),
        ("backbone", ["convnet", "widenet"], ["convnet", "widenet"]),
        ("views.crop_area", [0.2, 1], [[0.2, 1]]),
        ("views.crop_area", [[0.2, 1], [0.5, 1]], [[0.2, 1], [0.5, 1]]),
        ("method_options.hidden", [], [[]]),
        ("method_options.hidden", [[], [8, 8]], [[], [8, 8]]),
        ("domains", ["a", "b"], [["a", "b"]]),
        ("resizing.value_range", [0, 9], [[0, 9]]),
    ],
)
def test_a_list_is_several_values_unless_the_setting_takes_it(name, value, expected):
    assert [run[name] for run in combinations(merge({}, {name: value}))] == expected


def test_a_sweep_over_any_setting_with_its_tables_and_chart(tmp_path):
    settings = {"strategy_options.weight": [1, 5], "score_every_task": False, "protocol": "knn"}
    sweep = experiment(tmp_path / "s", settings, strategy="finetune,cassle", seed=[0, 1])
    assert len(list(tmp_path.glob("s/runs/*"))) == 3 * 2  # fine-tuning has no weight
    alone = [
        experiment(tmp_path / str(n), settings | {"strategy_options.weight": 5}, seed=n)
        for n in (0, 1)
    ]
    swept = tmp_path / "s/runs/simclr-cassle-1-strategy_options.weight=5.0"
    assert_same(stored(swept, 2), stored(alone[1].run, 2))
    starts, ends = zip(
        *((np.mean(r.random_accuracy), r.average_accuracy) for r in alone), strict=True
    )
    start = f"{np.mean(starts):.1f} ± {np.std(starts, ddof=1):.1f}"
    assert f"| untrained | {start} | {start} |" in sweep.table
    assert f"| simclr, strategy_options.weight=5.0 | – | {np.mean(ends):.1f} ± " in sweep.table
    with (tmp_path / "s/table.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["untrained_average_accuracy"]) == pytest.approx(np.mean(starts))

    lines = run_chart._results([tmp_path / "s"])
    drawn = run_chart.draw(lines).axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(drawn, [[0, np.mean(starts)], [2, np.mean(ends)]])
    chart = everlearn.report(tmp_path / "s", alone[0], out=tmp_path / "chart.pdf")
    assert chart.read_bytes().startswith(b"%PDF")
    with pytest.raises(EverlearnError, match="already exists"):
        everlearn.report(tmp_path / "s", out=chart)


def test_a_chart_needs_an_experiment(tmp_path, run):
    with pytest.raises(EverlearnError, match="no finished experiment"):
        everlearn.report(run, out=tmp_path / "chart.png")


def test_runs_that_differ_only_in_scoring_train_once(tmp_path, monkeypatch):
    real, steps = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda self, n: steps.append(n) or real(self, n))
    sweep = experiment(tmp_path / "s", {"tasks": 1, "shots": [1, 8]})
    assert steps == [0, 1, 2, 3]
    for cell, shots in zip(sweep.cells, (1, 8), strict=True):
        run = tmp_path / f"s/runs/simclr-cassle-0-shots={shots}"
        alone = everlearn.evaluate(run, TRAIN, TEST, protocol="linear", shots=shots)
        assert cell.average_accuracy.mean == pytest.approx(alone.accuracy)
    assert sweep.cells[0].untrained != sweep.cells[1].untrained


def test_the_default_vectors_are_scored_beside_the_linear_probe(tmp_path):
    settings = {"projection": {"enabled": True, "width": 12}}
    result = experiment(tmp_path / "run", settings, protocol="vectors")
    known, asked = (everlearn.load(result).encode(images) for images, _ in (TRAIN, TEST))
    known, asked = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (known, asked))
    cosines = asked @ known.T
    weights = np.exp(cosines / 0.07) * (cosines >= np.sort(cosines)[:, [-20]])
    votes = weights @ np.eye(4)[TRAIN[1]]
    assert result.average_accuracy == pytest.approx(100 * np.mean(votes.argmax(1) == TEST[1]))
    raw = experiment(tmp_path / "raw", settings)
    assert result.linear_probe.accuracy_matrix == raw.accuracy_matrix
    assert (result.features, result.linear_probe.features, raw.features) == (12, 512, 512)


def test_fine_tuning_trains_a_copy_of_the_backbone(tmp_path):
    # The classifier all but stands still, so only the backbone can learn the labels.
    probe = {"lr": 1e-9, "epochs": 15, "cosine": True}
    settings = {"tasks": 1, "probe": probe | {"backbone_lr": [1e-9, 0.5]}, "label_fraction": 0.5}
    sweep = experiment(tmp_path / "s", settings, protocol="finetune")
    still, tuned = (cell.average_accuracy.mean for cell in sweep.cells)
    assert sweep.protocol_description == "fine-tuning on 50% of the labels"
    assert tuned > max(60, still + 20)
    assert_same(*(stored(run, 1) for run in tmp_path.glob("s/runs/*")))


def test_unlike_domains_are_scored_on_their_own_classes(tmp_path, capsys):
    arguments = ["experiment", "unlike-domains", "--out", tmp_path / "run", "--json"]
    for name, classes in (("steel", 3), ("birds", 2)):  # both have a class0
        for seed, split in enumerate(("train", "test")):
            arguments += [f"--{split}", write_images(tmp_path / name / split, classes, 8, seed)]
    arguments += [f"--set={name}={value}" for name, value in (TINY | {"protocol": "knn"}).items()]
    get_command(app).main(list(map(str, arguments)), standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert result["tasks"] == ["steel", "birds"]
    sides = [[tmp_path / name / split for name in result["tasks"]] for split in ("train", "test")]
    for accuracy, *data in zip(result["accuracy_matrix"][-1], *sides, strict=True):
        assert accuracy == everlearn.evaluate(tmp_path / "run", *data, protocol="knn").accuracy
    for recipe, test, message in [
        ("unlike-domains", sides[1][::-1], "same order"),
        ("unlike-domains", sides[1][0], "one --test for each domain"),
        (None, sides[1], "Several paths are for"),
        (None, None, "needs --train, --test and --out"),
    ]:
        with pytest.raises(EverlearnError, match=message):
            everlearn.experiment(recipe, sides[0], test, tmp_path / "other")
    paths = ["cifar100", "a/steel_train.csv", "omniglot/data/train-*.parquet", "trains/train", None]
    assert [_name(path, 5) for path in paths] == [
        "cifar100",
        "steel",
        "omniglot",
        "trains",
        "domain 5",
    ]


def test_the_second_view_is_of_the_given_partner(tmp_path, monkeypatch):
    for number in range(6):
        for name, shade in (("a", 20 * number), ("b", 20 * number + 100)):
            Image.new("RGB", (20, 20), (shade,) * 3).save(tmp_path / f"{name}{number}.png")
    (tmp_path / "a1.png").write_text("damaged")
    (tmp_path / "b3.png").unlink()
    (table := tmp_path / "pairs.csv").write_text(
        "image,next\n" + "".join(f"a{n}.png,b{n}.png\n" for n in range(6))
    )
    real, batches = Loader.batch, []
    monkeypatch.setattr(Loader, "batch", lambda *a: batches.append(real(*a)) or batches[-1])
    settings = TINY | {"method": "vicreg", "pair_column": "next", "views.jitter": 0}
    result = everlearn.train(table, tmp_path / "run", settings=settings)
    assert (result.images, sorted(item.path[-6:] for item in result.skipped)) == (
        4,
        ["a1.png", "b3.png"],
    )
    first, second = (255 * view.mean((1, 2, 3)).cpu() for view in batches[0].views)
    assert sorted(first.round().tolist()) == [0, 40, 80, 100]
    assert (second - first).round().tolist() == [100] * 4
    with pytest.raises(EverlearnError, match="column 'later'"):
        everlearn.update(result, table, settings={"pair_column": "later"})
    with pytest.raises(EverlearnError, match="Pairs come in a table"):
        everlearn.update(result, TRAIN[0])
    assert everlearn.update(result, TRAIN[0], settings={"pair_column": None}).version == 2


def test_the_closed_form_takes_rotations_and_own_views(tmp_path, run, photos, monkeypatch):
    seen = []
    monkeypatch.setattr(VIEWS, "_entries", {"noted": lambda images, rng: seen.append(1) or images})

    def vectors(name, **views):
        made = everlearn.train(photos, tmp_path / name, backbone=run, settings={"views": views})
        assert made.steps == 0
        return everlearn.load(made).encode(photos)

    assert not np.allclose(vectors("plain"), vectors("turned", rotate=1), atol=1e-3)
    vectors("own", extra=["noted"])
    assert len(seen) == 2 * 48
    with pytest.raises(EverlearnError, match="Unknown view 'note'"):
        vectors("misspelt", extra=["note"])


@pytest.mark.parametrize("method", [{}, TINY], ids=["closed form", "trained"])
def test_a_projections_views_follow_the_runs_flip(tmp_path, run, photos, monkeypatch, method):
    real, flips = Augmentation.apply, []
    monkeypatch.setattr(Augmentation, "apply", lambda *a: flips.extend(a[2].flip) or real(*a))
    settings = method | {"backbone": str(run) + "/versions/1", "views.flip": 0}
    result = everlearn.train(photos, tmp_path / "run", settings=settings)
    assert (result.steps > 0) == bool(method)
    assert len(flips) >= 2 * 48 and not any(flips)


@pytest.mark.parametrize("batch", [512, 2048])
def test_vicregs_rate_ends_at_a_thousandth_of_its_peak(batch):
    settings = resolve("imagenet-vicreg", {}).settings.optimizer
    last = learning_rate(settings, 100 * 1000 - 1, 100, 1000, batch)
    assert last == pytest.approx(peak_rate(settings, batch) / 1000, rel=1e-4)


def test_each_published_figure_stands_beside_its_own_measure():
    def figure(recipe, classes, measure="average_accuracy", **changes):
        return published_figure(recipe, resolve(recipe, changes).settings, classes, measure)

    assert figure("imagenet100-paper", 100, method="swav", strategy="joint") == 74.3
    assert figure("imagenet100-paper", 100, method="byol", label_fraction=0.01) == 43.4
    assert figure("imagenet100-paper", 345, "transfer_accuracy") == 60.3
    assert figure("imagenet100-data-paper", 100, strategy="first-task") == 70.2
    assert figure("domainnet-paper", 345, "task_aware_accuracy", tasks=6) == 55.5
    assert figure("domainnet-paper", 345) is None
    assert figure("imagenet-vicreg-1pc", 1000) == 54.8
    swav = resolve("domainnet-paper", {"method": "swav"}).settings.method_options
    assert (swav["queue_from_epoch"], swav["frozen_epochs"]) == (50, 3)
