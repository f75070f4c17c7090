import csv
import itertools
import json

import numpy as np
import pytest
from helpers import TINY, assert_same, interrupt_at, make_images, stored, tiny

import everlearn
from everlearn import EverlearnError
from everlearn.methods import METHODS
from everlearn.runs.defaults import resolve
from everlearn.runs.experiments import published_figure
from everlearn.runs.fingerprint import fingerprint
from everlearn.runs.tables import Cell, Spread, render_tables
from everlearn.strategies import STRATEGIES
from everlearn.training import loop
from everlearn.training.trainer import Trainer

TRAIN, TEST = make_images(4, 4, seed=0), make_images(4, 2, seed=1)
SMALL = {"tasks": 2, "batch_size": 4, "epochs": 1, "protocol": "knn"}
PAIRS = [
    (m, s)
    for m, s in itertools.product(METHODS, STRATEGIES)
    if not STRATEGIES[s].objection(METHODS[m])
]


def experiment(out, settings=TINY, train=TRAIN, test=TEST, **options):
    return everlearn.experiment(
        "cifar100-quick", train, test, out, settings=settings, **SMALL | options
    )


@pytest.mark.parametrize(("method", "strategy"), PAIRS)
def test_every_pair_trains_and_resumes_exactly(tmp_path, monkeypatch, method, strategy):
    monkeypatch.setattr(loop, "FIRST_WINDOW", 1)
    settings = tiny(method) | {"strategy": strategy, "score_every_task": False}
    if strategy == "ewc":
        settings["strategy_options.batches"] = 1
    whole = experiment(tmp_path / "whole", settings)
    (last,) = whole.versions
    with interrupt_at(monkeypatch, task=last, step=1):
        experiment(tmp_path / "broken", settings)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", last), stored(whole.run, last))


def test_a_sweep_shares_first_tasks_and_equals_single_runs(tmp_path, monkeypatch):
    real, tasks = Trainer.step, []
    monkeypatch.setattr(
        Trainer, "step", lambda self, n: tasks.append(self.loader.task) or real(self, n)
    )
    result = experiment(
        tmp_path / "sweep", method="simclr,swav", strategy=["finetune", "pnr", "er"], seed="0,1"
    )
    assert (tasks.count(1), tasks.count(2)) == (2 * 2 * 2, 5 * 2 * 2)  # runs, seeds, steps

    alone = [
        experiment(tmp_path / f"alone{n}", method="swav", strategy="er", seed=n) for n in (0, 1)
    ]
    assert_same(stored(tmp_path / "sweep/runs/swav-er-1", 2), stored(alone[1].run, 2))
    scores = [run.average_accuracy for run in alone]
    assert f"| – | {np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f} |" in result.table
    assert {path.suffix for path in result.files if path.exists()} == {
        ".md",
        ".csv",
        ".tex",
        ".html",
    }
    with (tmp_path / "sweep/table.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["average_accuracy"]) == pytest.approx(
            np.mean(scores)
        )


def test_an_interrupted_sweep_skips_what_is_finished(tmp_path, monkeypatch, photos, other_photos):
    def sweep(**options):
        return experiment(
            tmp_path / "s", TINY, photos, other_photos, **{"strategy": "joint,cassle"} | options
        )

    with interrupt_at(monkeypatch, task=2, step=1):
        sweep()
    finished = tmp_path / "s/runs/simclr-joint-0/versions/1/encoder.safetensors"
    written = finished.stat().st_mtime_ns
    assert len(everlearn.resume(tmp_path / "s").cells) == 2
    assert len(sweep(strategy="joint,cassle,finetune").cells) == 3
    assert finished.stat().st_mtime_ns == written
    with pytest.raises(EverlearnError, match="other data, settings or runs"):
        sweep(epochs=2)


def test_published_figures_stand_only_beside_the_papers_recipe():
    def figure(classes=100, **changes):
        return published_figure(
            "cifar100-paper", resolve("cifar100-paper", changes).settings, classes
        )

    assert figure(method="byol", tasks=5, seed=3) == 62.2
    assert figure(method="simclr", tasks=2) == 61.8
    assert figure(strategy_options={"predictor": False}) == 57.3
    assert (figure(epochs=5), figure(classes=7), figure(method="dino")) == (None, None, None)
    cell = Cell("byol", "cassle", 3, 62.2, Spread(61.04, 0.26), None, None, None, None)
    assert r"byol & 61.0 $\pm$ 0.3 (paper 62.2) \\" in render_tables([cell], "1% of labels")["tex"]


def test_a_sweep_survives_mistakes_and_a_diverging_run(tmp_path):
    (tmp_path / "r.yaml").write_text("strategies: {joint: {optimizer: {name: sgd, lr: 1.0e+30}}}")
    options = SMALL | {"strategy": "joint,finetune,cassle", "epochs": 3, "overwrite": True}

    def sweep(train, **settings):
        return everlearn.experiment(
            tmp_path / "r.yaml", train, TEST, tmp_path / "s", settings=TINY | settings, **options
        )

    result = sweep(TRAIN, strategy_options={"predictor": False})
    assert (result.diverged, len(result.cells)) == (["simclr-joint-0"], 2)
    assert "strategy.predictor.0.weight" not in stored(tmp_path / "s/runs/simclr-cassle-0", 2)
    with pytest.raises(EverlearnError, match="Nothing found"):
        sweep("absent")
    with pytest.raises(EverlearnError, match="Nothing in the sweep has"):
        sweep(TRAIN, strategy_options={"memory": 5})
    assert (tmp_path / "s/table.md").read_text() == result.table
    assert "simclr-finetune-0" in everlearn.report(tmp_path / "s").read_text()


PLUGIN = """
from everlearn.strategies.base import STRATEGIES, Strategy

WEIGHT = {weight}  # {remark}

def penalty(features):
    return WEIGHT * features.float().square().mean()

@STRATEGIES.register("mine")
class Mine(Strategy):
    changes_first_task = True

    def loss(self, method, batch, outputs):
        return dict(mine=penalty(outputs.features[0]))
"""


def test_a_repeated_sweep_reuses_only_runs_whose_code_is_unchanged(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(STRATEGIES, "_entries", dict(STRATEGIES._entries))

    def sweep(weight, remark=""):
        exec(PLUGIN.format(weight=weight, remark=remark), {"__name__": "plugin"})
        return experiment(tmp_path / "s", strategy="finetune,mine").reused

    assert sweep(1) == []
    first = stored(tmp_path / "s/runs/simclr-mine-0", 2)
    assert sweep(1, "a new comment") == ["simclr-finetune-0", "simclr-mine-0"]
    assert "simclr-mine-0, reused" in capsys.readouterr().err
    assert sweep(500) == ["simclr-finetune-0"]
    alone = experiment(tmp_path / "alone", strategy="mine")
    assert_same(stored(tmp_path / "s/runs/simclr-mine-0", 2), stored(alone.run, 2))
    assert_same(stored(*tmp_path.glob("s/outdated/*"), 2), first)

    grid = json.loads((path := tmp_path / "s/sweep.json").read_text())
    del grid["code"]
    path.write_text(json.dumps(grid | {"format_version": 1}))
    assert len(sweep(500)) == 2
    assert "changes to their code cannot be seen" in capsys.readouterr().err


def test_a_fingerprint_follows_a_method_into_its_loss(monkeypatch):
    before = {name: fingerprint(METHODS[name]) for name in ("simclr", "barlow")}
    monkeypatch.setattr("everlearn.methods.simclr.simclr", lambda a, b, temperature: 0)
    assert [fingerprint(METHODS[name]) == was for name, was in before.items()] == [False, True]
