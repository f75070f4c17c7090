"""The step and the loop."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same, interrupt_at, make_images, make_trainer, stored, tiny
from torch.utils._python_dispatch import TorchDispatchMode

import everlearn
from everlearn.methods import METHODS, heads
from everlearn.modalities.loader import Loader
from everlearn.models.convolution import SmallMapConv2d
from everlearn.models.freezing import frozen_copy
from everlearn.runs.folder import RunFolder
from everlearn.strategies import STRATEGIES
from everlearn.training.loop import Checkpoint
from everlearn.training.trainer import Trainer


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def poison(monkeypatch, steps):
    clean = Loader.batch

    def batch(self, step):
        made = clean(self, step)
        if step in steps:
            made.views[0][0] = math.nan
        return made

    monkeypatch.setattr(Loader, "batch", batch)


@pytest.mark.parametrize(("backbone", "batch_size"), [("widenet", 64), ("test_resnet", 16)])
@pytest.mark.parametrize("method", METHODS)
def test_defaults_stay_finite_and_learn(method, backbone, batch_size):
    def losses(**more):
        changes = {"method": method, "backbone": backbone, "batch_size": batch_size, **more}
        changes["epochs"] = 40 * batch_size // 64
        trainer = make_trainer(changes, has_past=False, default_heads=True)
        values = [trainer.step(step)[0]["loss"].item() for step in range(trainer.steps)]
        assert trainer.is_finite()
        return values

    trained = losses()
    # MoCo's task gets harder as real keys fill its queue, so it is held against not learning.
    untrained = losses(optimizer={"lr": 1e-12})[-8:] if method == "mocov2plus" else trained[:8]
    assert np.mean(trained[-8:]) < np.mean(untrained) - np.std(trained[-8:])


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": name} for name in METHODS),
        *({"strategy": name} for name in STRATEGIES),
        {"optimizer.name": "lars"},
        {"optimizer.name": "muon"},
    ],
    ids=str,
)
def test_a_step_reads_nothing_back(changes):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation.__name__.split(".")[0])
            return operation(*args, **(kwargs or {}))

    seen = set()
    trainer = make_trainer(changes)
    with Watch():
        trainer.step(1)
    assert "convolution_backward" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}


@pytest.mark.parametrize("backbone", ["convnet", "resnet18", "test_efficientnet"])
def test_the_frozen_copy_computes_what_the_original_does(backbone):
    trainer = make_trainer({"backbone": backbone, "image_size": 32})
    trainer.step(0)  # so that BatchNorm's statistics are not the identity
    original = torch.nn.Sequential(trainer.method.backbone, trainer.method.projector).cpu()
    images = torch.rand(4, 3, 32, 32)
    batch = frozen_copy(original, torch.float32, batch_statistics=True)(images)
    folded = frozen_copy(original, torch.float32)
    torch.testing.assert_close(folded(images), original.eval()(images), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(batch, original.train()(images))
    assert not any(type(module) is torch.nn.BatchNorm2d for module in folded.modules())


def test_cassle_holds_the_model_nearer_to_its_past():
    def distillation_after(weight):
        trainer = make_trainer(
            {"method": "vicreg", "epochs": 20, "strategy_options": {"weight": weight}}
        )
        terms = [trainer.step(step)[0] for step in range(trainer.steps)]
        return terms[-1]["distillation"].item() / weight

    assert distillation_after(1.0) < distillation_after(1e-12) / 2


def test_a_nan_batch_leaves_no_trace(tmp_path, photos, monkeypatch, capsys):
    settings = tiny("mocov2plus")
    poison(monkeypatch, {3})
    everlearn.train(photos, tmp_path / "poisoned", settings=settings)
    assert "Step 3 was not finite" in capsys.readouterr().err
    assert metrics(tmp_path / "poisoned")[0]["skipped_steps"] == 1

    real, last = Trainer.step, []
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda self, n: last[-1] if n == 3 else last.append(real(self, n)) or last[-1],
    )
    everlearn.train(photos, tmp_path / "without", settings=settings)
    assert_same(stored(tmp_path / "poisoned", 1), stored(tmp_path / "without", 1))


def test_repeated_nans_stop_the_run_and_keep_a_good_checkpoint(tmp_path, photos, monkeypatch):
    poison(monkeypatch, range(22, 99))
    with pytest.raises(everlearn.EverlearnError, match="not finite"):
        everlearn.train(photos, tmp_path / "run", settings=TINY, epochs=10)
    monkeypatch.undo()
    assert [line["step"] for line in metrics(tmp_path / "run")] == [5, 20]
    kept = Checkpoint.read(RunFolder(tmp_path / "run").checkpoint_path(1))
    assert kept.step == 20
    assert all(tensor.isfinite().all() for tensor in kept.state.values())
    assert not everlearn.resume(tmp_path / "run").collapsed


def test_collapse_is_announced_only_when_it_happens(tmp_path, photos, capsys):
    assert not everlearn.train(photos, tmp_path / "healthy", settings=TINY).collapsed
    said = capsys.readouterr().err
    assert "collapsed" not in said
    assert "will take about" in said
    assert everlearn.train(
        np.zeros((20, 16, 16), np.uint8), tmp_path / "flat", settings=TINY
    ).collapsed
    assert "has collapsed" in capsys.readouterr().err
    healthy, flat = (metrics(tmp_path / name)[-1] for name in ("healthy", "flat"))
    assert all(healthy[name] > flat[name] for name in ("spread", "effective_rank"))


def test_every_task_takes_its_planned_steps_on_a_fresh_schedule(tmp_path, photos):
    settings = TINY | {"optimizer": {"lr": 0.004, "warmup_epochs": 1}}
    everlearn.train(photos, tmp_path / "run", settings=settings, epochs=8)
    everlearn.update(tmp_path / "run", photos)
    lines = metrics(tmp_path / "run")
    assert [(line["version"], line["step"]) for line in lines] == [
        (v, s) for v in (1, 2) for s in (5, 20, 24)
    ]
    rates = [0.001 * (1 + math.cos(math.pi * (step - 3) / 21)) / 2 for step in (4, 19, 23)]
    assert [line["lr"] for line in lines] == pytest.approx(rates * 2)
    assert set(lines[-1]["terms"]) - set(lines[0]["terms"]) == {"distillation"}


def test_the_teachers_momentum_starts_afresh_in_each_task_and_survives_a_resume(
    tmp_path, photos, monkeypatch
):
    real, used = heads.ema_momentum, []
    monkeypatch.setattr(heads, "ema_momentum", lambda *a: used.append(real(*a)) or used[-1])
    everlearn.train(photos, tmp_path / "run", settings=tiny("byol"), epochs=3)
    with interrupt_at(monkeypatch, task=2, step=5):
        everlearn.update(tmp_path / "run", photos)
    everlearn.resume(tmp_path / "run")
    assert used == pytest.approx([0.7 - 0.2 * math.cos(math.pi * n / 9) for n in range(9)] * 2)


def test_the_default_recipe_grows_its_views_and_resumes_exactly(tmp_path, photos, monkeypatch):
    trainer = make_trainer(
        {"backbone": "widenet", "batch_size": 32, "epochs": 3}, default_heads=True
    )
    sizes = [trainer.loader.batch(step).views[1].shape[-1] for step in range(trainer.steps)]
    assert sizes == [16, 16, 16, 16, 24, 24]

    options = {"backbone": "widenet", "epochs": 3, "batch_size": 16}
    everlearn.train(photos, tmp_path / "whole", **options)
    with interrupt_at(monkeypatch, task=1, step=7):
        everlearn.train(photos, tmp_path / "broken", **options)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", 1), stored(tmp_path / "whole", 1))


@pytest.mark.parametrize("strategy", ["er", "der", "lump", "pod", "ewc"])
def test_strategies_follow_growing_views(tmp_path, photos, strategy):
    options = {"backbone": "widenet", "epochs": 1, "batch_size": 16, "strategy": strategy}
    everlearn.train(photos, tmp_path / "run", **options)
    assert all(map(math.isfinite, everlearn.update(tmp_path / "run", photos).loss_terms.values()))


def test_a_folder_smaller_than_a_batch(tmp_path):
    pixels, _ = make_images(1, 5, seed=0)
    assert everlearn.train(pixels, tmp_path / "run", epochs=3, batch_size=256).steps == 3
    with pytest.raises(everlearn.EverlearnError, match="at least 2"):
        everlearn.train(pixels[:1], tmp_path / "one")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(("kernel", "stride", "side"), [(3, 2, 8), (3, 2, 7), (1, 1, 4)])
def test_the_small_map_convolution_has_torchs_gradients(kernel, stride, side):
    layer = SmallMapConv2d(5, 6, kernel, stride, kernel // 2, bias=False)
    maps = torch.randn(3, 5, side, side, requires_grad=True)
    ours, stock = (
        torch.autograd.grad(forward(layer, maps).sin().sum(), (maps, layer.weight))
        for forward in (SmallMapConv2d.forward, torch.nn.Conv2d.forward)
    )
    torch.testing.assert_close(ours, stock)
