"""The device and precision to compute with, and seeded randomness."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from everlearn.errors import EverlearnError, first_line

PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32}


def choose_device() -> torch.device:
    name = os.environ.get("EVERLEARN_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise EverlearnError(
            f"EVERLEARN_DEVICE={name} cannot be used: {first_line(error)} Unset it, or use 'cpu'."
        ) from error


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if name := os.environ.get("EVERLEARN_PRECISION"):
        if name not in PRECISIONS:
            raise EverlearnError(f"EVERLEARN_PRECISION={name} must be bfloat16 or float32.")
        return PRECISIONS[name]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


@cache
def keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the system, to fault it in again a step later.

    That is a fifth of a small network's step on a CPU. It holds for the whole process.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 64 << 20)
        libc.mallopt(trim_threshold, 1 << 30)


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


class Substituted(TorchFunctionMode):
    """Inside, every call of one torch function goes to a replacement, in any network."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        super().__init__()
        self.original, self.replacement = original, replacement

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self.replacement if func is self.original else func)(*args, **(kwargs or {}))


def send(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy host values to the device without waiting for the work queued there."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


@contextmanager
def seeded(*key: Any, device: torch.device | None = None) -> Iterator[None]:
    """Make torch's own draws depend on `key` alone, and leave the caller's stream as it was."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
