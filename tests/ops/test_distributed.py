"""Two gloo processes. Starting them is slow, so one start checks every pair."""

import inspect
import json
import os
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, command, make_trainer, stored, tiny

import everlearn
from everlearn import EverlearnError
from everlearn.methods import METHODS
from everlearn.ops.distributed import batches, ranks
from everlearn.ops.distributed.batches import all_reduce_mean, shard
from everlearn.runs.folder import RunFolder
from everlearn.strategies import STRATEGIES
from everlearn.training.loop import Checkpoint

PAIRS = [
    (method, strategy)
    for method, strategy in product(METHODS, STRATEGIES)
    if not STRATEGIES[strategy].objection(METHODS[method])
    and not STRATEGIES[strategy].needs_all_data
    and (strategy in ("cassle", "pnr") or method in ("simclr", "supcon", "supervised"))
]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setenv("EVERLEARN_DEVICE", "cpu")


def one_step(method, strategy):
    """Every gradient and buffer after a step that has a past, a memory and small crops."""
    crops = {"views.small_crops": int(METHODS[method].shares_weights)}
    trainer = make_trainer({"method": method, "strategy": strategy, **crops})
    trainer.strategy.end_task(trainer.method, trainer.loader)
    trainer.strategy.begin_task(trainer.method, trainer.loader, True)
    with torch.no_grad():  # or the distillation terms would be at their minimum
        for weight in trainer.method.backbone.parameters():
            weight += 0.02 * torch.arange(weight.numel()).sin().view_as(weight)
    found = {}

    def keep(*_):
        weights = trainer.model.named_parameters()
        found.update({name: w.grad.clone() for name, w in weights if w.grad is not None})

    trainer.optimizer.register_step_pre_hook(keep)
    trainer.optimizer.register_step_pre_hook(lambda *_: trainer.optimizer.zero_grad())
    trainer.step(5)
    return found | dict(trainer.model.named_buffers())


def every_step():
    rows_seen = all_reduce_mean(torch.tensor(float(len(shard(range(16))))))
    return rows_seen, {pair: one_step(*pair) for pair in PAIRS}


@ranks.on_rank_zero
def every_step_together(devices):
    with ranks.on_all_ranks(every_step):
        return every_step()


def test_two_processes_have_the_gradients_of_one(float32):
    rows_seen, together = every_step_together(devices=2)
    assert rows_seen == 8
    for pair in PAIRS:
        alone = one_step(*pair)
        assert alone.keys() == together[pair].keys()
        for name, expected in alone.items():
            if name.endswith("alignment.past") or expected.dtype == torch.uint8:
                continue
            error = (together[pair][name] - expected).float().norm()
            assert error <= 1e-2 * expected.float().norm() + 1e-4, (pair, name)


def test_embed_is_shared_and_keeps_its_order(tmp_path, run, photos, float32):
    data = [*sorted(photos.rglob("*.png"))[:9], tmp_path / "missing.png"]
    data.insert(3, tmp_path / "gone.png")
    alone = everlearn.embed(run, data, tmp_path / "a.npy")
    shared = everlearn.embed(run, data, tmp_path / "b.npy", devices=2)
    np.testing.assert_allclose(np.load(shared.out), np.load(alone.out), atol=1e-4)
    assert shared.ids.read_text() == alone.ids.read_text()
    assert set(shared.skipped) == set(alone.skipped)
    assert len(shared.skipped) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="finds the child through /proc")
def test_a_killed_process_leaves_a_run_that_torchrun_resumes(tmp_path, photos):
    folder = tmp_path / "run"
    settings = [
        f"--set={name}={value}" for name, value in (tiny("simclr") | {"epochs": 40}).items()
    ]
    arguments = command("train", photos, "--out", folder, "--devices", 2, *settings)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as leader:
        while not RunFolder(folder).metrics():
            assert leader.poll() is None
            time.sleep(0.02)
        children = Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text()
        os.kill(int(children), signal.SIGKILL)
        message = leader.communicate(timeout=60)[1]
    assert leader.returncode == 2
    assert "everlearn resume" in message
    assert "Traceback" not in message
    assert Checkpoint.read(RunFolder(folder).checkpoint_path(1)).step >= 5

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    resume = ["-m", "everlearn", "resume", str(folder), "--json"]
    done = subprocess.run(torchrun + local + resume, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["steps"] == 120
    steps = [line["step"] for line in RunFolder(folder).metrics()]
    assert steps == sorted(set(steps))
    assert all(tensor.isfinite().all() for tensor in stored(folder, 1).values())


def test_too_many_devices(tmp_path, photos):
    with pytest.raises(EverlearnError, match="--devices must be"):
        everlearn.train(photos, tmp_path / "run", settings=TINY, devices=0)


def test_nccl_gets_torchs_batch_norm_and_frozen_statistics_stay(monkeypatch):
    def apply(*arguments):
        calls.append(signature.bind(None, *arguments).arguments)
        return arguments[0]

    calls, signature = [], inspect.signature(batches.SyncBatchNorm.forward)
    monkeypatch.setattr(batches.SyncBatchNorm, "apply", apply)
    monkeypatch.setattr(batches, "has_nccl", lambda device: True)
    monkeypatch.setattr(batches, "active_ranks", lambda: 2)
    norm, maps = torch.nn.BatchNorm2d(3, eps=0.01, momentum=0.3), torch.rand(2, 3, 4, 4)
    with batches.whole_batch_statistics():
        norm(maps)
        norm.eval()(maps)
    (given,) = calls
    for name in ("weight", "bias", "running_mean", "running_var", "eps", "momentum"):
        assert given[name] is getattr(norm, name)
    assert given["world_size"] == 2


@pytest.mark.parametrize(("is_built", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_gpus_without_nccl_get_gloo(monkeypatch, is_built, backend):
    def refuse(backend, *_, **__):
        raise LookupError(backend)

    monkeypatch.setattr(ranks, "choose_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(ranks.dist, "is_nccl_available", lambda: is_built)
    monkeypatch.setattr(ranks.dist, "init_process_group", refuse)
    with pytest.raises(LookupError, match=f"^{backend}$"), ranks._joined(ranks.Place(0, 0, 2, "")):
        pass
