"""The device and precision to compute with, and seeded randomness."""

import ctypes
import os
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from everlearn.errors import EverlearnError, first_line
from everlearn.progress import log

PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
FIRST_WITH_BFLOAT16 = (8, 0)  # a card's compute capability


def choose_device() -> torch.device:
    """The device that the user named, or else a GPU that works, or else the CPU."""
    name = os.environ.get("EVERLEARN_DEVICE")
    if name and (reason := _why_unusable(name)):
        raise EverlearnError(
            f"EVERLEARN_DEVICE={name} cannot be used ({reason}). Unset it, or use 'cpu'."
        )
    return torch.empty(0, device=name or _best_device()).device


@cache
def _best_device() -> str:
    kind = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    if reason := _why_unusable(kind):
        log.warning(
            f"Using the CPU, since torch {torch.__version__} cannot run on this GPU ({reason}). "
            "See https://pytorch.org/get-started/locally/ for a build that supports it."
        )
        return "cpu"
    return kind


@cache
def _why_unusable(name: str) -> str | None:
    """Run one kernel. torch calls a card available even if it was built with none for it."""
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # or each rank takes memory on the first card
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % max(torch.cuda.device_count(), 1)}"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=name).add(1).cpu()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return None


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, float16 on older cards, and else float32."""
    if name := os.environ.get("EVERLEARN_PRECISION"):
        if name not in PRECISIONS:
            raise EverlearnError(
                f"EVERLEARN_PRECISION={name} must be bfloat16, float16 or float32."
            )
        return PRECISIONS[name]
    if device.type == "cuda":
        is_recent = torch.cuda.get_device_capability(device) >= FIRST_WITH_BFLOAT16
        return torch.bfloat16 if is_recent else torch.float16
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    is_native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if is_native else torch.float32  # emulated, bfloat16 is the slower


def full_range(dtype: torch.dtype) -> torch.dtype:
    """The precision for unscaled gradients, which are too small for float16."""
    return torch.float32 if dtype == torch.float16 else dtype


def gpu_memory(device: torch.device) -> int | None:
    """The bytes that a GPU offers in all. None for a CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return torch.mps.recommended_max_memory() if device.type == "mps" else None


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
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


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
    """Copy values to the device. CUDA does so without waiting for the work queued there."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)  # elsewhere, nothing keeps a temporary alive until it has been copied


@contextmanager
def seeded(*key: Any, device: torch.device | None = None) -> Iterator[None]:
    """Make torch's own draws depend on `key` alone, and leave the caller's stream as it was."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    gpus = [device] if device is not None and device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            if gpu.type == "mps":
                torch.mps.manual_seed(seed)
            else:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
