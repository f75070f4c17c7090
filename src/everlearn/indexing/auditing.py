"""Look for near-duplicates, outliers and labels that are probably wrong."""

from collections import defaultdict
from sqlite3 import Row

import numpy as np

from everlearn.indexing.duplicates import duplicate_groups
from everlearn.indexing.results import AuditResult, Outlier, SuspectLabel
from everlearn.indexing.searching import Searcher
from everlearn.ops.classifier import UNLABELLED, Classifier
from everlearn.ops.graph import all_neighbours, by_rank, distances
from everlearn.ops.search import Found

NEIGHBOURS = 10
FENCE = 2.5
"""An outlier lies this many interquartile ranges beyond the upper quartile."""
LEAST_SUPPORT, LEAST_CLASS_SIZE, LEAST_LEAD = 0.4, 3, 0.5
JUDGES = 48

Items = dict[int, list[Row]]
"""The id and label of each item, by its vector's row."""


def audit(searcher: Searcher) -> AuditResult:
    vectors, items = searcher.vectors, _items(searcher)
    rows = np.array(sorted(items), int)
    groups, outliers, suspects = rows, [], []
    if len(rows) > 1:
        near = all_neighbours(vectors.values, NEIGHBOURS, vectors.state.metric, rows)
        groups = duplicate_groups(searcher, rows, near)
        outliers = _outliers(items, rows, distances(near[0], vectors.state.metric))
        suspects = _suspects(searcher, items, rows, near)
    copies: dict[int, list[str]] = defaultdict(list)
    for row, group in zip(rows.tolist(), groups.tolist(), strict=True):
        copies[group] += [item["id"] for item in items[row]]
    duplicates = sorted((ids for ids in copies.values() if len(ids) > 1), key=len, reverse=True)
    return AuditResult(duplicates, outliers, suspects)


def _items(searcher: Searcher) -> Items:
    with searcher.store.reading() as db:
        held = db.execute("SELECT id, label, content FROM items ORDER BY number").fetchall()
    rows, kinds = searcher.vectors.find(np.array([item["content"] for item in held], int))
    items = defaultdict(list)
    for item, row, kind in zip(held, rows.tolist(), kinds.tolist(), strict=True):
        if kind:  # else it came after the searcher was made
            items[row].append(item)
    return items


def _outliers(items: Items, rows: np.ndarray, gaps: np.ndarray) -> list[Outlier]:
    novelties = gaps.mean(1)
    low, high = np.quantile(novelties, [0.25, 0.75])
    strangest = np.argsort(-novelties)[: (novelties > high + FENCE * (high - low)).sum()]
    return [
        Outlier(item["id"], item["label"], float(novelties[place]))
        for place in strangest
        for item in items[rows[place]]
    ]


def _suspects(
    searcher: Searcher, items: Items, rows: np.ndarray, near: Found
) -> list[SuspectLabel]:
    """Labels that few neighbours share are set aside, and a classifier of the rest judges them."""
    (names, labels), vectors = searcher.labels, searcher.vectors
    labelled = np.flatnonzero(labels != UNLABELLED)
    if len(names) < 2:
        return []
    if not np.array_equal(labelled, rows):
        near = all_neighbours(vectors.values, NEIGHBOURS, vectors.state.metric, labelled)
    own, weights = labels[labelled], by_rank(near[1].shape[1])
    sizes = np.bincount(own)[own]
    possible = np.cumsum(weights)[(sizes - 2).clip(0, len(weights) - 1)]  # in a small class
    support = (labels[near[1]] == own[:, None]) @ weights / possible
    doubted = labelled[(support < LEAST_SUPPORT) & (sizes >= LEAST_CLASS_SIZE)]
    trusted = labels.copy()
    trusted[doubted] = UNLABELLED
    if len(doubted) in (0, len(labelled)):
        return []
    classifier = Classifier(vectors.values, trusted, vectors.state.metric)
    scored, suspects = classifier(vectors.values[doubted], JUDGES), []
    for row, scores, best in zip(doubted, scored.scores.clip(0), scored.classes, strict=True):
        is_judged = labels[row] < len(scores) and classifier.sizes[labels[row]]
        if is_judged and (lead := float(scores[best] - scores[labels[row]])) >= LEAST_LEAD:
            wrong = [item for item in items[row] if item["label"] not in (None, names[best])]
            suspects += [SuspectLabel(i["id"], i["label"], names[best], lead) for i in wrong]
    return sorted(suspects, key=lambda suspect: -suspect.confidence)
