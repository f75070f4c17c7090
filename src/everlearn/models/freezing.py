"""Networks made cheap to run, for when they will not be trained."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from everlearn.models.convolution import PLAIN_CONVOLUTIONS

Network = TypeVar("Network", bound=nn.Module)

PRODUCTS = (nn.Linear, nn.Conv1d, *PLAIN_CONVOLUTIONS)


def frozen_copy(network: Network, dtype: torch.dtype, batch_statistics: bool = False) -> Network:
    """A copy to run under autocast. Unless it needs batch statistics, BatchNorm is folded away."""
    copy = deepcopy(network).train(batch_statistics)
    if not batch_statistics:
        fold_batch_norm(copy)
    freeze(getattr(copy, "core", copy), dtype)  # a backbone's head runs in float32
    return copy.requires_grad_(False)


def freeze(network: Network, dtype: torch.dtype) -> Network:
    """Round the weights of matrix products once, where autocast would on every call."""
    for module in list(network.modules()):
        if is_parametrized(module):
            _bake_parametrizations(module)
        if type(module) in PRODUCTS:
            module.to(dtype)
    return network.requires_grad_(False)


def _bake_parametrizations(module: Any) -> None:
    """torch's own removal edits a class that the module shares with the one it was copied from."""
    values = {name: getattr(module, name).detach() for name in module.parametrizations}
    module.__class__ = type_before_parametrizations(module)
    del module.parametrizations
    for name, value in values.items():
        setattr(module, name, nn.Parameter(value))


def fold_batch_norm(network: nn.Module, keep: nn.Module | None = None) -> None:
    for parent in list(network.modules()):
        for first, second in _chained(parent):
            product, norm = getattr(parent, first), getattr(parent, second)
            if not getattr(norm, "track_running_stats", False):
                continue
            if product is keep:
                if type(norm) is nn.BatchNorm2d and norm.affine:
                    setattr(parent, second, _ScaleAndShift(norm))
                continue
            if type(product) in PLAIN_CONVOLUTIONS and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(product, norm))
            elif type(product) is nn.Linear and type(norm) is nn.BatchNorm1d and norm.affine:
                setattr(parent, first, fuse_linear_bn_eval(product, norm))
            else:
                continue
            setattr(parent, second, nn.Identity())


class _ScaleAndShift(nn.Module):
    """BatchNorm2d in evaluation mode. torch's own is several times slower in bfloat16 on a CPU."""

    scale: Tensor
    shift: Tensor

    def __init__(self, norm: Any) -> None:
        super().__init__()
        scale = norm.weight.detach() * (norm.running_var + norm.eps).rsqrt()
        self.register_buffer("scale", scale[:, None, None])
        self.register_buffer(
            "shift", (norm.bias.detach() - norm.running_mean * scale)[:, None, None]
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.addcmul(self.shift.to(maps.dtype), maps, self.scale.to(maps.dtype))


def _chained(parent: nn.Module) -> Iterator[tuple[str, str]]:
    """Pairs of children where the second is known to take the first's output, and nothing else."""
    names = [name for name, _ in parent.named_children()]
    if type(parent) is nn.Sequential:
        yield from pairwise(names)
    elif type(parent).__module__ in ("timm.models.resnet", "torchvision.models.resnet"):
        yield from ((f"conv{n}", f"bn{n}") for n in "123" if {f"conv{n}", f"bn{n}"} <= set(names))
