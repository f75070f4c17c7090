"""SwAV (Caron et al. 2020): predict the other view's balanced assignment to prototypes."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from everlearn.losses.prototypes import sinkhorn, soft_cross_entropy
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views
from everlearn.methods.heads import Queue, mlp
from everlearn.methods.prototypes import PrototypeAlignment, Prototypes
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import Count, NonNegative, Positive, Section, Width


@METHODS.register("swav")
class SwAV(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 128
        prototypes: Width = 1000
        temperature: Positive = 0.1
        epsilon: Positive = 0.03
        rounds: Count = 3
        queue: Count = 3840
        queue_from_epoch: NonNegative = 50
        frozen_epochs: NonNegative = 1

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)
        self.prototypes = Prototypes(options.prototypes, options.width)
        self.alignment = PrototypeAlignment(options.prototypes, options.width)
        self.queue = Queue(options.queue, options.width)
        self._latest: list[Tensor] = []
        self.before_step(0)

    def begin_task(self) -> None:
        self.queue.entries.zero_()
        self.alignment.begin_task(self.prototypes)

    def before_step(self, epoch: int) -> None:
        self.prototypes.frozen = epoch < self.options.frozen_epochs
        self._uses_queue = epoch >= self.options.queue_from_epoch

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        options = self.options
        self._latest = outputs.projections[:LARGE_VIEWS]
        scores = [self.prototypes(z) for z in outputs.projections]
        targets = []
        for own, queued in zip(scores, self.queue.entries, strict=False):
            with torch.no_grad():
                everyone = torch.cat([own, self.prototypes(queued)]) if self._uses_queue else own
            targets.append(sinkhorn(everyone, options.epsilon, options.rounds)[: len(own)])
        swapped = partial(soft_cross_entropy, temperature=options.temperature)
        return {"assignment": other_views(swapped, scores, targets)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return self.alignment(predicted, past)

    def after_step(self, fraction_done: float) -> None:
        self.queue.push(self._latest)
