"""The linear probe: multinomial logistic regression on standardised features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.ops.pca import principal_axes

PRIOR_VARIANCE = 0.1  # scikit-learn's C
MOST_ITERATIONS = 25
TYPICAL_CURVATURE = 0.3


def linear_predict(train: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """Minimise mean cross-entropy + penalty·‖W‖²/2, and classify `test`."""
    penalty = 1 / (PRIOR_VARIANCE * len(train))
    classes, targets = labels.unique(return_inverse=True)
    mean, std = train.mean(0), train.std(0, correction=0)
    scale = torch.where(std > 1e-6 * std.max(), 1 / std, 0)
    inputs = (train - mean).mul_(scale)

    # Solved in the basis that whitens the Hessian. The optimum is the same, in far fewer steps.
    axes = principal_axes(inputs, inputs.shape[1])
    curvature = TYPICAL_CURVATURE / len(classes)
    stretch = (curvature * axes.variances / len(inputs) + penalty).rsqrt()
    basis = axes.directions * stretch
    weights = inputs.new_zeros(len(stretch) + 1, len(classes), requires_grad=True)
    solver = torch.optim.LBFGS(
        [weights],
        max_iter=MOST_ITERATIONS,
        history_size=20,
        tolerance_change=1e-5,
        line_search_fn="strong_wolfe",
    )

    def logits(standardised: Tensor) -> Tensor:
        return torch.addmm(weights[-1] / curvature**0.5, standardised, basis @ weights[:-1])

    def objective() -> Tensor:
        solver.zero_grad()
        size = (stretch[:, None] * weights[:-1]).square().sum()
        loss = F.cross_entropy(logits(inputs), targets) + penalty * size / 2
        loss.backward()
        return loss.detach()

    solver.step(objective)
    with torch.no_grad():
        return classes[logits((test - mean) * scale).argmax(1)]
