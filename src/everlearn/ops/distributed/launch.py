"""Find this process's rank, and start the other ranks of one machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device

MEETING = "EVERLEARN_MEETING"
WORKER = "from everlearn.ops.distributed.ranks import serve; serve()"
MOST_ON_A_CPU = 64


@dataclass(frozen=True)
class Place:
    rank: int
    local_rank: int
    size: int
    meeting: str
    """torch.distributed's `init_method`."""


def place_from_torchrun() -> Place | None:
    given = os.environ
    if int(given.get("WORLD_SIZE", 1)) < 2 or "RANK" not in given:
        return None
    rank, local_rank = int(given["RANK"]), int(given.get("LOCAL_RANK", 0))
    return Place(rank, local_rank, int(given["WORLD_SIZE"]), given.get(MEETING, "env://"))


@contextmanager
def launched(devices: int | None) -> Iterator[Place | None]:
    """Yield this process's place, or None if alone. With `devices`, start the other ranks."""
    place = place_from_torchrun()
    if (place or devices not in (None, 1)) and choose_device().type == "mps":
        raise EverlearnError(
            "Processes cannot share Apple's GPU. Use one, or set EVERLEARN_DEVICE=cpu."
        )
    if place or devices in (None, 1):
        yield place
        return
    most = torch.cuda.device_count() if choose_device().type == "cuda" else MOST_ON_A_CPU
    if not isinstance(devices, int) or not 1 <= devices <= most:
        raise EverlearnError(f"--devices must be from 1 to {most} on this machine, not {devices}.")

    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // devices))
        if "GLOO_SOCKET_IFNAME" not in os.environ and os.name == "posix":
            os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # listen on loopback only
            stack.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
        meeting = Path(stack.enter_context(TemporaryDirectory()), "meeting").as_uri()
        shared = {"WORLD_SIZE": devices, "OMP_NUM_THREADS": torch.get_num_threads()}
        workers = []
        for rank in range(1, devices):
            own = {**shared, MEETING: meeting, "RANK": rank, "LOCAL_RANK": rank}
            environment = os.environ | {name: str(value) for name, value in own.items()}
            worker = subprocess.Popen(
                [sys.executable, "-P", "-c", WORKER], env=environment, stdout=subprocess.PIPE
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        if not all(worker.stdout and worker.stdout.readline() for worker in workers):
            raise EverlearnError("A process ended as it started. Check the memory, or use fewer.")
        yield Place(0, 0, devices, meeting)
