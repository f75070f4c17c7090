"""Training from pretrained weights."""

import shutil
from copy import deepcopy

import numpy as np
import timm
import torch
from helpers import assert_same, interrupt_at, stored
from safetensors.torch import load_file
from tiny_models import items_for

import everlearn
from everlearn.runs.defaults import for_network, for_task, resolve

CPU = torch.device("cpu")


def test_pretrained_weights_are_not_wrecked(tmp_path, photos, monkeypatch):
    torch.manual_seed(0)
    pretrained = timm.create_model("test_resnet", num_classes=0)
    monkeypatch.setattr("timm.create_model", lambda *_, **__: deepcopy(pretrained))
    name, options = "timm/test_resnet.r160_in1k", {"image_size": 32, "epochs": 10}
    result = everlearn.train(photos, tmp_path / "run", backbone=name, **options)
    assert "distillation" in result.loss_terms
    after = stored(tmp_path / "run", 1)
    moved = {
        key: (after[key] - value).abs().max() for key, value in pretrained.state_dict().items()
    }
    assert not any(change for key, change in moved.items() if "running" in key)
    assert 0 < max(moved.values()) < 1e-3


def test_a_run_keeps_its_start_and_resumes_without_the_model(
    tmp_path, photos, model_folder, monkeypatch
):
    model, pictures = shutil.copytree(model_folder("vit"), tmp_path / "model"), items_for("image")
    options = {"backbone": str(model), "epochs": 3, "batch_size": 16}
    options["settings"] = {"trained_blocks": 1, "views.size": 16, "checkpoint_seconds": 0}
    whole = everlearn.train(photos, tmp_path / "whole", **options).run
    with interrupt_at(monkeypatch, task=1, step=7):
        everlearn.train(photos, tmp_path / "broken", **options)
    pretrained = everlearn.load(model).encode(pictures)
    shutil.rmtree(model)
    everlearn.resume(tmp_path / "broken")
    assert_same(stored(tmp_path / "broken", 1), after := stored(whole, 1))
    np.testing.assert_array_equal(everlearn.load(f"{whole}@0").encode(pictures), pretrained)

    before = load_file(whole / "versions/0/encoder.safetensors")
    moved = [key for key in before if not torch.equal(before[key], after[key])]
    assert moved
    assert all(".2." in key or key.startswith("layernorm") for key in moved)


def test_a_vit_trains_its_last_block_and_on_a_cpu_has_small_views():
    requested = resolve(None, {"backbone": "timm/vit_small_patch32_224.augreg_in21k"})
    on_cpu = for_task(for_network(requested, 500, CPU), 1000, CPU).settings
    assert (on_cpu.image_size, on_cpu.views.size, on_cpu.trained_blocks) == (224, 128, 1)
    assert (on_cpu.strategy, on_cpu.freeze_statistics) == ("less-forget", True)
    on_gpu = for_network(requested, 500, torch.device("cuda")).settings
    assert (on_gpu.views.size, on_gpu.trained_blocks) == (None, 1)
