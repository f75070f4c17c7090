"""How far a random head's prediction is from uniform."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from everlearn.gradients.objectives.base import OBJECTIVES, Head, Objective

OUTPUTS = 768
TEMPERATURE = 15


@OBJECTIVES.register("kl")
class KL(Objective):
    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        self.head = Head(encoder.width, OUTPUTS)

    def loss(self, embeddings: Tensor) -> Tensor:
        logits = self.head(F.normalize(embeddings[:, 0], dim=-1)) / TEMPERATURE
        return -logits.log_softmax(-1).mean(-1) - math.log(OUTPUTS)
