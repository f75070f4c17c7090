"""Name the unlabelled items that are most worth labelling next."""

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing.graphs import MOST_JOINED
from everlearn.indexing.results import Item
from everlearn.indexing.searching import Searcher
from everlearn.indexing.states import sample
from everlearn.ops.classifier import UNLABELLED, Classifier
from everlearn.ops.graph import distances
from everlearn.ops.recognition import MOST_LABELS_HELPED
from everlearn.ops.selection import representatives

MOST_SUGGESTED = 2000
NEIGHBOURS = 16
"""Enough to tell a doubtful item from a sure one, and far quicker than the classifier's own."""


def suggest(searcher: Searcher, count: int) -> list[Item]:
    """Typical members of the regions that are far from any label, or between two classes."""
    if not 1 <= count <= MOST_SUGGESTED:
        raise EverlearnError(f"-n must be from 1 to {MOST_SUGGESTED:,}, not {count}.")
    labels, metric = searcher.labels[1], searcher.vectors.state.metric
    labelled = np.flatnonzero(labels != UNLABELLED)
    rows = np.flatnonzero(searcher.is_live & (labels == UNLABELLED))
    if len(rows) <= 1:
        return searcher.first_items(rows)
    if len(labelled) > MOST_LABELS_HELPED:
        rows, bank, classes = sample(rows, MOST_JOINED), searcher.vectors.values, labels
        points = bank[rows]
    else:
        graph = searcher.graph
        rows = rows if len(rows) <= MOST_JOINED else np.intersect1d(rows, graph.rows)
        points, bank = graph.smooth_rows(rows), graph.smooth_rows(labelled)
        classes = labels[labelled]
    weights = np.ones(len(rows), np.float32)
    gaps = np.full(len(rows), 4 * points.var(0).sum(), np.float32)
    if len(labelled):
        scored = Classifier(bank, classes, metric)(points, NEIGHBOURS)
        weights, gaps = (1.05 - scored.leads) ** 3, distances(scored.similarities[:, 0], metric)
    return searcher.first_items(rows[representatives(points, min(count, len(rows)), weights, gaps)])
