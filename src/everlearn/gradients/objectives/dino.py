"""One random head on every crop predicts another on the large crops."""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from everlearn.gradients.objectives.base import OBJECTIVES, Head, Objective
from everlearn.gradients.views import random_crops

OUTPUTS = 2048
GLOBAL, LOCAL = 2, 10
TEACHER_TEMPERATURE, STUDENT_TEMPERATURE = 0.07, 0.1


@OBJECTIVES.register("dino")
class DINO(Objective):
    modalities = ("image",)
    view_count = GLOBAL + LOCAL

    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        self.teacher, self.student = Head(encoder.width, OUTPUTS), Head(encoder.width, OUTPUTS)

    def views(self, content: Any, sample: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        large = random_crops(content, GLOBAL, (0.25, 1.0), len(sample), rng)
        return large + random_crops(content, LOCAL, (0.05, 0.25), len(sample), rng)

    def loss(self, embeddings: Tensor) -> Tensor:
        units = F.normalize(embeddings, dim=-1)
        targets = (self.teacher(units[:, :GLOBAL].detach()) / TEACHER_TEMPERATURE).softmax(-1)
        predictions = (self.student(units) / STUDENT_TEMPERATURE).log_softmax(-1)
        # The cross-entropy of every pair, since a sum of products is a product of sums.
        return -(targets.sum(1) * predictions.sum(1)).sum(-1)
