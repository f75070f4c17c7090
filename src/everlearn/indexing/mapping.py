"""A linear map from one encoder's vectors to another's, fitted on items that both have seen."""

from dataclasses import dataclass

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.ops.graph import percent_shared
from everlearn.ops.projection import unit
from everlearn.ops.search import search

FEWEST_PAIRS = 20
MOST_HELD_OUT = 2000
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
"""As multiples of the mean eigenvalue of the old vectors' scatter."""
NEIGHBOURS = 10
PROBES = 120
FARTHEST_BY_SPREAD, FARTHEST_BY_SPACING, FARTHEST_OF_FEW = 1.45, 1.35, 3.0
LEAST_AGREEMENT = 0.7


@dataclass(frozen=True)
class Quality:
    """How well a map does on items that it was not fitted to."""

    items: int
    cosine: float
    """Between a mapped vector and the true one."""
    explained_variance: float
    neighbours_kept: float
    """The percentage of a new vector's nearest that it still finds once those are mapped."""


@dataclass(frozen=True)
class Map:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.bias


def check_alike(known: np.ndarray, lost: np.ndarray, count: int) -> None:
    """Refuse to carry `lost` vectors by a map that was fitted on `known` ones far from them.

    Such a map can fit its own data well and still ruin them. Far means that the squared distance
    from a lost vector to the nearest known one exceeds both the lost ones' variance and the
    spacing within either set.
    """
    usual = _gap(known, known, skip=1)
    if len(lost) < FEWEST_PAIRS:
        farthest = FARTHEST_OF_FEW * usual
    else:
        spread, spacing = float(lost.var(0).sum()), _gap(lost, lost, skip=1)
        farthest = max(FARTHEST_BY_SPREAD * spread, FARTHEST_BY_SPACING * spacing, usual)
    if _gap(lost, known) > farthest + 1e-6:
        raise EverlearnError(
            f"The originals of {count:,} items are gone, and the items at hand are too unlike them "
            "to fit a map on: it would spoil their vectors. Nothing was changed. Upgrade with DATA "
            "of the same kind as those items, or pass --force."
        )


def check_enough(old: np.ndarray, new: np.ndarray, lost: np.ndarray, count: int) -> None:
    """Refuse a map if those fitted on the two halves of the pairs put `lost` in different places.

    What they disagree on is chance, and it would take the place of what tells the items apart.
    """
    halves = np.array_split(np.random.default_rng(0).permutation(len(old)), 2)
    first, second = (fit_map(old[half], new[half], "euclidean")[0](lost) for half in halves)
    variance = first.var(0) + second.var(0) if len(lost) >= FEWEST_PAIRS else 2 * new.var(0)
    agreement = 1 - np.square(first - second).mean(0).sum() / max(variance.sum(), 1e-12)
    if agreement < LEAST_AGREEMENT:
        raise EverlearnError(
            f"The originals of {count:,} items are gone, and the {len(old):,} items at hand are "
            f"too few to fit a map on: maps from their two halves agree on {max(agreement, 0):.0%} "
            f"of the lost items' variance, not {LEAST_AGREEMENT:.0%}. Nothing was changed. "
            "Upgrade with more DATA, best thousands of items, or pass --force."
        )


def _gap(vectors: np.ndarray, others: np.ndarray, skip: int = 0) -> float:
    """The median squared distance to the nearest of `others`."""
    probes = np.random.default_rng(0).permutation(vectors)[:PROBES]
    return -2 * float(np.median(search(others, probes, skip + 1, "euclidean")[0][:, skip]))


def fit_map(old: np.ndarray, new: np.ndarray, metric: str) -> tuple[Map, Quality]:
    """Ridge regression. Its penalty and its prior are chosen on one part and judged on another."""
    order, held = np.random.default_rng(0).permutation(len(old)), min(MOST_HELD_OUT, len(old) // 5)
    test, choice, rest = np.split(order, [held, 2 * held])
    # An updated encoder stays near its parent, so where data is silent, no change is a good guess.
    priors = (0.0, 1.0) if old.shape == new.shape else (0.0,)
    trial = _Ridge(old[rest], new[rest])
    chosen = min(
        ((penalty, prior) for penalty in PENALTIES for prior in priors),
        key=lambda option: np.square(trial.solve(*option)(old[choice]) - new[choice]).sum(),
    )
    judged = _Ridge(old[order[held:]], new[order[held:]]).solve(*chosen)
    quality = _quality(judged(old[test]), new[test], metric)
    return _with_spread_of(_Ridge(old, new).solve(*chosen), old, new), quality


def _with_spread_of(fitted: Map, old: np.ndarray, new: np.ndarray) -> Map:
    """Undo regression's shrinking to the mean, where mapped vectors would crowd out fresh ones."""
    stretch = min(2.0, float(new.var(0).sum() / max(fitted(old).var(0).sum(), 1e-12)) ** 0.5)
    return Map(stretch * fitted.weights, stretch * fitted.bias + (1 - stretch) * new.mean(0))


class _Ridge:
    def __init__(self, old: np.ndarray, new: np.ndarray) -> None:
        self.means = old.mean(0), new.mean(0)
        old, new = old - self.means[0], new - self.means[1]
        self.scatter, self.cross = (old.T @ old).astype(float), (old.T @ new).astype(float)

    def solve(self, penalty: float, prior: float) -> Map:
        """Minimise ‖XW − Y‖² + λ‖W − prior·I‖²."""
        strength = penalty * max(self.scatter.diagonal().mean(), 1e-12)
        weights = np.linalg.solve(
            self.scatter + strength * np.eye(len(self.scatter)),
            self.cross + strength * prior * np.eye(*self.cross.shape),
        ).astype(np.float32)
        return Map(weights, self.means[1] - self.means[0] @ weights)


def _quality(mapped: np.ndarray, true: np.ndarray, metric: str) -> Quality:
    unexplained = np.square(mapped - true).sum() / max(len(true) * true.var(0).sum(), 1e-12)
    cosine = np.vecdot(unit(mapped), unit(true)).mean()
    if metric == "cosine":
        mapped, true = unit(mapped), unit(true)
    k = min(NEIGHBOURS, len(true) // 2)
    wanted, found = (search(bank, true, k, metric)[1] for bank in (true, mapped))
    return Quality(len(true), float(cosine), float(1 - unexplained), percent_shared(wanted, found))
