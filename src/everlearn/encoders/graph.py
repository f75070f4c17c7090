"""A frozen backbone as an OpenVINO graph, which a CPU runs faster and which needs no torch.

A graph is traced from the torch definition once (tracing.py), and kept in the user's cache.
"""

import math
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from everlearn import storage
from everlearn.errors import EverlearnError

MODEL, NOTE = "graph.xml", "note.json"
GRAPH_VERSION = 2
MOST_CACHED_BYTES = 4 << 30
BATCH_SCALE = 0.4
"""Streams share no batch, so smaller ones keep them all busy to the end."""
RUNTIMES = ("auto", "torch", "openvino")


def chosen_runtime() -> str:
    """The user's choice. "auto" takes a graph wherever it pays."""
    if (name := os.environ.get("EVERLEARN_RUNTIME") or "auto") not in RUNTIMES:
        raise EverlearnError(f"EVERLEARN_RUNTIME={name} must be one of: {', '.join(RUNTIMES)}.")
    is_elsewhere = os.environ.get("EVERLEARN_DEVICE", "cpu") != "cpu"
    return "torch" if is_elsewhere or not find_spec("openvino") else name


@cache
def openvino() -> Any:
    """Import it without its converter, which reports usage as soon as it is imported."""
    converter = "openvino.tools.ovc"
    if converter in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules[converter]
    return openvino


@cache
def _core() -> Any:
    return openvino().Core()


def native_precision() -> str:
    if os.environ.get("EVERLEARN_PRECISION") == "float32":
        return "f32"
    return "bf16" if "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"


def may_have_gpu() -> bool:
    """Without starting torch: whether there is an NVIDIA or AMD driver, or this is a Mac."""
    return sys.platform == "darwin" or any(map(shutil.which, ("nvidia-smi", "rocm-smi")))


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else cores or 1


def graph_folder(*key: str) -> Path:
    """Where the graph that `key` describes is kept, whether or not it has been made."""
    home = Path(os.environ.get("EVERLEARN_CACHE") or user_cache_path("everlearn")) / "graphs"
    return home / storage.digest(*_versions(), os.environ.get("EVERLEARN_PRECISION", ""), *key)


@cache
def _versions() -> tuple[str, ...]:
    """Those that a graph depends on. They are read from disk, and every small job asks."""
    return str(GRAPH_VERSION), *map(version, ("openvino", "torch", "transformers"))


def prune_cache(home: Path) -> None:
    """Delete the graphs that were used longest ago, past the limit."""
    total = 0
    with suppress(OSError):  # another process may be at the same work
        for folder in sorted(home.glob("[!.]*"), key=lambda f: -f.stat().st_mtime):
            is_newest, total = not total, total + sum(f.stat().st_size for f in folder.iterdir())
            if total > MOST_CACHED_BYTES and not is_newest:
                storage.remove(folder)


class GraphRuntime:
    def __init__(self, model: Any, precision: str, longest: float = math.inf) -> None:
        """`model` is an OpenVINO model, and was checked on samples up to `longest`."""
        self.model, self.precision, self.longest = model, precision, longest
        self._queues: dict[int, Any] = {}
        self.threads = thread_count()

    @classmethod
    def open(cls, folder: Path) -> "GraphRuntime | None":
        """None if the graph was found unsuitable, or is damaged."""
        with suppress(OSError):  # the cache may be read-only
            os.utime(folder)
        try:
            note = storage.read_json(folder / NOTE)
            if not (checked := note["precision"]):
                return None
            precision = native_precision() if checked == "bf16" else checked
            return cls(_core().read_model(folder / MODEL), precision, note["longest"])
        except (EverlearnError, OSError, RuntimeError):
            with suppress(OSError):
                storage.remove(folder)
            return None

    def __call__(self, batches: Sequence[np.ndarray]) -> list[list[np.ndarray] | None]:
        """Each batch's outputs, or None where the graph cannot be trusted with it."""
        # Batches run side by side, which wastes less than sharing one.
        streams = min(self.threads, max(2, self.threads // 4)) if len(batches) > 1 else 1
        outputs: list[list[np.ndarray] | None] = [None] * len(batches)

        def keep(request: Any, number: int) -> None:
            found = [tensor.data.copy() for tensor in request.output_tensors]
            outputs[number] = found if all(np.isfinite(x).all() for x in found) else None

        if streams not in self._queues:
            self._queues[streams] = self._queue(streams)
        queue = self._queues[streams]
        queue.set_callback(keep)
        for number in sorted(range(len(batches)), key=lambda n: -batches[n].size):
            if batches[number].shape[1] <= self.longest:
                queue.start_async([batches[number]], number)
        queue.wait_all()
        return outputs

    def _queue(self, streams: int) -> Any:
        settings = {
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": streams,
            "ENABLE_CPU_PINNING": False,  # decoding runs on the same cores
        }
        return openvino().AsyncInferQueue(
            _core().compile_model(self.model, "CPU", settings), streams + 1
        )
