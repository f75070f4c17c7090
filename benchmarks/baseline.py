"""The baseline for time to accuracy: SimCLR with CaSSLe in lightly. Do not retune it.

Its settings are the best that a search on held-out training images found for AdamW, this convnet
and two views of 32 px. They were fixed before everlearn's own recipe was searched.
"""

import math
from functools import partial

import numpy as np
import torch
import torchvision
from common import now
from peer import Task, Views, batches, images_per_second, layouts, losses
from torch import nn

from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD, ViewSettings

BATCH = 256
ADAMW = {"lr": 1.5e-3, "betas": (0.9, 0.95), "weight_decay": 0.05}
TEMPERATURE = 0.1
WARM_UP_SHARE = 0.05
VIEWS = ViewSettings(
    crop_area=(0.4, 1), jitter=0.8, brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, grey=0.1
)


def convnet():
    layers, before = [], 3
    for channels, kernel, stride in [(32, 4, 2), (64, 3, 2), (128, 3, 1), (256, 3, 2), (512, 1, 1)]:
        convolution = nn.Conv2d(before, channels, kernel, stride, (kernel - 1) // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        before = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def resnet18():
    network = torchvision.models.resnet18()
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = network.fc = nn.Identity()
    return network


def head(inputs, hidden, outputs):
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs),
    )


def with_heads(backbone):
    return nn.Sequential(backbone, head(512, 1024, 128)), head(128, 512, 128)


def fastest_layout(network, images):
    task = Task(*with_heads(network()), losses("simclr", TEMPERATURE), 2, **ADAMW)
    is_slow = network is resnet18 and task.device.type == "cpu"
    trial = (16, 2) if is_slow else (BATCH, 10)
    rate = partial(images_per_second, task, Views(images, 32, VIEWS), *trial)
    return max(layouts(), key=rate)


def train(backbone, tasks, epochs, workers):
    """Learn each list of images in turn. Returns the seconds that it took."""
    model, predictor = with_heads(backbone)
    started = now()
    for number, images in enumerate(tasks):
        steps = round(epochs * (len(images) // BATCH))
        task = Task(model, predictor, losses("simclr", TEMPERATURE), 2 * (number > 0), **ADAMW)
        warm_up = max(1, round(WARM_UP_SHARE * steps))
        for step, views in enumerate(batches(Views(images, 32, VIEWS), BATCH, steps, workers)):
            cosine = (1 + math.cos(math.pi * max(step - warm_up, 0) / max(steps - warm_up, 1))) / 2
            for group in task.optimizer.param_groups:
                group["lr"] = ADAMW["lr"] * min((step + 1) / warm_up, cosine)
            task.step(views)
    return now() - started


@torch.no_grad()
def embed(backbone, images):
    pixels = torch.from_numpy(np.stack(images)).to(next(backbone.parameters()).device)
    mean, std = (pixels.new_tensor(v, dtype=torch.float32) for v in (IMAGENET_MEAN, IMAGENET_STD))
    parts = (((part / 255 - mean) / std).permute(0, 3, 1, 2) for part in pixels.split(BATCH))
    backbone.eval()
    return torch.cat([backbone(part) for part in parts])
