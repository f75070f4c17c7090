"""Small pieces for building networks."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RATE_PER_WEIGHT_SIZE = 0.5


class Unit(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


class RateRule(NamedTuple):
    scale: float = 1.0
    constant: bool = False
    """Stay at the peak rate, whatever the schedule."""
    decays: bool = True


def set_rate(module: nn.Module, scale: float, constant: bool = False, decays: bool = True) -> None:
    """Train a module at `scale` times the common rate."""
    vars(module)["rate_rule"] = RateRule(scale, constant, decays)


def pretrained_rate(module: nn.Module) -> float:
    """The scale for pretrained weights, which the heads' own rate would wreck.

    Adam moves all weights alike whatever their size, and that size varies twentyfold by model.
    """
    sizes = [w.detach().square().mean().sqrt() for w in module.parameters() if w.ndim > 1]
    return min(1.0, RATE_PER_WEIGHT_SIZE * float(torch.stack(sizes).median()))


def rate_rules(model: nn.Module) -> dict[Tensor, RateRule]:
    """Each parameter's rule, from the innermost module that has one."""
    rules: dict[Tensor, RateRule] = dict.fromkeys(model.parameters(), RateRule())
    for module in model.modules():
        if rule := vars(module).get("rate_rule"):
            rules |= dict.fromkeys(module.parameters(), rule)
    return rules
