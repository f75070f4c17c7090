"""The default classifier, for one label a class or thousands.

For each query it fits kernel ridge regression to the nearest labelled vectors (Bottou and Vapnik
1992, "Local learning algorithms"). Unlike a vote, that finds the directions in which the nearby
classes differ, and a crowd of like examples counts little more than one.
"""

from dataclasses import dataclass

import numpy as np

from everlearn.ops.projection import unit
from everlearn.ops.search import Found, search

PROTOCOL = "classifier"
UNLABELLED = -1
NEIGHBOURS = 96
KERNEL_FALL = 1.0
"""The kernel's exponent at the mean squared distance between a query's neighbours."""
RIDGE = 0.02
RARITY = 0.3
"""A class's score is divided by its size to this power, so that a rare one can win."""
QUERIES_AT_ONCE = 128


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray
    """Queries × classes: near 1 for a sure class, and minus infinity for one with none nearby."""
    similarities: np.ndarray
    rows: np.ndarray
    """Each query's nearest labelled vectors, best first."""

    @property
    def classes(self) -> np.ndarray:
        return self.scores.argmax(1)

    @property
    def leads(self) -> np.ndarray:
        """By how much the best class is ahead of the next, from 0 to 1."""
        ranked = np.sort(np.pad(self.scores.clip(0), ((0, 0), (0, 1))))
        return ranked[:, -1] - ranked[:, -2]


class Classifier:
    """Scores queries' classes by their nearest labelled vectors.

    `labels` has a class number or UNLABELLED for each of `vectors`, which are not copied. For the
    cosine, they must be of unit length.
    """

    def __init__(self, vectors: np.ndarray, labels: np.ndarray, metric: str = "cosine") -> None:
        self.vectors, self.labels, self.metric = vectors, labels, metric
        self.rows = np.flatnonzero(labels != UNLABELLED)
        self.sizes = np.bincount(labels[self.rows])

    def __call__(self, queries: np.ndarray, neighbours: int = NEIGHBOURS) -> Scored:
        queries = unit(queries) if self.metric == "cosine" else queries
        near = search(self.vectors, queries, neighbours, self.metric, self.rows)
        return self.among(queries, near)

    def among(self, queries: np.ndarray, near: Found) -> Scored:
        """Score queries whose nearest labelled vectors are found already."""
        parts = [slice(n, n + QUERIES_AT_ONCE) for n in range(0, len(queries), QUERIES_AT_ONCE)]
        scores = np.concatenate([self._scores(queries[part], near[1][part]) for part in parts])
        return Scored(scores, *near)

    def _scores(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        offsets = self.vectors[rows] - queries[:, None]  # queries × neighbours × width
        to_query = np.vecdot(offsets, offsets)
        between = to_query[:, :, None] + to_query[:, None] - 2 * offsets @ offsets.mT
        fall = KERNEL_FALL / between.mean((1, 2)).clip(1e-12)[:, None]
        kernel = np.exp(-fall[:, :, None] * between.clip(0)) + RIDGE * np.eye(rows.shape[1])
        # Measuring from the nearest scales all scores alike, and keeps a far query's above zero.
        closeness = np.exp(-fall * (to_query - to_query.min(1, keepdims=True)))
        weights = np.linalg.solve(kernel, closeness[:, :, None])[:, :, 0]
        weights *= self.sizes[self.labels[rows]] ** -RARITY
        own = (np.arange(len(rows))[:, None], self.labels[rows])
        scores = np.full((len(rows), len(self.sizes)), -np.inf, np.float32)
        scores[own] = 0
        np.add.at(scores, own, weights)
        return scores / scores.clip(0).sum(1, keepdims=True).clip(1e-12)


def predict(train: np.ndarray, labels: np.ndarray, test: np.ndarray, metric: str) -> np.ndarray:
    train = unit(train) if metric == "cosine" else train
    return Classifier(train, labels, metric)(test).classes


def describe(metric: str) -> str:
    return f"the default classifier ({metric})"
