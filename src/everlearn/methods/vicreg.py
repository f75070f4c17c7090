"""VICReg (Bardes, Ponce and LeCun 2022): agree across views, vary across images, decorrelate."""

from collections.abc import Sequence

from torch import Tensor, nn

from everlearn.losses.redundancy import invariance
from everlearn.methods.base import METHODS, Method, Outputs, Terms, mean, pairs, same_views
from everlearn.methods.heads import mlp
from everlearn.methods.regularisers import regularisers
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import NonNegative, Section, Width


@METHODS.register("vicreg")
class VICReg(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 1024
        last_bias: bool = True
        invariance: NonNegative = 25.0
        variance: NonNegative = 25.0
        """Weighs the mean of the two branches, as the authors' code does. CaSSLe's sums: 50."""
        covariance: NonNegative = 1.0

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = self.expander(backbone.width)

    def expander(self, inputs: int) -> nn.Module:
        layers = mlp(inputs, *self.options.hidden, self.options.width)
        if not self.options.last_bias:
            layers[-1].register_parameter("bias", None)
        return layers

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        variance, covariance = regularisers(outputs.projections)
        distances = [invariance(a, b) for a, b in pairs(outputs.projections)]
        return {
            "invariance": self.options.invariance * mean(distances),
            "variance": self.options.variance * variance,
            "covariance": self.options.covariance * 2 * covariance,
        }

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return self.options.invariance * same_views(invariance, predicted, past)
