"""Linear-probe accuracy against training seconds, on five class tasks of CIFAR-100 with CaSSLe.

    python benchmarks/time_to_accuracy.py CIFAR100_FOLDER --out FOLDER

Every point is a whole run with a schedule of its own. All sides get the same tasks and the same
probe. Points go to FOLDER/points.json as they come, and those that are there are not run again.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

import baseline
import numpy as np
import torch
from common import machine
from matplotlib.figure import Figure

import everlearn
from everlearn import storage
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.scenarios import cut_into_tasks
from everlearn.evaluation.linear import linear_predict
from everlearn.evaluation.probes import percent
from everlearn.hardware import choose_device, choose_dtype, mixed_precision

GOAL = 42.0
OURS = "everlearn"
EPOCHS = {OURS: [0.03, 0.06, 0.25, 1], "convnet": [1, 4, 16], "resnet18": [0.08]}


def run_lightly(train, test, network, epochs):
    cut, device = cut_into_tasks("class", train, test, 5, None), choose_device()
    known, unknown = (
        [image for _, image in Reader(part.dataset, decode_image)] for part in (cut.train, cut.test)
    )
    tasks = [[known[row] for row in np.flatnonzero(cut.tasks == task)] for task in range(5)]
    build = getattr(baseline, network)
    workers, threads = baseline.fastest_layout(build, tasks[0])
    print(f"lightly, {network}: {workers} workers, {threads} threads", file=sys.stderr)
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    backbone = build()
    seconds = baseline.train(backbone, tasks, epochs, workers)
    torch.set_num_threads(os.cpu_count())
    with mixed_precision(device, choose_dtype(device)):
        vectors = [baseline.embed(backbone, images).float() for images in (known, unknown)]
    guesses = linear_predict(vectors[0], torch.tensor(cut.train.labels).to(device), vectors[1])
    return seconds, percent(guesses.cpu().numpy() == cut.test.labels)


def run_everlearn(train, test, epochs):
    settings = {"epochs": math.ceil(epochs), "task_fraction": epochs / math.ceil(epochs)}
    settings["score_every_task"] = False
    with tempfile.TemporaryDirectory() as folder:
        result = everlearn.experiment(
            "cifar100-quick", train, test, Path(folder, "run"), settings=settings
        )
    return result.train_seconds, result.average_accuracy


def time_to_goal(curve):
    """Between two runs, accuracy is taken to grow with the logarithm of time."""
    seconds, accuracies = np.array(sorted(curve)).T
    if accuracies.max() < GOAL:
        return f"over {seconds[-1]:.0f} s"
    reached = np.exp(np.interp(GOAL, np.maximum.accumulate(accuracies), np.log(seconds)))
    return f"{'at most ' * int(accuracies[0] >= GOAL)}{reached:.0f} s"


def plot(curves, path):
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(GOAL, color="grey", linestyle=":")
    for side, curve in curves.items():
        axes.plot(*np.array(sorted(curve)).T, "o-", label=side)
    axes.set(xscale="log", xlabel="Training seconds", ylabel="Average accuracy (%)")
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    for side, epochs in EPOCHS.items():
        parser.add_argument(f"--{side}", type=float, nargs="*", default=epochs, help="Epochs.")
    given = parser.parse_args()
    data, path = (f"{given.data}/train-*", f"{given.data}/test-*"), given.out / "points.json"
    given.out.mkdir(parents=True, exist_ok=True)
    points = storage.read_json(path) if path.exists() else {}
    for side in ("resnet18", "convnet", OURS):
        name = side if side == OURS else f"lightly, {side}"
        for epochs in vars(given)[side]:
            if f"{epochs:g}" not in points.get(name, {}):
                run = run_everlearn if side == OURS else run_lightly
                point = run(*data, *[side] * (side != OURS), epochs)
                points.setdefault(name, {})[f"{epochs:g}"] = point
                storage.write_json(path, points)
    curves = {name: list(runs.values()) for name, runs in points.items()}
    plot(curves, given.out / "time-to-accuracy.png")
    reached = {name: time_to_goal(curve) for name, curve in curves.items()}
    print(json.dumps({"machine": machine(), "runs": points, f"{GOAL:g}%": reached}, indent=1))


if __name__ == "__main__":
    main()
