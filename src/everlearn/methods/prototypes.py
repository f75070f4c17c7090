"""The prototypes of SwAV and DINO, and CaSSLe's term on them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.losses.contrastive import cosine_logits
from everlearn.losses.precision import full_precision
from everlearn.losses.prototypes import soft_cross_entropy
from everlearn.methods.base import same_views

ALIGNMENT_TEMPERATURE = 0.1

cosines = full_precision(cosine_logits)


class Prototypes(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.randn(count, width)))
        self.frozen = False

    def forward(self, z: Tensor) -> Tensor:
        return cosines(z, self.weight.detach() if self.frozen else self.weight, 1)


class PrototypeAlignment(nn.Module):
    """Predictions, scored by prototypes of their own, must give the past model's assignments."""

    past: Tensor

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.own = Prototypes(count, width)
        self.register_buffer("past", torch.empty(count, width), persistent=False)

    def begin_task(self, prototypes: Prototypes) -> None:
        self.past = prototypes.weight.detach().clone()

    def forward(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        def term(prediction: Tensor, projection: Tensor) -> Tensor:
            targets = cosines(projection, self.past, ALIGNMENT_TEMPERATURE).softmax(1)
            return soft_cross_entropy(self.own(prediction), targets, ALIGNMENT_TEMPERATURE)

        return same_views(term, predicted, past)
