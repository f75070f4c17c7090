"""Learning with labels, for comparison."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.losses.contrastive import contrastive_alignment, supervised_contrastive
from everlearn.methods.base import METHODS, Method, Outputs, Terms, mean
from everlearn.methods.simclr import SimCLR
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import Section, Width

ALIGNMENT_TEMPERATURE = 0.2  # CaSSLe's, whatever the method's own


@METHODS.register("supcon")
class SupCon(SimCLR):
    """Khosla et al. 2020: images of one class attract each other."""

    needs_labels = True

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        z, labels = torch.cat(outputs.projections), batch.labels.repeat(len(outputs.projections))
        return {"contrastive": supervised_contrastive(z, labels, self.options.temperature)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return contrastive_alignment(predicted, past, ALIGNMENT_TEMPERATURE)


@METHODS.register("supervised")
class CrossEntropy(Method):
    """A linear classifier. It has no projection, so it has no distillation term."""

    needs_labels = True
    defaults: ClassVar = {"strategy": "finetune"}

    class Options(Section):
        classes: Width = 1000
        """Room for every class that the run will ever meet."""

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = nn.Identity()
        self.classifier = nn.Linear(backbone.width, options.classes)

    def objection_to_classes(self, count: int) -> str | None:
        room, remedy = self.options.classes, "Train with a higher method_options.classes."
        return f"There are {count} classes and room for {room}. {remedy}" if count > room else None

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        logits = [self.classifier(features).float() for features in outputs.features]
        return {"cross_entropy": mean([F.cross_entropy(view, batch.labels) for view in logits])}
