"""VICReg (Bardes, Ponce and LeCun 2022): agree across views, vary across images, decorrelate."""

from collections.abc import Sequence

from torch import Tensor

from everlearn.encoders.backbone import Backbone
from everlearn.losses.redundancy import invariance, variance_and_covariance
from everlearn.methods.base import METHODS, Method, Outputs, Terms, view_mean
from everlearn.methods.heads import mlp
from everlearn.settings import NonNegative, Section, Width
from everlearn.views.feed import Batch


@METHODS.register("vicreg")
class VICReg(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 1024
        invariance: NonNegative = 25.0
        variance: NonNegative = 25.0
        """Weighs the mean of the two branches, as the authors' code does. CaSSLe's sums: 50."""
        covariance: NonNegative = 1.0

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        a, b = outputs.projections
        variance_a, covariance_a = variance_and_covariance(a)
        variance_b, covariance_b = variance_and_covariance(b)
        return {
            "invariance": self.options.invariance * invariance(a, b),
            "variance": self.options.variance * (variance_a + variance_b) / 2,
            "covariance": self.options.covariance * (covariance_a + covariance_b),
        }

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return self.options.invariance * view_mean(invariance, predicted, past)
