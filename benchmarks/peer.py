"""CaSSLe as a user of lightly would write it, at its best.

It gets decoded images in memory, bf16, channels-last, fused AdamW and our allocator settings.
"""

import copy
import os

import torch
from common import now
from lightly import loss
from lightly.transforms import SimCLRTransform
from torch import nn

from everlearn.hardware import choose_device, choose_dtype, keep_freed_memory, mixed_precision

WARM_UP_STEPS = 2


class Views(torch.utils.data.Dataset):
    def __init__(self, images, size, settings):
        self.images = images
        self.transform = SimCLRTransform(
            input_size=size,
            min_scale=settings.crop_area[0],
            cj_prob=settings.jitter,
            cj_bright=settings.brightness,
            cj_contrast=settings.contrast,
            cj_sat=settings.saturation,
            cj_hue=settings.hue,
            random_gray_scale=settings.grey,
            gaussian_blur=0,
        )

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index])


def batches(views, batch_size, steps, workers):
    """One loader for all the steps, so that its workers start once."""
    order = torch.utils.data.RandomSampler(views, num_samples=steps * batch_size)
    on_gpu = choose_device().type == "cuda"
    return torch.utils.data.DataLoader(
        views, batch_size, sampler=order, num_workers=workers, pin_memory=on_gpu
    )


def losses(method, temperature):
    """The method's own loss, and its distillation term."""
    if method == "vicreg":
        return loss.VICRegLoss(), lambda p, z: 25 * nn.functional.mse_loss(p, z)
    own = loss.BarlowTwinsLoss() if method == "barlow" else loss.NTXentLoss(temperature)
    return own, own


class Task:
    """Training on one task. `distilled` is how many views the frozen copy sees."""

    def __init__(self, model, predictor, losses, distilled, batch_statistics=False, **adamw):
        keep_freed_memory()
        self.device = choose_device()
        self.model = model.to(self.device, memory_format=torch.channels_last).train()
        self.predictor = predictor.to(self.device)
        self.frozen = copy.deepcopy(model).train(batch_statistics)
        (self.own, self.distil), self.distilled = losses, distilled
        weights = [*model.parameters(), *predictor.parameters()]
        groups = [
            {"params": [w for w in weights if w.ndim > 1]},
            {"params": [w for w in weights if w.ndim == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True, **adamw)

    def step(self, views):
        layout = {"non_blocking": True, "memory_format": torch.channels_last}
        views = [view.to(self.device, **layout) for view in views]
        with mixed_precision(self.device, choose_dtype(self.device)):
            projections = [self.model(view) for view in views]
            total = self.own(*projections)
            for view, projection in zip(views[: self.distilled], projections, strict=False):
                with torch.no_grad():
                    past = self.frozen(view)
                total = total + self.distil(self.predictor(projection), past) / self.distilled
        total.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def layouts():
    """The (workers, threads) that are worth trying."""
    cores = os.cpu_count()
    return [(cores, cores), (cores - 1, cores), (cores - 1, 1), (0, cores)]


def images_per_second(task, views, batch_size, steps, layout):
    workers, threads = layout
    torch.set_num_threads(threads)
    # Extra batches at the end, so that workers are as busy in the last timed step as in the first.
    loader = iter(batches(views, batch_size, WARM_UP_STEPS + steps + 2 * workers, workers))
    for step in range(-WARM_UP_STEPS, steps):
        if step == 0:
            started = now()
        task.step(next(loader))
    rate = steps * batch_size / (now() - started)
    torch.set_num_threads(os.cpu_count())
    return rate
