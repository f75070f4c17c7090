"""Parts that several methods share."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.modalities.augmentation import LARGE_VIEWS

IN_PLACE_RELU = partial(nn.ReLU, inplace=True)


def mlp(
    *widths: int, batch_norm: bool = True, activation: Callable[[], nn.Module] = IN_PLACE_RELU
) -> nn.Sequential:
    """Linear layers through `widths`, with BatchNorm and an activation between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        if layers:
            layers += [nn.BatchNorm1d(before)] * batch_norm + [activation()]
        layers.append(nn.Linear(before, after))
    return nn.Sequential(*layers)


class Queue(nn.Module):
    """The latest unit vectors of each view. It starts random."""

    entries: Tensor
    next_slot: Tensor

    def __init__(self, length: int, width: int, views: int = LARGE_VIEWS) -> None:
        super().__init__()
        self.register_buffer("entries", F.normalize(torch.randn(views, length, width), dim=2))
        self.register_buffer("next_slot", torch.tensor(0))

    @torch.no_grad()
    def push(self, views: Sequence[Tensor]) -> None:
        length = self.entries.shape[1]
        newest = F.normalize(torch.stack([*views])[:, -length:].float(), dim=2)
        slots = (self.next_slot + torch.arange(newest.shape[1], device=newest.device)) % length
        self.entries.index_copy_(1, slots, newest)
        self.next_slot.add_(len(slots)).remainder_(length)


def ema_momentum(first: float, last: float, fraction_done: float) -> float:
    return last - (last - first) * (1 + math.cos(math.pi * fraction_done)) / 2


class Teacher(nn.Module):
    """A moving average of a student's parameters. Its BatchNorm keeps its own statistics."""

    def __init__(self, student: Sequence[nn.Module], momentum: tuple[float, float]) -> None:
        super().__init__()
        self.network = deepcopy(nn.Sequential(*student)).requires_grad_(False)
        self.momentum = momentum
        self._student = list(student)  # in a list, so that it is not a part of this module

    @torch.no_grad()
    def forward(self, views: Sequence[Tensor]) -> list[Tensor]:
        return [self.network(view) for view in views]

    @torch.no_grad()
    def follow(self, fraction_done: float) -> None:
        student: list[Tensor] = [weight for part in self._student for weight in part.parameters()]
        momentum = ema_momentum(*self.momentum, fraction_done)
        torch._foreach_lerp_(list(self.network.parameters()), student, 1 - momentum)
