"""Optimisers, and their state as flat tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from everlearn.encoders.layers import RateRule, rate_rules
from everlearn.settings import OptimizerSettings

MOMENTUM = 0.9
# A short memory, so that the large gradients of the first steps do not stall the later ones.
ADAM_BETAS = (0.9, 0.95)


class LARS(Optimizer):
    """SGD whose step for each tensor is scaled by ‖w‖/‖g‖ (You et al. 2017), in fused calls."""

    def __init__(
        self, parameters: Iterable[Any], lr: float, weight_decay: float, trust: float, clip: bool
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "trust": trust, "clip": clip}
        super().__init__(parameters, {**defaults, "adapt": True, "decay_first": False})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            updates = [weight.grad for weight in weights]
            if group["adapt"]:
                updates = self._adapted(weights, updates, group)
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            buffers = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_mul_(buffers, MOMENTUM)
            torch._foreach_add_(buffers, updates)
            torch._foreach_add_(weights, buffers, alpha=-group["lr"])

    @staticmethod
    def _adapted(weights: list[Tensor], gradients: list[Tensor], group: dict[str, Any]) -> Any:
        decay = group["weight_decay"]
        if group["decay_first"]:
            gradients, decay = list(torch._foreach_add(gradients, weights, alpha=decay)), 0
        sizes = torch.stack(torch._foreach_norm(weights))
        slopes = torch.stack(torch._foreach_norm(gradients))
        ratios = group["trust"] * sizes / (slopes + decay * sizes + 1e-8)
        if group["clip"]:
            ratios = (ratios / max(group["lr"], 1e-30)).clamp(max=1)
        usable = (sizes > 0) & (slopes > 0)
        updates = torch._foreach_mul(gradients, torch.where(usable, ratios, 1).unbind())
        decays = torch._foreach_mul(weights, (torch.where(usable, ratios, 0) * decay).unbind())
        return torch._foreach_add(updates, decays)


def build_optimizer(model: nn.Module, settings: OptimizerSettings) -> Optimizer:
    """Each group has an `lr_scale`, and says whether its rate is `constant`."""
    members: dict[tuple[RateRule, bool], list[Tensor]] = {}
    for weight, rule in rate_rules(model).items():
        if weight.requires_grad:
            is_regular = weight.ndim > 1 or not settings.exclude_vectors
            members.setdefault((rule, is_regular), []).append(weight)
    groups = [
        {
            "params": weights,
            "lr_scale": rule.scale,
            "constant": rule.constant,
            "adapt": is_regular,
            "decay_first": settings.decay_first,
            "weight_decay": settings.weight_decay * (is_regular and rule.decays),
        }
        for (rule, is_regular), weights in members.items()
    ]
    if settings.name == "lars":
        return LARS(groups, settings.lr, settings.weight_decay, settings.trust, settings.clip)
    if settings.name == "sgd":
        return torch.optim.SGD(groups, settings.lr, MOMENTUM, foreach=True)
    return torch.optim.AdamW(groups, settings.lr, ADAM_BETAS, fused=True)


def optimizer_state(optimizer: Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index in state for name, value in state[index].items()}


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    optimizer.state.clear()
    for key, value in tensors.items():
        index, name = key.split(".")
        weight = weights[int(index)]
        # Fused kernels walk raw memory, so a moment must be laid out as its weight is.
        home = torch.empty_like(weight) if value.ndim else weight.new_empty(())
        optimizer.state[weight][name] = home.copy_(value)
