"""Choose the points that stand best for all that the labelled ones do not."""

import numpy as np

from everlearn.ops.graph import distances
from everlearn.ops.search import search

ROUNDS, TRIALS = 12, 8
ATTEMPTS, MOST_REPEATED = 4, 50
"""Luck matters most with few centres, where trying again is also cheap."""


def representatives(
    points: np.ndarray, count: int, weights: np.ndarray, gaps: np.ndarray
) -> np.ndarray:
    """The places of the points nearest to `count` new k-means centres, most useful first.

    `gaps` is each point's distance to the nearest centre that is there already, and stays.
    """
    points, rng = points - points.mean(0), np.random.default_rng(0)
    attempts = range(ATTEMPTS if count <= MOST_REPEATED else 1)
    fits = (
        _k_means(points, _seeds(points, count, weights, gaps, rng), weights, gaps) for _ in attempts
    )
    centres, gains = max(fits, key=lambda fit: fit[1].sum())
    chosen: list[int] = []
    halves = np.vecdot(points, points) / 2
    for group in np.argsort(-gains, kind="stable"):
        chosen.append(int((points @ centres[group] - halves).argmax()))
        halves[chosen[-1]] = np.inf
    return np.array(chosen)


def _k_means(
    points: np.ndarray, seeds: list[int], weights: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and by how much each closes the weighted gaps."""
    centres = points[seeds]
    for _ in range(ROUNDS):
        scores, groups = (side[:, 0] for side in search(centres, points, 1, "euclidean"))
        gains = weights * (gaps - distances(scores, "euclidean")).clip(0)
        for group in np.unique(groups[gains > 0]):
            members = np.flatnonzero((groups == group) & (gains > 0))
            centres[group] = weights[members] @ points[members] / weights[members].sum()
    return centres, np.bincount(groups, gains, len(seeds))


def _seeds(
    points: np.ndarray, count: int, weights: np.ndarray, gaps: np.ndarray, rng: np.random.Generator
) -> list[int]:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    halves, seeds = np.vecdot(points, points) / 2, []
    for _ in range(count):
        chances = (weights * gaps).astype(float) + 1e-12
        tried = rng.choice(len(points), TRIALS, p=chances / chances.sum())
        after = (halves[tried, None] + halves - (points @ points[tried].T).T).clip(0, gaps)
        best = (after @ weights).argmin()
        seeds.append(tried[best])
        gaps = after[best]
    return seeds
