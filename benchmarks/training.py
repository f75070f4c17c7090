"""Whole-loop images per second with CaSSLe: beside lightly, fine-tuning and the machine's limit.

    python benchmarks/training.py 'cifar100/train-*' --backbone convnet

Both sides train the same backbone and heads with AdamW, on the same full-size views and batch.
"""

import argparse
import itertools
import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import peer
import torch
from common import best_seconds, machine
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import everlearn
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.hardware import choose_device, choose_dtype
from everlearn.runs.defaults import for_network, given, resolve
from everlearn.runs.folder import RunFolder
from everlearn.training.learner import Learner

SIDE = 2048


def changes(options):
    same_work = {"optimizer.name": "adamw", "views.growth": [1.0], "freeze_statistics": False}
    chosen = {name: vars(options)[name] for name in ("backbone", "method", "batch_size", "compile")}
    return given(same_work | {"epochs": 1, "strategy": "cassle"}, **chosen)


def everlearn_rate(options, images, strategy):
    """From the run's own log, less the first steps. It includes logging and snapshots."""
    with tempfile.TemporaryDirectory() as folder:
        run, few = Path(folder, "run"), images[: peer.WARM_UP_STEPS * options.batch_size]
        settings = changes(options) | {"strategy": strategy}
        everlearn.train(few, run, recipe=options.recipe, settings=settings)
        everlearn.update(run, images)
        first, *_, last = (line for line in RunFolder(run).metrics() if line["version"] == 2)
    return (
        options.batch_size * (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    )


def peer_task(settings):
    learner = Learner(settings)
    model = nn.Sequential(learner.method.backbone.network, learner.method.projector)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.__class__ = nn.Conv2d  # the same shapes, in torch's own layer
    losses = peer.losses(settings.method, settings.method_options.get("temperature"))
    batch_statistics = settings.strategy_options["batch_statistics"] is not False
    strategy = learner.strategy
    return peer.Task(model, strategy.predictor, losses, strategy.views, batch_statistics)


def operations_per_image(task, views):
    with FlopCounterMode(display=False) as counter:
        task.step(next(iter(peer.batches(views, 8, 1, 0))))
    return counter.get_total_flops() / 8


def matrix_rate():
    device = choose_device()
    side = SIDE * (4 if device.type == "cuda" else 1)
    matrix = torch.randn(side, side, device=device, dtype=choose_dtype(device))
    return 2 * side**3 / best_seconds({"": lambda: matrix @ matrix}, 10)[""]


def compare(options):
    """Sides take turns, and each ratio is the median over rounds, so slow spells cancel."""
    decoded = [image for _, image in Reader(open_data(options.data).sample(10_000), decode_image)]
    images = list(itertools.islice(itertools.cycle(decoded), options.steps * options.batch_size))
    settings = for_network(resolve(options.recipe, changes(options)), 32, choose_device()).settings
    task, views = peer_task(settings), peer.Views(images, settings.image_size, settings.views)
    peer_rate = partial(peer.images_per_second, task, views, options.batch_size)
    operations = operations_per_image(task, views)
    for module in (task.model, task.frozen, task.predictor) if options.compile else ():
        module.compile()
    layout = max(peer.layouts(), key=partial(peer_rate, max(options.steps // 3, 1)))
    sides = {
        "lightly": partial(peer_rate, options.steps, layout),
        "everlearn": partial(everlearn_rate, options, images, "cassle"),
        "everlearn, finetune": partial(everlearn_rate, options, images, "finetune"),
        "matrix rate": lambda: matrix_rate() / operations,
    }
    rounds = [{name: side() for name, side in sides.items()} for _ in range(options.rounds)]
    return {
        "machine": machine(),
        "lightly's workers and threads": layout,
        "images a second": {name: median(rates[name] for rates in rounds) for name in sides},
        "everlearn over": {
            name: median(rates["everlearn"] / rates[name] for rates in rounds) for name in sides
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe")
    parser.add_argument("--backbone")
    parser.add_argument("--method", default="simclr", choices=["simclr", "vicreg", "barlow"])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compile", action="store_true")
    print(json.dumps(compare(parser.parse_args()), indent=1))
