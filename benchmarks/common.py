"""What the benchmarks share."""

import os
import platform
import time

import torch

from everlearn.hardware import choose_device, choose_dtype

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


def machine():
    device = choose_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
    return f"{name}, {os.cpu_count()} cores, {choose_dtype(device)}, torch {torch.__version__}"
