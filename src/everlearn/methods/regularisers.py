"""VICReg's variance and covariance terms, for any method."""

from collections.abc import Sequence

from torch import Tensor

from everlearn.losses.redundancy import variance_and_covariance
from everlearn.methods.base import Terms, mean
from everlearn.settings import NonNegative, Section


def regularisers(projections: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Compute the variance and covariance terms, each as a mean over the views."""
    variances, covariances = zip(*map(variance_and_covariance, projections), strict=True)
    return mean(variances), mean(covariances)


class Regularised(Section):
    """Options that add the terms to a method. Each weighs the sum over two views."""

    variance: NonNegative = 0.0
    covariance: NonNegative = 0.0

    def terms(self, projections: Sequence[Tensor]) -> Terms:
        if not (self.variance or self.covariance):
            return {}
        variance, covariance = regularisers(projections)
        return {
            "variance": 2 * self.variance * variance,
            "covariance": 2 * self.covariance * covariance,
        }
