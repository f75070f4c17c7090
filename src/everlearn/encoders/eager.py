"""A frozen backbone run by torch: on any device, and with gradients."""

from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.data.source import Source
from everlearn.hardware import choose_device, keep_freed_memory, mixed_precision, send
from everlearn.models.anatomy import find_layer, products_after_attention
from everlearn.models.architecture import MEAN, OWN
from everlearn.models.attention import fastest_attention
from everlearn.models.backbone import Backbone
from everlearn.models.freezing import fold_batch_norm, freeze

GPU_BATCH_FACTOR = 16


class EagerRuntime:
    def __init__(self, backbone: Backbone, layer: str | None = None) -> None:
        """Takes `backbone` over, and changes it. `layer` is where gradients may be taken."""
        keep_freed_memory()
        self.device = choose_device()
        self.dtype = backbone.precision(self.device)
        self.batch_scale: float = GPU_BATCH_FACTOR if self.device.type == "cuda" else 1
        self.layer = find_layer(backbone.core, layer, backbone.called)
        fold_batch_norm(backbone.eval().network, keep=self.layer)
        freeze(backbone.core, self.dtype)
        self.backbone = backbone.requires_grad_(False).to(self.device)
        is_skipping = backbone.reads_first_token
        self._after_attention = products_after_attention(backbone.stages[-1]) if is_skipping else []

    @torch.no_grad()
    def __call__(self, batch: np.ndarray, poolings: Collection[str]) -> dict[str, np.ndarray]:
        pooled = self.pool(batch, poolings)
        return {name: pooled[name].cpu().numpy() for name in poolings}

    def pool(self, batch: Any, poolings: Collection[str]) -> dict[str, Tensor]:
        """The named poolings of one batch, on the device."""
        with self._running(first_token_only=MEAN not in poolings):
            return self.backbone.pool(send(batch, self.device), poolings)

    def tokens(self, batch: Any) -> Tensor:
        """The last tokens, or the last stage's maps as tokens."""
        depth = len(self.backbone.stages)
        with self._running(first_token_only=False):
            output = self.backbone.run(send(batch, self.device), [depth] if depth else [])
        last = output.stages[depth] if output.tokens is None else output.tokens
        return (last.flatten(2).mT if last.ndim == 4 else last).float()

    @torch.no_grad()
    def embed(self, batch: Any) -> Tensor:
        """The network's own vectors, on the device."""
        return self.pool(batch, [OWN])[OWN]

    def embed_source(self, source: Source, rows: np.ndarray) -> Tensor:
        """The network's own vectors of staged pictures."""
        inputs: Any = self.backbone.inputs
        size = max(1, int(self.batch_scale * inputs.batch_budget) // inputs.settings.size**2)
        parts = np.split(rows, range(size, len(rows), size))
        return torch.cat([self.embed(source.take(part)) for part in parts])

    def _running(self, first_token_only: bool) -> ExitStack:
        stack = ExitStack()
        stack.enter_context(mixed_precision(self.device, self.dtype))
        stack.enter_context(fastest_attention(self.device, self.dtype))
        # Each treats tokens alone, and residual sums broadcast the one row that is left.
        for product in self._after_attention if first_token_only else ():
            stack.enter_context(product.register_forward_pre_hook(_first_token))
        return stack


def _first_token(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
    return (inputs[0][:, :1].contiguous(),)
