"""Parts that several methods share."""

import math
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(*widths: int, batch_norm: bool = True) -> nn.Sequential:
    """Linear layers through `widths`, with BatchNorm and ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        if layers:
            layers += [nn.BatchNorm1d(before)] * batch_norm + [nn.ReLU(inplace=True)]
        layers.append(nn.Linear(before, after))
    return nn.Sequential(*layers)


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
