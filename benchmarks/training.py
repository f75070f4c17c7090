"""Whole-loop images per second with CaSSLe, beside lightly.

    python benchmarks/training.py 'cifar100/train-*'

Both sides train the same backbone, projector and predictor, on the same augmentation and batch.
lightly has no CaSSLe, so its side is the loop that its user would write.
It gets decoded images in memory, bf16, channels-last, fused AdamW, a frozen copy in evaluation
mode, everlearn's allocator settings, and the best of several worker and thread counts.
"""

import argparse
import copy
import itertools
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch
from common import machine, now
from torch import nn

import everlearn
from everlearn.data.collection import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.hardware import choose_device, choose_dtype, keep_freed_memory, mixed_precision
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
        "freeze_statistics": False,  # as the peer runs
    }


def images_for(arguments):
    """Enough for one pass to take `steps` steps."""
    images = [image for _, image in Reader(open_data(arguments.data).sample(10_000), decode_image)]
    return list(itertools.islice(itertools.cycle(images), arguments.steps * arguments.batch_size))


def time_everlearn(arguments, images):
    """What `update` reports: it includes logging, snapshots and its own warm-up."""
    torch.set_num_threads(os.cpu_count())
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


def time_lightly(arguments, images, workers, threads):
    from lightly.transforms import SimCLRTransform

    torch.set_num_threads(threads)
    device = choose_device()
    settings = choose_network(load_settings(arguments.recipe, changes(arguments)), 32, device)
    learner, views = Learner(settings), settings.views
    model = nn.Sequential(learner.method.backbone.network, learner.method.projector).to(device)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.__class__ = nn.Conv2d  # the same shapes, in torch's own layer
    predictor = learner.strategy.predictor.to(device)
    frozen = copy.deepcopy(model).train(settings.strategy_options["batch_statistics"] is not False)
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
    # Extra batches at the end, so that workers are as busy in the last timed step as in the first.
    spare = (WARM_UP_STEPS + 2 * workers) * arguments.batch_size
    loader = torch.utils.data.DataLoader(
        Transformed(images + list(itertools.islice(itertools.cycle(images), spare)), transform),
        arguments.batch_size,
        shuffle=True,
        num_workers=workers,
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


def compare(arguments):
    """Sides take turns, and the ratio is the median over rounds, so slow spells cancel."""
    keep_freed_memory()
    images, cores = images_for(arguments), os.cpu_count()
    layouts = [(cores, cores), (cores - 1, 1)] + [(0, cores)] * (choose_device().type == "cpu")
    sides = {
        f"lightly, {w} workers, {t} threads": partial(time_lightly, workers=w, threads=t)
        for w, t in layouts
    }
    sides["everlearn"] = time_everlearn
    rounds = [
        {name: side(arguments, images) for name, side in sides.items()}
        for _ in range(arguments.rounds)
    ]
    rates = {name: median(rate[name] for rate in rounds) for name in sides}
    best_peer = max(rates.keys() - {"everlearn"}, key=rates.get)
    ratios = [rate["everlearn"] / rate[best_peer] for rate in rounds]
    return {
        "machine": machine(),
        "images a second": rates,
        "ratio": median(ratios),
        "ratios": ratios,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="cifar100-quick")
    parser.add_argument("--method", default="simclr", choices=["simclr", "vicreg", "barlow"])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    print(json.dumps(compare(parser.parse_args()), indent=1))
