"""A frozen backbone run by torch: on any device, and with gradients."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from everlearn.data.source import Source
from everlearn.errors import is_out_of_memory
from everlearn.hardware import (
    choose_device,
    full_range,
    gpu_memory,
    keep_freed_memory,
    mixed_precision,
    send,
)
from everlearn.models.anatomy import find_layer
from everlearn.models.architecture import OWN
from everlearn.models.attention import fastest_attention
from everlearn.models.backbone import Backbone
from everlearn.models.freezing import fold_batch_norm, freeze
from everlearn.progress import log

Result = TypeVar("Result")

# A batch's scale is its size over that of a CPU's.
LARGEST_SCALE, SMALLEST_SCALE = 16, 2**-10
GPU_BYTES_PER_SCALE = 512 << 20


class EagerRuntime:
    def __init__(self, backbone: Backbone, layer: str | None = None) -> None:
        """Takes `backbone` over, and changes it. `layer` is where gradients may be taken."""
        keep_freed_memory()
        self.device = choose_device()
        self.dtype = backbone.precision(self.device)
        memory = gpu_memory(self.device)
        self.batch_scale = min(LARGEST_SCALE, memory / GPU_BYTES_PER_SCALE) if memory else 1
        self.layer = find_layer(backbone.core, layer, backbone.called)
        fold_batch_norm(backbone.eval().network, keep=self.layer)
        freeze(backbone.core, full_range(self.dtype))  # float16 may have to give way to float32
        self.backbone = backbone.requires_grad_(False).to(self.device)

    def __call__(self, batch: np.ndarray, poolings: Collection[str]) -> dict[str, np.ndarray]:
        pooled = self._infer(lambda part: self.pool(part, poolings), batch)
        return {name: pooled[name].cpu().numpy() for name in poolings}

    def pool(self, batch: Any, poolings: Collection[str]) -> dict[str, Tensor]:
        """The named poolings of one batch, on the device."""
        dtype = full_range(self.dtype) if torch.is_grad_enabled() else self.dtype
        with mixed_precision(self.device, dtype), fastest_attention(self.device, dtype):
            return self.backbone.pool(send(batch, self.device), poolings)

    def embed(self, batch: Any) -> Tensor:
        """The network's own vectors, on the device."""
        return self._infer(lambda part: self.pool(part, [OWN]), batch)[OWN]

    def embed_source(self, source: Source, rows: np.ndarray) -> Tensor:
        """The network's own vectors of staged pictures."""
        inputs: Any = self.backbone.inputs
        size = max(1, int(self.batch_scale * inputs.batch_budget) // inputs.settings.size**2)
        parts = np.split(rows, range(size, len(rows), size))
        return torch.cat([self.embed(source.take(part)) for part in parts])

    def within_memory(self, work: Callable[[], Result]) -> Result:
        """Do work that sizes its batches by `batch_scale`, halving that until it fits."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.batch_scale < SMALLEST_SCALE:
                    raise
            self.batch_scale /= 2

    @torch.no_grad()
    def _infer(self, read: Callable[[Any], dict[str, Tensor]], batch: Any) -> dict[str, Tensor]:
        """Read a batch in parts that fit, and again in float32 if float16 overflows."""
        inputs = self.backbone.inputs

        def in_parts() -> dict[str, Tensor]:
            size = max(1, int(self.batch_scale * inputs.batch_budget) // inputs.length(batch[0]))
            parts = [read(batch[start : start + size]) for start in range(0, len(batch), size)]
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

        found = self.within_memory(in_parts)
        if self.dtype != torch.float16 or all(x.isfinite().all() for x in found.values()):
            return found
        log.info("This model overflows float16, so it runs in float32 from here on.")
        self.dtype = torch.float32
        return self.within_memory(in_parts)
