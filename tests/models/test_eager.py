"""Embedding with little memory, and in float16."""

import numpy as np
import pytest
import torch
from helpers import cosines, make_images
from torch import nn

import everlearn
from everlearn.encoders.eager import EagerRuntime

PIXELS = make_images(4, 5, seed=0)[0]


def network(gain=1.0):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(32, 16))
    module[0].weight.data *= gain
    return module


def encode(module, features, folder):
    plain = everlearn.load(module, preprocessing={"size": 16})
    if not features:
        return plain.encode(PIXELS)
    everlearn.boost(plain, PIXELS, folder, features=features)
    return everlearn.load(folder, backbone=module).encode(PIXELS)


def run_out(monkeypatch, most):
    real = EagerRuntime.pool

    def pool(self, batch, poolings):
        if len(batch) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(self, batch, poolings)

    monkeypatch.setattr(EagerRuntime, "pool", pool)


@pytest.mark.parametrize("features", [None, "kl"])
def test_batches_are_halved_until_they_fit(tmp_path, monkeypatch, float32, features):
    expected = encode(network(), features, tmp_path / "roomy")
    run_out(monkeypatch, most=3)
    found = encode(network(), features, tmp_path / "tight")
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-3)


def test_running_out_on_one_item_is_an_error(monkeypatch, float32):
    run_out(monkeypatch, most=0)
    with pytest.raises(torch.OutOfMemoryError):
        encode(network(), None, None)


@pytest.mark.parametrize(("gain", "features"), [(1, None), (1e6, None), (1, "kl"), (1e6, "kl")])
def test_float16_gives_the_vectors_of_float32(tmp_path, monkeypatch, gain, features):
    found = []
    for precision in ("float32", "float16"):
        monkeypatch.setenv("EVERLEARN_PRECISION", precision)
        found.append(encode(network(gain), features, tmp_path / precision))
    assert cosines(*found).min() > 0.999
    if not features:
        assert np.array_equal(*found) == (gain > 1)
