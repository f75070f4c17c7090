"""Blocks of features side by side: poolings of the network, and sketched gradients."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.data.dataset import Dataset, Reader
from everlearn.errors import EverlearnError
from everlearn.gradients.engine import Trace, gradient_layer
from everlearn.gradients.objectives import OBJECTIVES, Objective
from everlearn.gradients.sketch import Sketch
from everlearn.hardware import seeded
from everlearn.models.base import Encoder
from everlearn.models.network import OWN, NetworkEncoder, in_order
from everlearn.progress import progress

BATCHES_TRACED = 8
"""How many batches of views wait for one backward pass."""
LEAST_NORM = 1e-20  # gradients can be far below normalize's own floor


@dataclass(frozen=True)
class Prepared:
    sample: np.ndarray
    content: Any
    """Kept only if views will be made of it."""


def gradients_for(encoder: Encoder) -> list[str]:
    return [name for name in OBJECTIVES if encoder.modality in OBJECTIVES[name].modalities]


class BlockEncoder(Encoder):
    """Its vector is the named blocks, each of unit length."""

    def __init__(self, backbone: NetworkEncoder, names: Sequence[str], seed: int) -> None:
        self.backbone, self.names, self.seed = backbone, list(names), seed
        self.modality, self.device = backbone.modality, backbone.device
        self.example = backbone.example
        self.poolings = [name for name in names if name in backbone.poolings]
        self.objectives = {n: self._objective(n) for n in names if n not in self.poolings}
        self.state = nn.ModuleDict(self.objectives)
        if self.objectives:
            layer = gradient_layer(backbone)
            with seeded(seed):
                shape = (len(layer.weight), layer.weight[0].numel())
                self.state["sketch"] = Sketch(*shape, has_bias=layer.bias is not None)
        self.state.to(self.device)
        self.views = sum(objective.view_count for objective in self.objectives.values())
        self.chunk_size = max(1, backbone.chunk_size // (1 + self.views))
        self.widths: list[int] = []

    def _objective(self, name: str) -> Objective:
        if self.modality not in OBJECTIVES[name].modalities:
            raise EverlearnError(
                f"The {name} gradient is not defined for {self.modality}. Choose from: "
                f"{', '.join(gradients_for(self.backbone))}."
            )
        with seeded(self.seed, zlib.crc32(name.encode())):
            return OBJECTIVES[name](self.backbone)

    def remember_negatives(self, dataset: Dataset, most: int | None = None) -> None:
        for objective in self.objectives.values():
            if count := min(objective.negative_count, most or objective.negative_count):
                objective.remember(self._views_in(dataset.sample(count, self.seed), objective))

    def _views_in(self, dataset: Dataset, objective: Objective) -> Iterator[list[np.ndarray]]:
        with progress("Negatives", len(dataset), "items") as reach:
            for row, prepared in Reader(dataset, self.prepare):
                yield objective.views_of(prepared.content, prepared.sample)
                reach(row + 1)

    def prepare(self, item: Any) -> Prepared:
        content = self.backbone.decode(item)
        return Prepared(self.backbone.preprocess(content), content if self.views else None)

    @torch.inference_mode(False)
    def embed(self, samples: Sequence[Prepared]) -> Tensor:
        plain = [prepared.sample for prepared in samples]
        batches = list(self.backbone.batches(plain))
        parts = [self._from_one_pass([plain[n] for n in batch]) for batch in batches]
        blocks = {name: in_order(batches, [part[name] for part in parts]) for name in parts[0]}
        for name, objective in self.objectives.items():
            if objective.view_count:
                groups = list(self.backbone.batches(plain, BATCHES_TRACED / objective.view_count))
                sketches = [self._from_views(objective, [samples[n] for n in g]) for g in groups]
                blocks[name] = in_order(groups, sketches)
        self.widths = [blocks[name].shape[1] for name in self.names]
        return torch.cat([F.normalize(blocks[name], eps=LEAST_NORM) for name in self.names], dim=1)

    def split(self, vectors: Tensor) -> dict[str, Tensor]:
        """The blocks of vectors that this encoder made."""
        return dict(zip(self.names, vectors.split(self.widths, dim=1), strict=True))

    def _from_one_pass(self, samples: list[np.ndarray]) -> dict[str, Tensor]:
        sharing = {name: o for name, o in self.objectives.items() if not o.view_count}
        if not sharing:
            with torch.no_grad():
                return self.backbone.read(samples, self.poolings)
        trace = Trace(self.backbone, samples, self.poolings)
        pooled = {name: vectors.detach() for name, vectors in trace.pooled.items()}
        return pooled | {
            name: self._gradients(trace, o, len(samples)) for name, o in sharing.items()
        }

    def _from_views(self, objective: Objective, samples: list[Prepared]) -> Tensor:
        views = [view for one in samples for view in objective.views_of(one.content, one.sample)]
        return self._gradients(Trace(self.backbone, views, [OWN]), objective, len(samples))

    def _gradients(self, trace: Trace, objective: Objective, count: int) -> Tensor:
        with torch.enable_grad():
            embeddings = trace.pooled[OWN].unflatten(0, (count, -1))
            losses = objective.loss(embeddings)
        parts = [(f.positions, self.state["sketch"](f)) for f in trace.factors(losses)]
        # A layer that a pass calls twice has two parts for the same samples.
        by_view = parts[0][1].new_zeros(embeddings.shape[:2].numel(), parts[0][1].shape[1])
        for positions, sketches in parts:
            by_view[positions] += sketches
        return by_view.unflatten(0, (count, -1)).sum(1)
