"""An input's views attract each other, against a fixed set of other inputs' views."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.gradients.objectives.base import OBJECTIVES, Head, Objective
from everlearn.gradients.views import GRID, delete_words, grid_crops, noise_and_shift
from everlearn.losses.contrastive import cosine_logits
from everlearn.models.architecture import OWN

TEMPERATURE = 0.07


@dataclass(frozen=True)
class Sizes:
    views: int
    outputs: int
    negatives: int
    views_per_negative: int
    push_temperature: float
    """The authors' text and audio code leaves this at 1, and their figures come from that."""


SIZES = {
    "image": Sizes(GRID**2, 96, 256, GRID**2, TEMPERATURE),
    "text": Sizes(12, 256, 256, 2, 1.0),
    "audio": Sizes(16, 768, 64, 2, 1.0),
}


@OBJECTIVES.register("simclr")
class SimCLR(Objective):
    negatives: Tensor

    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        self.sizes = SIZES[encoder.modality]
        self.view_count, self.negative_count = self.sizes.views, self.sizes.negatives
        self.head = Head(encoder.width, self.sizes.outputs)
        self.register_buffer("negatives", torch.empty(0, self.sizes.outputs))

    def views(self, content: Any, sample: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        inputs, views = self.encoder.inputs, range(self.view_count)
        if inputs.name == "image":
            return grid_crops(content, len(sample))
        if inputs.name == "text":
            return [inputs.preprocess(delete_words(content, rng)) for _ in views]
        return [
            noise_and_shift(sample, inputs.settings.noise_unit, inputs.rows_per_frame, rng)
            for _ in views
        ]

    def remember(self, views: Iterable[list[np.ndarray]]) -> None:
        network, kept = self.encoder.network, self.sizes.views_per_negative
        embedded = np.concatenate([network.pool(own[:kept], [OWN])[OWN] for own in views])
        self.negatives = F.normalize(
            self.head(torch.from_numpy(embedded).to(self.negatives.device))
        ).half()

    def loss(self, embeddings: Tensor) -> Tensor:
        return contrast(self.head(embeddings), self.negatives, self.sizes.push_temperature)


def contrast(z: Tensor, negatives: Tensor, push_temperature: float) -> Tensor:
    """N×views×D to N."""
    same_view = torch.eye(z.shape[1], dtype=torch.bool, device=z.device)
    among_views = cosine_logits(z, z, 1)
    pull = among_views.masked_fill(same_view, 0).sum(-1) / (z.shape[1] - 1) / TEMPERATURE
    to_negatives = cosine_logits(z, negatives.to(z.dtype), 1)
    rivals = torch.cat([among_views.masked_fill(same_view, -torch.inf), to_negatives], dim=-1)
    return ((rivals / push_temperature).logsumexp(-1) - pull).mean(-1)
