"""Per-sample gradients of one layer, in factors.

A layer's gradient is Σ δ·[a, 1]ᵀ over tokens, with a its input and δ the loss's gradient at its
output. Samples do not interact, so one backward pass over the summed losses gives each its own δ.
Nothing before the layer needs a gradient, so that pass covers only the network's tail.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.errors import EverlearnError


@dataclass(frozen=True)
class Factors:
    """The gradient's factors for the samples at `positions`: N×tokens×outputs, N×tokens×inputs."""

    positions: list[int]
    deltas: Tensor
    inputs: Tensor


def gradient_layer(runtime: Any) -> Any:
    if runtime.layer is None:
        raise EverlearnError("The network has no Linear or Conv2d layer to take a gradient of.")
    return runtime.layer


class Trace:
    """A forward pass over samples that can be differentiated at an EagerRuntime's layer."""

    def __init__(
        self, runtime: Any, samples: Sequence[np.ndarray], poolings: Sequence[str]
    ) -> None:
        self._layer = gradient_layer(runtime)
        self._calls: list[tuple[list[int], Tensor, Tensor]] = []
        inputs = runtime.backbone.inputs
        batches = list(inputs.batches(samples, runtime.batch_scale))
        order = np.argsort(np.concatenate(batches))
        readings: list[dict[str, Tensor]] = []

        def tap(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            self._calls.append(
                (batches[len(readings)], inputs[0].detach(), output.requires_grad_())
            )
            return output.clone()  # what follows may work in place

        with self._layer.register_forward_hook(tap), torch.enable_grad():
            for batch in batches:
                collated = inputs.collate([samples[n] for n in batch])
                readings.append(runtime.pool(collated, poolings))
            self.pooled = {
                name: torch.cat([r[name] for r in readings])[order] for name in readings[0]
            }
        if not any(vectors.requires_grad for vectors in self.pooled.values()):
            raise EverlearnError(
                "The embedding does not depend on that layer. Name another --layer."
            )

    def factors(self, losses: Tensor) -> Iterator[Factors]:
        outputs = [output for _, _, output in self._calls]
        deltas = torch.autograd.grad(losses, outputs, torch.ones_like(losses), retain_graph=True)
        for (positions, inputs, _), delta in zip(self._calls, deltas, strict=True):
            if isinstance(layer := self._layer, nn.Conv2d):
                padding: Any = layer.padding
                inputs = F.unfold(
                    inputs, layer.kernel_size, layer.dilation, padding, layer.stride
                ).mT
                delta = delta.flatten(2).mT
            # Windowed attention spreads a sample over several rows, which this gathers.
            yield Factors(
                positions, *(x.reshape(len(positions), -1, x.shape[-1]) for x in (delta, inputs))
            )
