"""BYOL (Grill et al. 2020): predict a moving average's projection of the other view."""

from collections.abc import Sequence

from torch import Tensor

from everlearn.losses.contrastive import cosine_distance
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views, same_views
from everlearn.methods.heads import Teacher, mlp
from everlearn.methods.regularisers import Regularised
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.models.layers import set_rate
from everlearn.settings import Positive, Probability, Width


@METHODS.register("byol")
class BYOL(Method):
    class Options(Regularised):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 256
        predictor_hidden: Width = 1024
        predictor_lr_scale: Positive = 10.0
        """A predictor that keeps up with its targets speeds short runs."""
        momentum: tuple[Probability, Probability] = (0.5, 0.9)

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)
        self.predictor = mlp(options.width, options.predictor_hidden, options.width)
        set_rate(self.predictor, options.predictor_lr_scale)
        self.teacher = Teacher([backbone, self.projector], options.momentum)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        predictions = [self.predictor(z) for z in outputs.projections]
        both_ways = 2 * other_views(cosine_distance, predictions, self.teacher(batch.large_views))
        return {"prediction": both_ways, **self.options.terms(outputs.projections)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return same_views(cosine_distance, predicted, past)

    def after_step(self, fraction_done: float) -> None:
        self.teacher.follow(fraction_done)
