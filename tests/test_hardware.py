"""Choosing a device and a precision, with stand-ins for GPUs."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from everlearn import EverlearnError, hardware

CUDA, MPS = torch.device("cuda", 0), torch.device("mps", 0)


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    for name in ("EVERLEARN_DEVICE", "EVERLEARN_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    remembered = (hardware._best_device, hardware._why_unusable)
    [function.cache_clear() for function in remembered]
    yield
    [function.cache_clear() for function in remembered]


def test_a_card_without_kernels_gives_way_to_the_cpu_with_one_message(monkeypatch, capsys, recwarn):
    def ones(*_, **__):
        warnings.warn("Found GPU0 which is of compute capability 6.1", stacklevel=1)
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with this and that")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert [hardware.choose_device().type for _ in range(2)] == ["cpu", "cpu"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "no kernel image" in line
    assert not recwarn
    monkeypatch.setenv("EVERLEARN_DEVICE", "cuda")
    with pytest.raises(EverlearnError, match="no kernel image"):
        hardware.choose_device()


def test_apples_gpu_is_chosen_where_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_why_unusable", lambda name: None)
    assert hardware._best_device() == "mps"
    assert hardware.choose_dtype(MPS) == torch.float32


def test_a_copy_to_apples_gpu_waits(monkeypatch):
    tensor = SimpleNamespace(is_cpu=True, to=lambda device, non_blocking=False: non_blocking)
    tensor.pin_memory = lambda: tensor
    monkeypatch.setattr(torch, "as_tensor", lambda values: values)
    assert [hardware.send(tensor, device) for device in (CUDA, MPS)] == [True, False]


@pytest.mark.parametrize(("card", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_the_precision_suits_the_card(monkeypatch, card, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    assert hardware.choose_dtype(CUDA) == dtype
