"""SimCLR (Chen et al. 2020): pick out the other view of the same image."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from everlearn.losses.contrastive import contrastive_alignment, simclr
from everlearn.methods.base import METHODS, Method, Outputs, Terms, mean, pairs
from everlearn.methods.heads import mlp
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import Positive, Section, Width


@METHODS.register("simclr")
class SimCLR(Method):
    defaults: ClassVar = {"optimizer.lr": 1.5e-3}
    # A low temperature pushes apart the like images that pretrained weights have brought together.
    pretrained_defaults: ClassVar = Method.pretrained_defaults | {"method_options.temperature": 0.3}
    # Such features are good as they are. Behind a predictor, they would be free to wander.
    transformer_defaults: ClassVar = Method.transformer_defaults | {
        "strategy": "less-forget",
        "method_options.hidden": [],
        "optimizer.backbone_lr_scale": 0.035,
    }

    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 128
        batch_norm: bool = True
        temperature: Positive = 0.1

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        widths = (backbone.width, *options.hidden, options.width)
        self.projector = mlp(*widths, batch_norm=options.batch_norm)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        losses = [simclr(a, b, self.options.temperature) for a, b in pairs(outputs.projections)]
        return {"contrastive": mean(losses)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return contrastive_alignment(predicted, past, self.options.temperature)
