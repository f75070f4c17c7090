"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import time

import torch

from everlearn.hardware import choose_device, choose_dtype

# The allocator settings that everlearn applies to itself. Peers get them too.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(64 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
# Stops lightly asking its makers' server for the newest version when it is imported.
os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"


def now():
    if choose_device().type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def best_seconds(contenders, repeats):
    """The least time of each function. They take turns, so a slow spell hits them alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, work in contenders.items():
            started = now()
            work()
            best[name] = min(best[name], now() - started)
    return best


def in_own_process(script, *arguments):
    """Run a script, and return the JSON on its last line."""
    command = [sys.executable, str(script), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | KEEP_FREED_MEMORY, stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def machine():
    device = choose_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
    return f"{name}, {os.cpu_count()} cores, {choose_dtype(device)}, torch {torch.__version__}"
