"""Choose the points that stand best for all that the labelled ones do not."""

import numpy as np

from everlearn.ops.graph import distances
from everlearn.ops.search import search

ROUNDS, TRIALS = 12, 8


def representatives(
    points: np.ndarray, count: int, weights: np.ndarray, gaps: np.ndarray
) -> np.ndarray:
    """The places of the points nearest to `count` new k-means centres, most useful first.

    `gaps` is each point's distance to the nearest centre that is there already, and stays.
    """
    points = points - points.mean(0)
    centres = points[_seeds(points, count, weights, gaps)]
    for _ in range(ROUNDS):
        scores, groups = (side[:, 0] for side in search(centres, points, 1, "euclidean"))
        gains = weights * (gaps - distances(scores, "euclidean")).clip(0)
        for group in np.unique(groups[gains > 0]):
            members = np.flatnonzero((groups == group) & (gains > 0))
            centres[group] = weights[members] @ points[members] / weights[members].sum()
    chosen: list[int] = []
    halves = np.vecdot(points, points) / 2
    for group in np.argsort(-np.bincount(groups, gains, count), kind="stable"):
        chosen.append(int((points @ centres[group] - halves).argmax()))
        halves[chosen[-1]] = np.inf
    return np.array(chosen)


def _seeds(points: np.ndarray, count: int, weights: np.ndarray, gaps: np.ndarray) -> list[int]:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    rng, halves, seeds = np.random.default_rng(0), np.vecdot(points, points) / 2, []
    for _ in range(count):
        chances = (weights * gaps).astype(float) + 1e-12
        tried = rng.choice(len(points), TRIALS, p=chances / chances.sum())
        after = (halves[tried, None] + halves - (points @ points[tried].T).T).clip(0, gaps)
        best = (after @ weights).argmin()
        seeds.append(tried[best])
        gaps = after[best]
    return seeds
