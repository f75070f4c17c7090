"""Shard a batch between ranks, and join it again.

Each runs the backbone on its own rows, and then gathers everyone's features. From there on, all
compute the same thing on the whole batch, so no head, loss or queue knows about processes.
"""

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules._functions import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel

from everlearn.errors import EverlearnError
from everlearn.hardware import Substituted
from everlearn.ops.distributed.ranks import active_ranks, has_nccl, rank, world_size

Rows = TypeVar("Rows", bound=Any)


def shard(rows: Rows) -> Rows:
    """Take this rank's rows. They interleave, so two shards joined are a shard too."""
    return rows[rank() :: active_ranks()]


def shardable(batch_size: int) -> int:
    """Round a batch down to a size that every rank can have an equal shard of."""
    if batch_size < (size := world_size()):
        raise EverlearnError(f"{size} processes cannot share {batch_size} images. Use fewer.")
    return batch_size - batch_size % size


def all_gather(rows: Tensor) -> Tensor:
    """Join every rank's rows into one batch, keeping gradients."""
    return _Gather.apply(rows) if active_ranks() > 1 else rows


def all_reduce_mean(values: Tensor) -> Tensor:
    """Average over the ranks, keeping gradients."""
    return _Sum.apply(values) / active_ranks() if active_ranks() > 1 else values


def with_averaged_gradients(module: nn.Module) -> nn.Module:
    if active_ranks() == 1:
        return module
    warnings.filterwarnings("ignore", "Grad strides do not match")  # of 1×1 kernels; harmless
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # 2.11 has no other
    # Buffers come from the whole batch, so they already agree. Some heads idle in a first task.
    return DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)


def whole_batch_statistics() -> AbstractContextManager[Any]:
    """Inside, BatchNorm normalises over every process's rows, on any device.

    The function is replaced and not the layers, so their names, classes and modes stay as they are.
    """
    return Substituted(F.batch_norm, _batch_norm) if active_ranks() > 1 else nullcontext()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [rows.new_empty(rows.shape) for _ in range(active_ranks())]
        dist.all_gather(parts, rows.contiguous())
        return torch.stack(parts, dim=1).flatten(0, 1).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every process has this same gradient, so their sum needs no exchange.
        return shard(gradient) * active_ranks()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


def _batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(maps, running_mean, running_var, weight, bias, False, momentum, eps)
    if has_nccl(maps.device):  # torch's own has no kernels for a CPU
        state = (weight, bias, running_mean, running_var)
        return SyncBatchNorm.apply(maps, *state, eps, momentum, dist.group.WORLD, active_ranks())
    wide = maps.to(torch.promote_types(maps.dtype, torch.float32))
    spread, centre = torch.var_mean(wide, [0, *range(2, maps.ndim)], correction=0)
    mean, square = all_reduce_mean(
        torch.stack([centre.double(), spread + centre.double().square()])
    )
    mean, variance = mean.to(wide.dtype), (square - mean.square()).to(wide.dtype)
    if running_mean is not None and running_var is not None:
        count = active_ranks() * maps.numel() // len(mean)
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    per_channel = (-1, *[1] * (maps.ndim - 2))
    return torch.addcmul(shift.view(per_channel), wide, scale.view(per_channel)).to(maps.dtype)
