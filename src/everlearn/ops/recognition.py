"""Classify with few labels, say how sure that is, and know an item of no labelled kind.

Three things are added to the classifier. Unlabelled items smooth the vectors that it compares.
Novelty is the distance to the nearest items of the labelled kinds. And the confidence is a
logistic regression, fitted to how the labelled items fare when each is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everlearn.ops.classifier import NEIGHBOURS, UNLABELLED, Classifier, Scored
from everlearn.ops.graph import Graph, by_rank, distances, nearest_others
from everlearn.ops.search import Found, search

MOST_LABELS_HELPED = 4096
"""With more labels than this, the unlabelled items are not used."""
LEAST_ITEMS_PER_CLASS = 10
"""With fewer, an item's neighbours are mostly of other classes, and smoothing would blur them."""
NOVELTY_NEIGHBOURS = 3
FALSE_ALARMS = 0.05
REACH, REACH_QUANTILE, LEAST_SHARE_NEAR = 1.25, 0.95, 0.15
CLASSIFIER_PROBES, NOVELTY_PROBES = 1000, 2000
LEAST_PROBES, MOST_COMPARISONS = 500, 10**8
USUAL_WEIGHTS = np.array([-0.6, 6.0, -1.2])
"""Of `evidence`, where no label can be left out. See docs/labelling.md for their source."""
USUAL_WEIGHT_VARIANCE = np.array([0.25, 1.0, 0.25])
UNKNOWN_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Recognised:
    classes: np.ndarray
    confidences: np.ndarray
    novelties: np.ndarray


class Recogniser:
    """Gives queries their class, a confidence and a novelty.

    `labels` has a class number or UNLABELLED for each of `vectors`, of unit length for cosine.
    `graph` joins labelled and unlabelled rows alike. Without one, only the labelled are used.
    """

    def __init__(
        self, vectors: np.ndarray, labels: np.ndarray, metric: str, graph: Graph | None = None
    ) -> None:
        self.vectors, self.labels, self.metric, self.graph = vectors, labels, metric, graph
        self.labelled = np.flatnonzero(labels != UNLABELLED)
        typical = _some(self.labelled if graph is None else graph.rows, NOVELTY_PROBES)
        self.spread = max(float(vectors[typical].var(0).sum()), 1e-6)
        """The mean distance between two items."""
        self.classifier, self.smoother = Classifier(vectors, labels, metric), None
        self._trial = self._left_out(self.classifier)
        if graph and len(graph.rows) >= LEAST_ITEMS_PER_CLASS * len(self.classifier.sizes):
            smoothed = Classifier(graph.smooth_rows(self.labelled), labels[self.labelled], metric)
            if not _is_clearly_worse((trial := self._left_out(smoothed))[1], self._trial[1]):
                self.classifier, self.smoother, self._trial = smoothed, graph, trial

    def __call__(
        self, queries: np.ndarray, near: Found, find: Callable[[np.ndarray, int], Found]
    ) -> Recognised:
        """Recognise queries whose nearest labelled rows are `near`. `find` searches the `known`."""
        if self.smoother:
            scored = self.classifier(self.smoother.smooth(queries))
        else:
            scored = self.classifier.among(queries, near)
        if len(self.known) > len(self.labelled):
            near = find(queries, NOVELTY_NEIGHBOURS)
        novelties = self._novelty(near)
        confidences = _sigmoid(self.evidence(scored) @ self.weights)
        # The left-out items were all of known kinds, so they say nothing about a stranger.
        usual, limit = self.novelty_scale
        excess = (novelties - limit) / max(limit - usual, 1e-6)
        ceiling = np.where(excess > 0, UNKNOWN_CONFIDENCE / (1 + excess**2), 1)
        return Recognised(scored.classes, np.minimum(confidences, ceiling), novelties)

    def threshold(self, false_alarms: float) -> float:
        """The novelty that this share of new items of the known kinds exceed."""
        if not len(own := self._own_novelties):
            return self.spread
        return float(np.quantile(own, 1 - false_alarms, method="weibull")) + 1e-3 * self.spread

    @property
    def novelty_scale(self) -> tuple[float, float]:
        return self.threshold(0.5), self.threshold(FALSE_ALARMS)

    @cached_property
    def known(self) -> np.ndarray:
        """The labelled rows, and those about as near to a label as labels are to each other."""
        if self.graph is None:
            return self.labelled
        others = np.setdiff1d(self.graph.rows, self.labelled)
        if len(self.labelled) > 1 and len(others):
            own = np.arange(len(self.labelled))
            bank = self.graph.smooth_rows(self.labelled)
            gaps = nearest_others(bank, _some(own, CLASSIFIER_PROBES), 1, self.metric, own)[0]
            usual, far = np.quantile(distances(gaps, self.metric), [0.5, REACH_QUANTILE])
            nearest = search(bank, self.graph.smooth_rows(others), 1, self.metric)[0][:, 0]
            nearest = distances(nearest, self.metric)
            # Were the labels a fair sample, half would be as near. A named group is far from one.
            if np.mean(nearest <= usual) < LEAST_SHARE_NEAR:
                return self.labelled
            others = others[nearest <= REACH * far]
        return np.union1d(self.labelled, others)

    def evidence(self, scored: Scored) -> np.ndarray:
        """For each query: 1, the best class's lead, and how remote the nearest label is."""
        remoteness = (distances(scored.similarities[:, 0], self.metric) / self.spread).clip(max=2)
        lead = (1 - remoteness).clip(0) ** 2 if len(self.classifier.sizes) == 1 else scored.leads
        return np.stack([np.ones_like(lead), lead, remoteness], 1)

    @cached_property
    def weights(self) -> np.ndarray:
        """Newton's method, from a Gaussian prior around the usual weights."""
        (evidence, is_right), weights = self._trial, USUAL_WEIGHTS
        for _ in range(30):
            chances = _sigmoid(evidence @ weights)
            slope = evidence.T @ (is_right - chances)
            slope -= (weights - USUAL_WEIGHTS) / USUAL_WEIGHT_VARIANCE
            curvature = (evidence.T * chances * (1 - chances)) @ evidence
            step = np.linalg.solve(curvature + np.diag(1 / USUAL_WEIGHT_VARIANCE), slope)
            weights = weights + step / max(1, np.abs(step).max())
        return weights

    def _left_out(self, classifier: Classifier) -> tuple[np.ndarray, np.ndarray]:
        """The evidence on some labelled items from the rest, and whether that led to the label."""
        vectors, labels, rows = classifier.vectors, classifier.labels, classifier.rows
        asked = _some(rows[classifier.sizes[labels[rows]] > 1], CLASSIFIER_PROBES)
        if not len(asked) or len(classifier.sizes) == 1:  # one class cannot be got wrong
            return np.empty((0, len(USUAL_WEIGHTS))), np.empty(0, bool)
        near = nearest_others(vectors, asked, NEIGHBOURS, self.metric, rows)
        scored = classifier.among(vectors[asked], near)
        return self.evidence(scored), scored.classes == labels[asked]

    @cached_property
    def _own_novelties(self) -> np.ndarray:
        asked = _some(self.known, NOVELTY_PROBES if len(self.known) > 1 else 0)
        near = nearest_others(self.vectors, asked, NOVELTY_NEIGHBOURS, self.metric, self.known)
        return self._novelty(near)

    def _novelty(self, near: Found) -> np.ndarray:
        gaps = distances(near[0][:, :NOVELTY_NEIGHBOURS], self.metric)
        return gaps @ by_rank(gaps.shape[1])


def _is_clearly_worse(is_right: np.ndarray, was_right: np.ndarray) -> bool:
    """Whether more was lost than won, by over one standard deviation of a sign test."""
    lost, won = (was_right & ~is_right).sum(), (is_right & ~was_right).sum()
    return bool(lost - won > np.sqrt(lost + won))


def _some(rows: np.ndarray, count: int) -> np.ndarray:
    """A sample of rows, smaller among very many since each is compared with all."""
    count = min(count, max(LEAST_PROBES, MOST_COMPARISONS // max(1, len(rows))))
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
