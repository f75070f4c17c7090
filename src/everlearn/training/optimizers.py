"""Optimisers, their learning-rate schedule, and their state as flat tensors."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from everlearn.hardware import choose_dtype, full_range
from everlearn.models.layers import RateRule, rate_rules
from everlearn.settings import OptimizerSettings

MOMENTUM = 0.9
# A short memory, so that the large gradients of the first steps do not stall the later ones.
ADAM_BETAS = (0.9, 0.95)
MUON_MOMENTUM = 0.8
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 3
REFERENCE_BATCH = 256
DEFAULT_WARMUP_SHARE = 0.05


def peak_rate(settings: OptimizerSettings, batch_size: int) -> float:
    ratio = batch_size / REFERENCE_BATCH
    return settings.lr * (math.sqrt(ratio) if settings.name in ("adamw", "muon") else ratio)


def learning_rate(
    settings: OptimizerSettings, step: int, steps_per_epoch: int, epochs: int, batch_size: int
) -> float:
    """Give a step's rate: a linear warm-up to the peak, then half a cosine to the final rate."""
    peak = peak_rate(settings, batch_size)
    ticks_per_epoch = steps_per_epoch if settings.interval == "step" else 1
    tick, ticks = step * ticks_per_epoch // steps_per_epoch, epochs * ticks_per_epoch
    if settings.warmup_epochs is None:
        warmup = int(DEFAULT_WARMUP_SHARE * ticks)
    else:
        warmup = int(settings.warmup_epochs * ticks_per_epoch)
    if tick < warmup - 1:
        return settings.initial_lr + (peak - settings.initial_lr) * tick / (warmup - 1)
    if tick < warmup:
        return peak
    cosine = (1 + math.cos(math.pi * (tick - warmup) / (ticks - warmup))) / 2
    final = max(settings.final_lr, settings.final_lr_share * peak)
    return final + (peak - final) * cosine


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


class Muon(torch.optim.AdamW):
    """Groups marked `orthogonal` move equally far in every direction that their momentum has
    (Jordan et al. 2024), and the rest by AdamW. torch's own Muon takes no convolutions."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            for weight in group["params"] if group["orthogonal"] else ():
                if weight.grad is not None:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(self._update(weight, weight.grad), alpha=group["lr"])
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update(self, weight: Tensor, gradient: Tensor) -> Tensor:
        if not self.state[weight]:
            self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum_buffer"].lerp_(gradient, 1 - MUON_MOMENTUM)
        ahead = gradient.lerp(momentum, MUON_MOMENTUM).permute(0, 2, 3, 1)  # as it lies in memory
        matrix = ahead.flatten(1).to(full_range(choose_dtype(weight.device)))
        rows, columns = matrix.shape
        if rows > columns:
            update = orthogonalised(matrix.T).T * (rows / columns) ** 0.5
        else:
            update = orthogonalised(matrix)
        return update.reshape(ahead.shape).permute(0, 3, 1, 2)


def orthogonalised(wide: Tensor) -> Tensor:
    """The same singular vectors, with the larger singular values all brought near to 1."""
    linear, cubic, quintic = NEWTON_SCHULZ
    wide = wide / (wide.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return wide


def build_optimizer(model: nn.Module, settings: OptimizerSettings) -> Optimizer:
    """Build the named optimiser. Each group has an `lr_scale`, and may be `constant`."""
    members: dict[tuple[RateRule, bool, bool], list[Tensor]] = {}
    for weight, rule in rate_rules(model).items():
        if weight.requires_grad:
            is_regular = weight.ndim > 1 or not settings.exclude_vectors
            is_orthogonal = settings.name == "muon" and weight.ndim == 4
            members.setdefault((rule, is_regular, is_orthogonal), []).append(weight)
    groups = []
    for (rule, is_regular, is_orthogonal), weights in members.items():
        boost = settings.muon_lr_scale if is_orthogonal else 1  # of the step, and not of the decay
        groups.append(
            {
                "params": weights,
                "lr_scale": rule.scale * boost,
                "orthogonal": is_orthogonal,
                "constant": rule.constant,
                "adapt": is_regular,
                "decay_first": settings.decay_first,
                "weight_decay": settings.weight_decay * (is_regular and rule.decays) / boost,
            }
        )
    if settings.name == "lars":
        return LARS(groups, settings.lr, settings.weight_decay, settings.trust, settings.clip)
    if settings.name == "sgd":
        return torch.optim.SGD(groups, settings.lr, MOMENTUM, foreach=True)
    kind = Muon if settings.name == "muon" else torch.optim.AdamW
    return kind(groups, settings.lr, ADAM_BETAS, fused=True)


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
