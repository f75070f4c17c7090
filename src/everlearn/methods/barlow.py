"""Barlow Twins (Zbontar et al. 2021): make the views' cross-correlation the identity."""

from collections.abc import Sequence

from torch import Tensor

from everlearn.losses.redundancy import barlow_twins
from everlearn.methods.base import METHODS, Method, Outputs, Terms, mean, pairs, same_views, total
from everlearn.methods.heads import mlp
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import NonNegative, Positive, Section, Width


@METHODS.register("barlow")
class BarlowTwins(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 1024
        scale: Positive = 0.1
        redundancy: NonNegative = 0.005

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        each = [self._terms(a, b) for a, b in pairs(outputs.projections)]
        return {name: mean([terms[name] for terms in each]) for name in each[0]}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return same_views(lambda a, b: total(self._terms(a, b)), predicted, past)

    def _terms(self, a: Tensor, b: Tensor) -> Terms:
        on_diagonal, off_diagonal = barlow_twins(a, b)
        return {
            "invariance": self.options.scale * on_diagonal,
            "redundancy": self.options.scale * self.options.redundancy * off_diagonal,
        }
