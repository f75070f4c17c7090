"""The papers' offline probe: a linear layer trained by SGD on crops of the images."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.hardware import seeded
from everlearn.modalities.loader import Loader
from everlearn.progress import progress
from everlearn.settings import ProbeSettings, ViewSettings

CROP_AND_FLIP = ViewSettings(crop_area=(0.08, 1.0), jitter=0, grey=0)
MOMENTUM = 0.9
DECAY_POINTS = (0.6, 0.8)


def probe_rate(settings: ProbeSettings, epoch: int) -> float:
    fraction = epoch / settings.epochs
    if settings.cosine:
        return settings.lr * (1 + math.cos(math.pi * fraction)) / 2
    return settings.lr * 0.1 ** sum(fraction >= point for point in DECAY_POINTS)


def fit_augmented_probe(
    features_of: Callable[[Tensor], Tensor], width: int, loader: Loader, settings: ProbeSettings
) -> nn.Linear:
    with seeded(loader.seed):
        classifier = nn.Linear(width, int(loader.labels.max()) + 1).to(loader.source.device)
    optimizer = torch.optim.SGD(
        classifier.parameters(), settings.lr, MOMENTUM, weight_decay=settings.weight_decay
    )
    steps = settings.epochs * loader.steps_per_epoch
    with progress("Probe", steps, "steps") as reach:
        for step in range(steps):
            batch = loader.batch(step)
            optimizer.param_groups[0]["lr"] = probe_rate(settings, batch.epoch)
            F.cross_entropy(classifier(features_of(batch.views[0])), batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            reach(step + 1)
    return classifier.requires_grad_(False)
