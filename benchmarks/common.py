"""What the benchmarks share."""

import os
import platform
import re
import time

import torch

from everlearn import storage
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


def cached(folder, name, work=None, *arguments):
    """A result from the cache. If it is not there, that of `work`, or else None."""
    path = folder / f"{name}.json"
    if work and not path.exists():
        storage.write_json(path, {"result": work(*arguments)})
    return storage.read_json(path)["result"] if path.exists() else None


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def replace_tables(page, name, text):
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    storage.write_text(page, marked.sub(lambda _: text + "\n", page.read_text("utf-8"), count=1))
