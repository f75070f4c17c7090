"""DINO (Caron et al. 2021): match a moving average's centred, sharpened prototype scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.losses.prototypes import soft_cross_entropy
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views
from everlearn.methods.heads import Teacher, mlp
from everlearn.methods.prototypes import PrototypeAlignment, Prototypes
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import NonNegative, Positive, Probability, Section, Width

CENTRE_MOMENTUM = 0.9


@METHODS.register("dino")
class DINO(Method):
    centre: Tensor
    sharpness: Tensor

    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 256
        prototypes: Width = 1024
        temperature: Positive = 0.1
        teacher_temperature: tuple[Positive, Positive] = (0.01, 0.01)
        teacher_warmup_epochs: Positive = 50
        frozen_epochs: NonNegative = 1
        momentum: tuple[Probability, Probability] = (0.98, 0.99)

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width, activation=nn.GELU)
        for layer in self.projector:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.prototypes = Prototypes(options.prototypes, options.width)
        self.alignment = PrototypeAlignment(options.prototypes, options.width)
        self.teacher = Teacher([backbone, self.projector, self.prototypes], options.momentum)
        self.register_buffer("centre", torch.zeros(options.prototypes))
        self.register_buffer("sharpness", torch.ones(()), persistent=False)
        self.before_step(0)
        self._teacher_scores: list[Tensor] = []

    def begin_task(self) -> None:
        self.alignment.begin_task(self.prototypes)

    def before_step(self, epoch: int) -> None:
        warmup = (0, self.options.teacher_warmup_epochs)
        self.sharpness.fill_(np.interp(epoch, warmup, self.options.teacher_temperature))
        self.prototypes.frozen = epoch < self.options.frozen_epochs

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        self._teacher_scores = self.teacher(batch.large_views)
        targets = [((s - self.centre) / self.sharpness).softmax(1) for s in self._teacher_scores]
        scores = [self.prototypes(z) for z in outputs.projections]
        match = partial(soft_cross_entropy, temperature=self.options.temperature)
        return {"assignment": other_views(match, scores, targets)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return self.alignment(predicted, past)

    def after_step(self, fraction_done: float) -> None:
        self.teacher.follow(fraction_done)
        self.centre.lerp_(torch.cat(self._teacher_scores).mean(0), 1 - CENTRE_MOMENTUM)
