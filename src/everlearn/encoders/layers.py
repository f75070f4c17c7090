"""Small pieces for building networks."""

import torch.nn.functional as F
from torch import Tensor, nn

PRETRAINED_LR_SCALE = 0.02
"""Gradients from new, random heads would wreck released weights at the heads' own rate."""


class Unit(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


def set_rate(module: nn.Module, scale: float = 1.0, constant: bool = False) -> None:
    """Train a module at `scale` times the scheduled rate or, if `constant`, times the peak."""
    vars(module)["rate_rule"] = (scale, constant)


def rate_rules(model: nn.Module) -> dict[Tensor, tuple[float, bool]]:
    """Each parameter's (scale, constant), from the innermost module that sets them."""
    rules: dict[Tensor, tuple[float, bool]] = dict.fromkeys(model.parameters(), (1.0, False))
    for module in model.modules():
        if rule := vars(module).get("rate_rule"):
            rules |= dict.fromkeys(module.parameters(), rule)
    return rules
