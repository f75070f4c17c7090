"""Users' own methods, strategies, backbones and views."""

import json
import os
import random
import sys
from importlib.metadata import EntryPoint

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, assert_same, interrupt_at, run_command, stored
from torch import nn
from torchvision.models.resnet import BasicBlock

import everlearn
from everlearn import EverlearnError
from everlearn.methods import METHODS
from everlearn.modalities.augmentation import VIEWS
from everlearn.models.catalog import BACKBONES
from everlearn.plugins import graph, loading
from everlearn.strategies import STRATEGIES

REGISTRIES = (METHODS, STRATEGIES, BACKBONES, VIEWS)
PLUGIN = """
import torch
from torch import nn
from everlearn.methods.simclr import METHODS, SimCLR
from everlearn.modalities.augmentation import VIEWS
from everlearn.models.catalog import BACKBONES
from everlearn.strategies.base import STRATEGIES, Strategy

METHODS.register("mine")(type("Mine", (SimCLR,), {}))
STRATEGIES.register("hoard")(type("Idle", (Strategy,), {}))
VIEWS.register("dim")(lambda images, rng: images * rng.uniform(0.5, 1))

class Block(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, x):
        return torch.relu(self.norm(self.conv(x)))

@BACKBONES.register("plain")
class Plain(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.blocks = nn.Sequential(Block(3), Block(8), Block(8))

    def forward(self, x):
        return self.blocks(x).mean((2, 3))

@BACKBONES.register("branching")
class Branching(Plain):
    def forward(self, x):
        return super().forward(x if x.shape[-1] < 99 else x[..., :99])
"""
OWN = {"method": "mine", "strategy": "hoard", "backbone": "plain", "views.extra": ["dim"]}


@pytest.fixture
def forget(monkeypatch):
    """Gives a function that puts the process back as it was before any plugin."""
    built_in = [dict(registry._entries) for registry in REGISTRIES]

    def restore():
        monkeypatch.setenv(loading.VARIABLE, "")
        monkeypatch.setattr(loading, "_imported", set())
        for registry, entries in zip(REGISTRIES, built_in, strict=True):
            monkeypatch.setattr(registry, "_entries", dict(entries))

    restore()
    return restore


@pytest.fixture
def plugin(tmp_path, forget):
    (path := tmp_path / "nets.py").write_text(PLUGIN)
    return path


def test_a_run_reports_embeds_and_updates_without_its_plugin(tmp_path, photos, plugin, forget):
    settings = TINY | OWN | {"projection.enabled": True}
    run = everlearn.train(photos, tmp_path / "run", plugin=plugin, settings=settings).run
    with_plugin = everlearn.load(run).encode(photos)
    forget()
    np.testing.assert_allclose(everlearn.load(run).encode(photos), with_plugin, atol=1e-5)
    assert "hoard" in everlearn.report(run).read_text()
    assert everlearn.export(run, tmp_path / "exported").library is None
    with pytest.raises(EverlearnError, match="--plugin FILE"):
        everlearn.update(run, photos)
    assert "mine" not in METHODS
    assert everlearn.update(run, photos, plugin=[plugin]).version == 2


def test_a_backbone_with_no_graph_names_its_plugin(tmp_path, photos, plugin, forget):
    run = everlearn.train(
        photos, tmp_path / "r", plugin=plugin, settings=TINY, backbone="branching"
    )
    forget()
    with pytest.raises(EverlearnError, match=r"'branching' needs its plugin, nets\.py"):
        everlearn.load(run).encode(photos)
    os.environ[loading.VARIABLE] = str(plugin)
    assert everlearn.load(run).encode(photos).shape == (48, 8)


def test_the_command_line_and_its_workers_load_a_plugin(tmp_path, photos, plugin):
    settings = [f"--set={name}={value}" for name, value in (TINY | OWN).items()]
    done = run_command(
        "train", photos, "--out", tmp_path / "run", "--plugin", plugin, "--devices", 2, *settings
    )
    assert done.returncode == 0, done.stderr
    assert "mine on 48 items" in done.stderr and "× 2" in done.stderr


def test_installed_plugins_load_and_a_broken_one_stops_nothing(plugin, monkeypatch):
    monkeypatch.syspath_prepend(plugin.parent)
    points = [EntryPoint(name, name, loading.ENTRY_POINTS) for name in ("absent_module", "nets")]
    monkeypatch.setattr(loading, "_installed", lambda: points)
    assert METHODS["mine"].__name__ == "Mine"
    del sys.modules["nets"]


def test_a_faulty_plugin_is_one_message(tmp_path, photos, plugin):
    plugin.write_text("1 / 0")
    for path, message in ((plugin, "ZeroDivisionError"), (tmp_path / "no.py", r"not a \.py file")):
        with pytest.raises(EverlearnError, match=message):
            everlearn.train(photos, tmp_path / "run", plugin=path)
    with pytest.raises(EverlearnError, match="letters, digits"):
        BACKBONES.register("my-net")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 4, 4, bias=False)
        self.blocks = nn.ModuleList([BasicBlock(8, 8), BasicBlock(8, 8)])
        self.gain, self.norm = nn.Parameter(torch.rand(8)), nn.LayerNorm(8)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        x = self.norm(x.view(x.size(0), x.shape[1], -1).transpose(1, 2)) * self.gain
        return F.dropout(torch.cat([x.mean(1), x[:, 0, ...][:, :4]], dim=1), 0.2, self.training)


def test_a_module_is_a_backbone_that_resumes_and_reloads(tmp_path, photos, monkeypatch, float32):
    torch.manual_seed(0)
    model = everlearn.load(Mixed(), preprocessing={"size": 24})
    settings = TINY | {"image_size": 24}
    whole = everlearn.train(photos, tmp_path / "whole", backbone=model, settings=settings).run
    with interrupt_at(monkeypatch, task=1, step=5):
        everlearn.train(photos, tmp_path / "broken", backbone=model, settings=settings)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", 1), stored(whole, 1))
    start, end = (everlearn.load(f"{whole}@{n}").encode(photos) for n in (0, 1))
    np.testing.assert_allclose(start, model.encode(photos), atol=1e-5)
    assert not np.allclose(start, end, atol=1e-5)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, slope: 2 * slope)


@pytest.mark.parametrize(
    "change",
    [Doubled.apply, lambda x: x * (random.random() < 0.999), lambda x: torch.fft.fft(x).real],
    ids=["own gradient", "drawn in Python", "not listed"],
)
def test_what_a_graph_would_get_wrong_gets_no_graph(change):
    class Changed(Mixed):
        def forward(self, x):
            return change(super().forward(x))

    assert graph.describe(Mixed(), 16) and graph.describe(Changed(), 16) is None


@pytest.mark.parametrize(
    "step",
    [
        ["call_function", "torch.save", [], {}],
        ["call_method", "numpy", [{"=step": 0}], {}],
        ["call_function", "getattr", [{"=step": 0}, "__class__"], {}],
    ],
)
def test_a_graph_calls_only_what_is_listed(step):
    described = json.loads(json.dumps(graph.describe(Mixed(), 16)))
    described["steps"]["training"][1] = step
    with pytest.raises(EverlearnError, match=step[1]):
        graph.build(described)(torch.zeros(2, 3, 16, 16))
