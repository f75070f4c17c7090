"""Every command and its Python verb, on a small input and one ten times larger.

    python benchmarks/breadth.py DATA

DATA holds pacs/ and camvid/. A command's time and peak memory are its whole process's. A verb is
timed with the libraries already imported; `outside` is the share of that time which is not spent
in a network's forward or backward pass or in the optimiser.
"""

import argparse
import logging
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from common import machine

import everlearn
from everlearn.encoders.graph import GraphRuntime
from everlearn.training.optimizers import Muon

PHOTOS, SCENES = 250, 2
DINO = "facebook/dinov2-small"
ARITHMETIC = [
    (torch.nn.Module, "__call__"),
    (torch.autograd, "backward"),
    (torch.autograd, "grad"),
    (Muon, "step"),
    (GraphRuntime, "__call__"),
]
# Linux counts a parent's memory in its child's peak, so a small process starts each command.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
SPLITS = {"train": "../photos", "test": "../few"}
JOBS = {
    "train": (["../photos"], {"out": "run", "epochs": 4}),
    "train, DINOv2": (["../few"], {"out": "adapted", "backbone": DINO}),
    "update": (["run", "../photos"], {}),
    "resume": (["run"], {}),
    "drift": (["run", "../photos"], {}),
    "experiment": (["cifar100-quick"], SPLITS | {"out": "tasks", "epochs": 4, "tasks": 3}),
    "evaluate": (["run"], SPLITS),
    "report": (["run"], {}),
    "boost": (["run", "../photos"], {"out": "boosted"}),
    "embed": (["run", "../photos"], {"out": "vectors.npy"}),
    "embed, DINOv2": ([DINO, "../few"], {"out": "dino.npy"}),
    "export": (["run"], {"out": "weights.safetensors"}),
    "segment": ([DINO, "../scenes/test"], {"examples": "../scenes/train", "out": "masks"}),
    "index": (["run@1", "../photos"], {"out": "index"}),
    "add": (["index", "../few"], {}),
    "search": (["index", "../query.jpg"], {}),
    "classify": (["index", "../few"], {}),
    "items": (["index"], {}),
    "suggest": (["index"], {}),
    "audit": (["index"], {}),
    "export, index": (["index"], {"out": "classifier.onnx"}),
    "cluster": (["index"], {}),
    "relabel": (["index", "pet"], {"cluster": 1}),
    "upgrade": (["index", "run", "../photos"], {}),
    "rollback": (["index"], {}),
    "remove": (["index", "../few"], {}),
}


def copy(files, folder):
    for file in files:
        (home := folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, home / f"{file.parts[-4]}-{file.name}")


def lay_out(data, folder, scale):
    photos = sorted(data.glob("pacs/*/*/*/*"))
    random.Random(0).shuffle(photos)
    copy(photos[: PHOTOS * scale], folder / "photos")
    copy(photos[-PHOTOS * scale // 10 :], folder / "few")
    shutil.copyfile(photos[-1], folder / "query.jpg")
    for part in data.glob("camvid/*/*"):
        copy(sorted(part.iterdir())[: SCENES * scale], folder / "scenes" / part.parent.name)


def by_command(verb, arguments, options):
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    command = [sys.executable, "-c", PEAK, sys.executable, "-m", "everlearn", verb]
    started = time.perf_counter()
    done = subprocess.run([*command, *arguments, *flags], capture_output=True, check=True)
    return time.perf_counter() - started, int(done.stdout) / 2**20


@contextmanager
def arithmetic_spans():
    spans, depth = [], 0

    def timed(function):
        def call(*arguments, **options):
            nonlocal depth
            depth, started = depth + 1, time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                depth -= 1
                spans.append((time.perf_counter() - started) * (depth == 0))

        return call

    with ExitStack() as stack:
        for owner, name in ARITHMETIC:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield spans


def by_verb(verb, arguments, options):
    with arithmetic_spans() as spans:
        started = time.perf_counter()
        getattr(everlearn, verb)(*arguments, **options)
        seconds = time.perf_counter() - started
    return seconds, 1 - sum(spans) / seconds


def measure(data, scale, ways, names):
    """Each job's figures. Every way works in a folder of its own."""
    figures = {name: [] for name in names}
    with TemporaryDirectory() as scratch:
        lay_out(data, Path(scratch), scale)
        for way in ways:
            (folder := Path(scratch, way.__name__)).mkdir()
            with chdir(folder), patch.dict(os.environ, EVERLEARN_CACHE=str(folder / "cache")):
                for name in names:
                    figures[name] += way(name.partition(",")[0], *JOBS[name])
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", default=list(JOBS), help="Most need train first.")
    given = parser.parse_args()
    logging.getLogger("everlearn").setLevel(logging.ERROR)
    print(machine(), f"--help: {min(by_command('--help', [], {})[0] for _ in range(5)):.2f} s")
    measure(given.data, 1, [by_verb], given.only)  # for the imports
    small, large = (measure(given.data, n, [by_command, by_verb], given.only) for n in (1, 10))
    print("| | Command (s) | Peak (GB) | Verb (s) | Outside |\n|---|---|---|---|---|")
    for name in given.only:
        pairs = zip(small[name], large[name], (".1f", ".1f", ".2f", ".0%"), strict=True)
        print(f"| {name} |", *(f"{a:{form}}, {b:{form}} |" for a, b, form in pairs))


if __name__ == "__main__":
    main()
