"""Training with little memory, and in float16. Both are staged on whatever device there is."""

import math

import pytest
import torch
from helpers import TINY, assert_same, interrupt_at, make_images, make_trainer, stored
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import everlearn
from everlearn.methods import METHODS
from everlearn.models.freezing import frozen_copy
from everlearn.runs.folder import RunFolder
from everlearn.training import footprint, trainer
from everlearn.training.loop import Checkpoint
from everlearn.training.trainer import Trainer

DEFAULT_BATCH = {name: value for name, value in TINY.items() if name != "batch_size"}
PIXELS = make_images(4, 32, seed=0)[0]


def run_out(monkeypatch, most, from_step):
    """Fail the optimiser's turn at batches above `most`. Give each (batch, step) that was taken."""
    real, taken = Trainer.step, []

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def step(self, number):
        if self.loader.batch_size > most and number >= from_step:
            with self.optimizer.register_step_pre_hook(fail):
                real(self, number)
        taken.append((self.loader.batch_size, number))
        return real(self, number)

    monkeypatch.setattr(Trainer, "step", step)
    return taken


@pytest.fixture
def float16(monkeypatch):
    monkeypatch.setenv("EVERLEARN_PRECISION", "float16")


def test_a_default_batch_is_halved_and_the_work_is_kept(tmp_path, monkeypatch, capsys):
    taken = run_out(monkeypatch, most=16, from_step=6)
    result = everlearn.train(PIXELS, tmp_path / "whole", settings=DEFAULT_BATCH)
    # The last good state is after five batches of 32, so after ten of 16.
    assert taken == [(32, n) for n in range(6)] + [(16, n) for n in range(10, 16)]
    assert result.steps == 16
    assert "batch of 32. Going on with 16" in capsys.readouterr().err

    with interrupt_at(monkeypatch, task=1, step=12):
        everlearn.train(PIXELS, tmp_path / "broken", settings=DEFAULT_BATCH)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", 1), stored(tmp_path / "whole", 1))


@pytest.mark.parametrize(
    ("settings", "message"), [(TINY, "of 16.*lower --batch-size"), (DEFAULT_BATCH, "of 8.*model")]
)
def test_a_batch_that_was_set_or_is_tiny_stops_the_run(tmp_path, monkeypatch, settings, message):
    run_out(monkeypatch, most=0, from_step=6)
    with pytest.raises(everlearn.EverlearnError, match=message):
        everlearn.train(PIXELS, tmp_path / "run", settings=settings)
    monkeypatch.undo()
    assert Checkpoint.read(RunFolder(tmp_path / "run").checkpoint_path(1)).step >= 5
    assert everlearn.resume(tmp_path / "run").steps == (16 if settings is TINY else 32)


@pytest.mark.parametrize(("gib", "side", "batch"), [(80, 224, 256), (8, 224, 64), (4, 32, 256)])
def test_the_default_batch_suits_the_card(monkeypatch, float16, gib, side, batch):
    monkeypatch.setattr(footprint, "gpu_memory", lambda device: gib << 30)
    assert footprint.batch_that_fits(256, side, torch.device("cuda")) == batch


@pytest.mark.parametrize("method", METHODS)
def test_float16_has_the_loss_and_gradient_of_float32(monkeypatch, method):
    monkeypatch.setattr(trainer, "FIRST_SCALE", 64.0)
    found = []
    for precision in ("float32", "float16"):
        monkeypatch.setenv("EVERLEARN_PRECISION", precision)
        terms = make_trainer({"method": method}).step(1)[0]
        found.append([terms["loss"].item(), terms["gradient_norm"].item()])
    assert found[1] != found[0]
    assert found[1] == pytest.approx(found[0], rel=0.1)


def test_a_frozen_backbone_with_a_head_runs_in_float16():
    backbone, images = make_trainer({}).method.backbone.cpu().eval(), torch.rand(2, 3, 16, 16)
    backbone.head.append(torch.nn.Linear(backbone.width, 4))
    with torch.autocast("cpu", torch.float16):
        found = frozen_copy(backbone, torch.float16)(images)
    torch.testing.assert_close(found, backbone(images), atol=0.01, rtol=0.01)


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "lars"])
def test_an_overflow_lowers_the_scale_and_moves_no_weight(monkeypatch, float16, optimizer):
    monkeypatch.setattr(trainer, "FIRST_SCALE", 2.0**40)
    training = make_trainer({"optimizer.name": optimizer})
    before = [weight.clone() for weight in training.model.parameters()]
    assert all(value.isfinite() for value in training.step(1)[0].values())
    assert all(map(torch.equal, before, training.model.parameters()))
    assert training.scaler.get_scale() == 2.0**39


def test_skipped_steps_are_no_divergence_and_the_scale_is_resumed(
    tmp_path, photos, monkeypatch, float16, capsys
):
    monkeypatch.setattr(trainer, "FIRST_SCALE", 2.0**24)
    everlearn.train(photos, tmp_path / "whole", settings=TINY, epochs=7)
    assert "not finite" not in capsys.readouterr().err
    first, *_, last = RunFolder(tmp_path / "whole").metrics()
    assert first["gradient_norm"] == 0 < last["gradient_norm"] < math.inf
    with interrupt_at(monkeypatch, task=1, step=7):
        everlearn.train(photos, tmp_path / "broken", settings=TINY, epochs=7)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", 1), stored(tmp_path / "whole", 1))


@pytest.mark.parametrize("method", METHODS)
def test_a_step_needs_no_float64_which_apples_gpu_lacks(method):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            seen.update(x.dtype for x in tree_leaves(result) if isinstance(x, torch.Tensor))
            return result

    seen, training = set(), make_trainer({"method": method, "views.blur": [1, 1]})
    with Watch():
        training.step(1)
    assert torch.float32 in seen
    assert torch.float64 not in seen
