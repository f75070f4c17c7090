"""A linear map from one encoder's vectors to another's, fitted on items that both have seen."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.errors import EverlearnError
from everlearn.ops.knn import nearest
from everlearn.ops.vote import percent_shared

FEWEST_PAIRS = 20
MOST_HELD_OUT = 2000
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
"""As multiples of the mean eigenvalue of the old vectors' scatter."""
NEIGHBOURS = 10


@dataclass(frozen=True)
class Quality:
    """On items that the map was not fitted to."""

    items: int
    cosine: float
    """Between a mapped vector and the true one."""
    explained_variance: float
    neighbours_kept: float
    """The percentage of a new vector's nearest that it still finds once those are mapped."""


@dataclass(frozen=True)
class Map:
    weights: Tensor
    bias: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        return torch.addmm(self.bias, vectors, self.weights)


def fit_map(old: Tensor, new: Tensor, metric: str) -> tuple[Map, Quality]:
    """Ridge regression. Its penalty and its prior are chosen on one part and judged on another."""
    if len(old) < FEWEST_PAIRS:
        raise EverlearnError(
            f"A map between encoders needs at least {FEWEST_PAIRS} items, not {len(old)}. "
            "Give more; thousands are best."
        )
    order = torch.randperm(len(old), generator=torch.Generator().manual_seed(0))
    held = min(MOST_HELD_OUT, len(old) // 5)
    test, choice, rest = order[:held], order[held : 2 * held], order[2 * held :]
    # An updated encoder stays near its parent, so where data is silent, no change is a good guess.
    priors = (0.0, 1.0) if old.shape == new.shape else (0.0,)
    trial = _Ridge(old[rest], new[rest])
    chosen = min(
        ((penalty, prior) for penalty in PENALTIES for prior in priors),
        key=lambda option: float((trial.solve(*option)(old[choice]) - new[choice]).square().sum()),
    )
    judged = _Ridge(old[order[held:]], new[order[held:]]).solve(*chosen)
    return _with_spread_of(_Ridge(old, new).solve(*chosen), old, new), _quality(
        judged(old[test]), new[test], metric
    )


def _with_spread_of(fitted: Map, old: Tensor, new: Tensor) -> Map:
    """Regression shrinks vectors to their mean, where they would crowd out fresh ones."""
    stretch = (new.var(0).sum() / fitted(old).var(0).sum()).sqrt().nan_to_num(1).clamp(max=2)
    return Map(stretch * fitted.weights, torch.lerp(new.mean(0), fitted.bias, stretch))


class _Ridge:
    def __init__(self, old: Tensor, new: Tensor) -> None:
        self.means = old.mean(0), new.mean(0)
        old, new = old - self.means[0], new - self.means[1]
        self.scatter, self.cross = (old.T @ old).double(), (old.T @ new).double()

    def solve(self, penalty: float, prior: float) -> Map:
        """Minimise ‖XW − Y‖² + λ‖W − prior·I‖²."""
        strength = penalty * self.scatter.diagonal().mean().clamp(min=1e-12)
        weights = torch.linalg.solve(
            self.scatter + strength * torch.eye(len(self.scatter)),
            self.cross + strength * prior * torch.eye(*self.cross.shape),
        ).float()
        return Map(weights, self.means[1] - self.means[0] @ weights)


def _quality(mapped: Tensor, true: Tensor, metric: str) -> Quality:
    k = min(NEIGHBOURS, len(true) // 2)
    wanted, found = (nearest(bank, true, k, metric)[1] for bank in (true, mapped))
    unexplained = (mapped - true).square().sum() / (true - true.mean(0)).square().sum().clamp(1e-12)
    return Quality(
        items=len(true),
        cosine=float(F.cosine_similarity(mapped, true).mean()),
        explained_variance=float(1 - unexplained),
        neighbours_kept=percent_shared(wanted, found),
    )
