"""An item's gradients, sketched to vectors."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.data.dataset import Dataset, Reader
from everlearn.errors import EverlearnError
from everlearn.gradients.engine import Trace, gradient_layer
from everlearn.gradients.objectives import OBJECTIVES, Objective
from everlearn.gradients.sketch import Sketch
from everlearn.hardware import seeded
from everlearn.models.architecture import OWN
from everlearn.models.identity import of_weights
from everlearn.progress import progress

BATCHES_TRACED = 8
"""How many batches of views wait for one backward pass."""


def gradients_for(modality: str) -> list[str]:
    return [name for name in OBJECTIVES if modality in OBJECTIVES[name].modalities]


class GradientFeatures(nn.Module):
    """The objectives of some named gradients, and the sketch that they share."""

    def __init__(self, encoder: Any, names: Sequence[str], seed: int) -> None:
        """`encoder` is the plain one, whose layer the gradients are taken at."""
        super().__init__()
        self.encoder, self.seed = encoder, seed
        self.runtime, self.inputs = encoder.network.eager, encoder.inputs
        self.objectives = {name: self._objective(name) for name in names}
        for name, objective in self.objectives.items():
            self.add_module(name, objective)
        layer = gradient_layer(self.runtime)
        with seeded(seed):
            self.sketch = Sketch(len(layer.weight), layer.weight[0].numel(), layer.bias is not None)
        self.to(self.runtime.device)
        self.width = self.sketch.width
        self.view_count = sum(objective.view_count for objective in self.objectives.values())

    def _objective(self, name: str) -> Objective:
        if self.inputs.name not in OBJECTIVES[name].modalities:
            raise EverlearnError(
                f"The {name} gradient is not defined for {self.inputs.name}. Choose from: "
                f"{', '.join(gradients_for(self.inputs.name))}."
            )
        with seeded(self.seed, zlib.crc32(name.encode())):
            return OBJECTIVES[name](self.encoder)

    @property
    def identity(self) -> str:
        return of_weights(self.state_dict())

    def restore(self, state: Mapping[str, Tensor]) -> None:
        # Set rather than copied in: the number of negatives depends on the data.
        for key, tensor in state.items():
            owner, _, name = key.rpartition(".")
            self.get_submodule(owner).register_buffer(name, tensor.to(self.runtime.device))

    def remember_negatives(self, dataset: Dataset, most: int | None = None) -> None:
        for objective in self.objectives.values():
            if count := min(objective.negative_count, most or objective.negative_count):
                objective.remember(self._views_in(dataset.sample(count, self.seed), objective))

    def _views_in(self, dataset: Dataset, objective: Objective) -> Iterator[list[np.ndarray]]:
        with progress("Negatives", len(dataset), "items") as reach:
            for row, (content, *_) in Reader(dataset, self.inputs.windows):
                yield objective.views_of(content, self.inputs.preprocess(content))
                reach(row + 1)

    @torch.inference_mode(False)
    def forward(
        self, samples: list[np.ndarray], contents: list[Any], names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Each named gradient or pooling. Those that need no views share one pass."""
        return self.runtime.within_memory(lambda: self._in_batches(samples, contents, names))

    def _in_batches(
        self, samples: list[np.ndarray], contents: list[Any], names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        poolings = [name for name in names if name not in self.objectives]
        found: dict[str, list[tuple[list[int], Tensor]]] = {name: [] for name in names}
        for batch in self.inputs.batches(samples, self.runtime.batch_scale):
            trace = Trace(self.runtime, [samples[n] for n in batch], [OWN, *poolings])
            for name in names:
                if name in poolings:
                    found[name].append((batch, trace.pooled[name].detach()))
                elif not self.objectives[name].view_count:
                    found[name].append((batch, self._sketch(trace, name, len(batch))))
        for name, objective in self.objectives.items():
            scale = self.runtime.batch_scale * BATCHES_TRACED / max(objective.view_count, 1)
            for group in self.inputs.batches(samples, scale) if objective.view_count else ():
                views = [v for n in group for v in objective.views_of(contents[n], samples[n])]
                trace = Trace(self.runtime, views, [OWN])
                found[name].append((group, self._sketch(trace, name, len(group))))
        return {name: _in_order(parts) for name, parts in found.items()}

    def _sketch(self, trace: Trace, name: str, count: int) -> Tensor:
        with torch.enable_grad():
            embeddings = trace.pooled[OWN].unflatten(0, (count, -1))
            losses = self.objectives[name].loss(embeddings)
        by_view = embeddings.new_zeros(embeddings.shape[:2].numel(), self.width)
        for factors in trace.factors(losses):  # a layer that a pass calls twice has two parts
            by_view[factors.positions] += self.sketch(factors)
        return by_view.unflatten(0, (count, -1)).sum(1)


def _in_order(parts: list[tuple[list[int], Tensor]]) -> np.ndarray:
    positions, vectors = zip(*parts, strict=True)
    return torch.cat(vectors).cpu().numpy()[np.argsort(np.concatenate(positions))]
