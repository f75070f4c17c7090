"""Whole-loop images per second with CaSSLe, beside lightly.

    python benchmarks/training.py 'cifar100/train-*'

Both sides train the same backbone, projector and predictor, on the same augmentation and batch,
each in its own process. lightly has no CaSSLe, so its side is the loop that its user would write.
It gets decoded images in memory, bf16, channels-last, fused AdamW, a frozen copy in evaluation
mode, everlearn's allocator settings, and the best of several worker and thread counts.
"""

import argparse
import copy
import itertools
import json
import os
import tempfile
from pathlib import Path

import torch
from common import in_own_process, machine, now
from torch import nn

import everlearn
from everlearn.data.collection import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.hardware import choose_device, choose_dtype, mixed_precision
from everlearn.recipes.automatic import choose_network
from everlearn.recipes.loading import load_settings
from everlearn.training.learner import Learner

WARM_UP_STEPS = 4


def changes(arguments):
    return {
        "method": arguments.method,
        "batch_size": arguments.batch_size,
        "epochs": 1,
        "optimizer.name": "adamw",
    }


def images_for(arguments):
    """Enough for one pass to take `steps` steps."""
    images = [image for _, image in Reader(open_data(arguments.data).sample(10_000), decode_image)]
    return list(itertools.islice(itertools.cycle(images), arguments.steps * arguments.batch_size))


def time_everlearn(arguments):
    """What `update` reports: it includes logging, snapshots and its own warm-up."""
    images = images_for(arguments)
    with tempfile.TemporaryDirectory() as folder:
        run, first = Path(folder) / "run", images[: WARM_UP_STEPS * arguments.batch_size]
        everlearn.train(first, run, recipe=arguments.recipe, settings=changes(arguments))
        return everlearn.update(run, images).images_per_second


class Transformed(torch.utils.data.Dataset):
    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index])


def lightly_losses(method):
    from lightly import loss

    if method == "vicreg":
        return loss.VICRegLoss(), lambda p, z: 25 * nn.functional.mse_loss(p, z)
    own = loss.BarlowTwinsLoss() if method == "barlow" else loss.NTXentLoss(0.2)
    return own, own


def time_lightly(arguments):
    from lightly.transforms import SimCLRTransform

    torch.set_num_threads(arguments.threads)
    device = choose_device()
    settings = choose_network(load_settings(arguments.recipe, changes(arguments)), 32, device)
    learner, views = Learner.build(settings), settings.views
    model = nn.Sequential(learner.method.backbone.network, learner.method.projector).to(device)
    predictor = learner.strategy.predictor.to(device)
    frozen = copy.deepcopy(model).train(settings.strategy_options["batch_statistics"])
    optimizer = torch.optim.AdamW([*model.parameters(), *predictor.parameters()], fused=True)
    own, distil = lightly_losses(arguments.method)
    transform = SimCLRTransform(
        input_size=settings.image_size,
        min_scale=views.crop_area[0],
        cj_prob=views.jitter,
        cj_bright=views.brightness,
        cj_contrast=views.contrast,
        cj_sat=views.saturation,
        cj_hue=views.hue,
        random_gray_scale=views.grey,
        gaussian_blur=0,
    )
    images = images_for(arguments)
    # Extra batches at the end, so that workers are as busy in the last timed step as in the first.
    spare = (WARM_UP_STEPS + 2 * arguments.workers) * arguments.batch_size
    loader = torch.utils.data.DataLoader(
        Transformed(images + list(itertools.islice(itertools.cycle(images), spare)), transform),
        arguments.batch_size,
        shuffle=True,
        num_workers=arguments.workers,
        pin_memory=device.type == "cuda",
    )
    for step, batch in enumerate(
        itertools.islice(loader, WARM_UP_STEPS + arguments.steps), start=1
    ):
        batch = [x.to(device, non_blocking=True, memory_format=torch.channels_last) for x in batch]
        with mixed_precision(device, choose_dtype(device)):
            projections = [model(x) for x in batch]
            with torch.no_grad():
                past = [frozen(x) for x in batch]
            distillation = sum(map(distil, map(predictor, projections), past)) / 2
            loss = own(*projections) + distillation
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == WARM_UP_STEPS:
            started = now()
    return arguments.steps * arguments.batch_size / (now() - started)


def compare(data, recipe, method, steps, batch_size=256, rounds=1):
    """Each side's best round. Sides take turns, so a slow spell hits them alike."""

    def measure(*side):
        shared = [
            "--recipe",
            recipe,
            "--method",
            method,
            "--steps",
            steps,
            "--batch-size",
            batch_size,
        ]
        return in_own_process(__file__, data, *shared, "--side", *side)

    cores = os.cpu_count()
    layouts = [(cores, cores), (cores - 1, 1)]
    if choose_device().type == "cpu":
        layouts += [(0, cores), (1, cores)]
    sides = {
        f"{workers} workers, {threads} threads": (
            "lightly",
            "--workers",
            workers,
            "--threads",
            threads,
        )
        for workers, threads in layouts
    }
    sides["everlearn"] = ("everlearn",)
    rates = [{name: measure(*side) for name, side in sides.items()} for _ in range(rounds)]
    peer = {name: max(rate[name] for rate in rates) for name in sides}
    ours = peer.pop("everlearn")
    return {
        "machine": machine(),
        "everlearn": ours,
        "lightly": peer,
        "ratio": ours / max(peer.values()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="cifar100-quick")
    parser.add_argument("--method", default="simclr", choices=["vicreg", "barlow", "simclr"])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--side", choices=["everlearn", "lightly"], help="time one side only")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    given = parser.parse_args()
    if given.side:
        print(json.dumps((time_lightly if given.side == "lightly" else time_everlearn)(given)))
    else:
        result = compare(
            given.data, given.recipe, given.method, given.steps, given.batch_size, given.rounds
        )
        print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
