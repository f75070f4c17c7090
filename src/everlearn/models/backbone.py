"""One network with its preprocessing, for training and inference alike."""

import math
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product, takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from everlearn.errors import EverlearnError, first_line
from everlearn.hardware import choose_dtype
from everlearn.modalities.base import Modality
from everlearn.models import identity
from everlearn.models.anatomy import find_stages, products_after_attention
from everlearn.models.architecture import (
    ENCODER_FORMAT,
    GRID,
    HEAD,
    MEAN,
    OWN,
    PATCHES,
    TOKENS,
    WEIGHTS,
    Architecture,
    Profile,
    StoredBackbone,
)
from everlearn.models.layers import pretrained_rate, set_rate
from everlearn.ops.distributed.batches import all_gather, whole_batch_statistics
from everlearn.storage import read_tensors, under, write_tensors

EARLIER_POOLINGS = 5


@dataclass
class Output:
    """What one pass gives."""

    pooled: Any = None
    """N×width. None if the pass stopped early."""
    tokens: Tensor | None = None
    """N×T×E, after the last stage."""
    stages: dict[int, Tensor] = field(default_factory=dict)
    """The tokens or maps after some stages, which count from 1."""


class _Enough(Exception):
    """Ends a pass once the deepest stage that is wanted has run."""


class Backbone(nn.Module):
    """From a batch to vectors. An adapter for a family of networks writes `compute`."""

    needs_float32 = is_quantised = False
    reads_first_token = False
    """Whether the last stage may skip every other token."""
    has_other_mean = False
    """Whether the mean of the last tokens is something other than the pooled vector."""
    has_readable_stages = True
    stage_poolings: tuple[str, ...] = (MEAN,)

    def __init__(self, network: Any, inputs: Modality, architecture: Architecture | None) -> None:
        """Without an `architecture`, it is a user's module, which cannot be stored."""
        super().__init__()
        self.network, self.inputs, self.architecture = network, inputs, architecture
        self.head = nn.Sequential()
        self.freeze_statistics = self.shows_stages = False

    def compute(self, batch: Tensor) -> Output:
        raise NotImplementedError

    def token_mask(self, batch: Tensor) -> Tensor | None:
        """N×T, true for the tokens that a mean is over. None for all."""
        return None

    @property
    def core(self) -> Any:
        """The part of the network that holds its stages."""
        return self.network

    def surveyed(self) -> Self:
        """Run an example, to learn the shapes and which layers take part."""
        self.stages, self.called, products = find_stages(self.core), set[str](), []

        def count(layer: Any, inputs: Any, result: Tensor) -> None:
            products.append(result.numel() * layer.weight[0].numel())

        with ExitStack() as hooks:
            for name, layer in self.core.named_modules():
                note = partial(lambda name, *_: self.called.add(name), name)
                hooks.enter_context(layer.register_forward_pre_hook(note))
                if type(layer) is nn.Linear or isinstance(layer, nn.Conv1d | nn.Conv2d):
                    hooks.enter_context(layer.register_forward_hook(count))
            output = self.try_out(self.inputs)
        length = self.inputs.length(self.inputs.preprocess(self.inputs.example))
        self.multiply_adds = sum(products) / length
        self.width: int = output.pooled.shape[1]
        self.has_maps = {stage.ndim for stage in output.stages.values()} == {4}
        last, names = len(self.stages), [MEAN] * self.has_other_mean
        depths = np.linspace(0, last, EARLIER_POOLINGS + 2).round().astype(int).tolist()
        for depth in depths if self.has_readable_stages else ():
            if depth in output.stages and depth < last:
                names += [f"{kind}@{depth}" for kind in self.stage_poolings]
        names += self.other_poolings(output)
        widths = {name: pooled.shape[1] for name, pooled in _pooled(output, names, None).items()}
        self.poolings = {OWN: self.width} | widths
        return self.train()

    @torch.no_grad()
    def try_out(self, inputs: Modality) -> Output:
        """Run an example of `inputs`, or explain why the network cannot take it."""
        batch = torch.from_numpy(inputs.collate([inputs.preprocess(inputs.example)]))
        try:
            return self.eval().run(batch, range(1, len(self.stages) + 1))
        except (RuntimeError, AssertionError, ValueError) as error:
            name = self.architecture.name if self.architecture else "The module"
            raise EverlearnError(self.refusal(name, inputs, first_line(error))) from error

    def other_poolings(self, output: Output) -> list[str]:
        """Any that the family has besides, given the `output` of every stage."""
        return []

    def refusal(self, name: str, inputs: Any, reason: str) -> str:
        return f"{name} cannot be run ({reason}). Choose another model."

    def run(self, batch: Tensor, depths: Collection[int] = (), stop_early: bool = False) -> Output:
        """One pass, which keeps the output of the stages at `depths`, and may stop at the last."""
        output, stages = Output(), {}

        def keep(depth: int, stage: nn.Module, inputs: Any, result: Any) -> None:
            result = result[0] if isinstance(result, tuple | list) else result
            if isinstance(result, Tensor):
                stages[depth] = result
            if stop_early and depth == max(depths):
                raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for depth in depths:
                hooks.enter_context(
                    self.stages[depth - 1].register_forward_hook(partial(keep, depth))
                )
            output = self._through_head(self.compute(batch))
        output.stages = stages
        return output

    def _through_head(self, output: Output) -> Output:
        if self.head:
            with torch.autocast(output.pooled.device.type, enabled=False):
                output.pooled = self.head(output.pooled.float())
        if self.architecture and self.architecture.kept_width:
            output.pooled = output.pooled[:, : self.architecture.kept_width]
        return output

    def pool(self, batch: Tensor, poolings: Collection[str]) -> dict[str, Any]:
        """The named poolings, in float32. Stages that none of them needs are not run."""
        depths = [int(name.partition("@")[2]) for name in poolings if "@" in name]
        is_shallow = len(depths) == len(poolings)
        with ExitStack() as hooks:
            if self.reads_first_token and not {MEAN, PATCHES} & set(poolings):
                # Each treats tokens alone, and residual sums broadcast the one row that is left.
                for layer in products_after_attention(self.stages[-1]):
                    hooks.enter_context(layer.register_forward_pre_hook(_first_token))
            last = [len(self.stages)] * (PATCHES in poolings and bool(self.stages))
            output = self.run(batch, {*depths, *last}, is_shallow)
        if PATCHES in poolings:
            tokens = output.stages[len(self.stages)] if output.tokens is None else output.tokens
            return {
                PATCHES: (tokens.flatten(2).transpose(1, 2) if tokens.ndim == 4 else tokens).float()
            }
        others = _pooled(output, set(poolings) - {OWN}, self.token_mask(batch))
        return others if is_shallow else {OWN: output.pooled.float(), **others}

    def forward(self, batch: Tensor) -> Tensor:
        """For training: from this rank's share of a batch to the vectors of all of it."""
        with whole_batch_statistics():
            return all_gather(self._through_head(self.compute(batch)).pooled)

    def with_stages(self, batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        """`forward` and, if it `shows_stages`, the output of each stage on the way."""
        if not self.shows_stages:
            return self(batch), []
        with whole_batch_statistics():
            output = self.run(batch, range(1, len(self.stages) + 1))
        return all_gather(output.pooled), list(output.stages.values())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.freeze_statistics and isinstance(module, _BatchNorm):
                module.eval()
        return self

    def train_only(self, stages: int) -> None:
        """Freeze all that comes before the last so many stages. 0 freezes nothing."""
        if 0 < stages < len(self.stages):
            first = next(self.stages[-stages].parameters())
            for weight in takewhile(lambda weight: weight is not first, self.parameters()):
                weight.requires_grad_(False)

    def precision(self, device: torch.device) -> torch.dtype:
        return torch.float32 if self.needs_float32 else choose_dtype(device)

    def adapt_rate(self) -> None:
        """Slow its training down for pretrained weights, which the heads' own rate would wreck."""
        set_rate(self, pretrained_rate(self))

    def profile(self) -> Profile:
        return Profile(
            identity=identity.of_network(self.state_dict(), self.architecture, self.network),
            poolings=self.poolings,
            stages=len(self.stages),
            weights=sum(weight.numel() for weight in self.parameters()),
            multiply_adds=self.multiply_adds,
            former_identities=identity.as_in_version_1(self),
        )

    def save(self, folder: Path) -> None:
        assert self.architecture is not None
        stored = StoredBackbone(
            **self.architecture.model_dump(),
            modality=self.inputs.name,
            preprocessing=self.inputs.settings.model_dump(mode="json"),
            profile=self.profile(),
        )
        write_tensors(folder / WEIGHTS, under("network.", self.state_dict()))
        if head := self.head.state_dict():
            write_tensors(folder / HEAD, head)
        self.inputs.save(folder)
        ENCODER_FORMAT.write(folder, stored.model_dump(mode="json"))

    def load_weights(self, folder: Path) -> None:
        weights = {f"network.{key}": t for key, t in read_tensors(folder / WEIGHTS).items()}
        if self.head.state_dict():
            weights |= {f"head.{key}": t for key, t in read_tensors(folder / HEAD).items()}
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            raise EverlearnError(
                f"The weights in {folder} do not fit the network that it describes "
                f"({' '.join(str(error).split())[:300]}). Restore it from a backup."
            ) from error


def _first_token(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
    return (inputs[0][:, :1].contiguous(),)


def _pooled(output: Output, names: Collection[str], mask: Tensor | None) -> dict[str, Tensor]:
    pooled = {}
    for name in names:
        kind, _, depth = name.partition("@")
        hidden: Any = output.stages[int(depth)] if depth else output.tokens
        if kind == GRID:
            pooled[name] = _quarters(hidden.detach())
        else:
            hidden = F.normalize(hidden.float(), dim=-1) if kind == TOKENS else hidden
            pooled[name] = mean_of(hidden.detach(), mask)
    return pooled


def _quarters(hidden: Tensor) -> Tensor:
    """The mean of each quarter of an image's maps or patch tokens, which come after any others."""
    if hidden.ndim == 3:
        side = math.isqrt(hidden.shape[1])
        hidden = hidden[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    halves = [(slice((n + 1) // 2), slice(n // 2, None)) for n in hidden.shape[2:]]
    return torch.cat([mean_of(hidden[..., y, x], None) for y, x in product(*halves)], dim=1)


def mean_of(hidden: Any, mask: Tensor | None) -> Tensor:
    """The mean of N×T×E tokens, or of N×E×H×W maps, in float32."""
    if hidden.ndim == 4:
        return hidden.mean((2, 3), dtype=torch.float32)
    if hidden.ndim == 2:
        return hidden.float()
    if mask is None:
        return hidden.mean(1, dtype=torch.float32)
    return (hidden * mask[..., None]).sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)
