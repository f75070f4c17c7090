"""Mean average precision, and precision at k, in percent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from everlearn.ops.knn import SCORES_AT_ONCE, Bank

CUTOFFS = (1, 5, 10)
REVISITED = {
    "easy": (("easy",), ("junk", "hard")),
    "medium": (("easy", "hard"), ("junk",)),
    "hard": (("hard",), ("junk", "easy")),
}
"""For each protocol, the images that count and those that are left out of the ranking."""

Scores = dict[str, float]


def rankings(database: Tensor, queries: Tensor, metric: str) -> Iterator[np.ndarray]:
    """For each query, every row of the database, best first."""
    bank = Bank(database, metric)
    for part in queries.split(max(1, SCORES_AT_ONCE // len(database))):
        yield from bank.nearest(part, len(database))[1].cpu().numpy()


def score_by_label(ranked: Iterator[np.ndarray], known: np.ndarray, asked: np.ndarray) -> Scores:
    """Score rankings, in which an item counts if it has the query's label.

    Queries that nothing could match are left out.
    """
    rows = []
    for ranking, label in zip(ranked, asked, strict=True):
        if len(ranks := np.flatnonzero(known[ranking] == label)):
            average = np.mean(np.arange(1, len(ranks) + 1) / (ranks + 1))
            rows.append([average, *(np.sum(ranks < k) / min(k, len(known)) for k in CUTOFFS)])
    return _means(rows)


def score_revisited(
    ranked: Sequence[np.ndarray], truth: Sequence[Mapping[str, Sequence[int]]], protocol: str
) -> Scores:
    """Score as Radenović et al. 2018: by trapezoids, with no cut-off past the last positive."""
    rows = []
    for ranking, lists in zip(ranked, truth, strict=True):
        positives, removed = ([n for k in kinds for n in lists[k]] for kinds in REVISITED[protocol])
        if len(ranks := np.flatnonzero(np.isin(ranking[~np.isin(ranking, removed)], positives))):
            found = np.arange(len(ranks))
            before = np.where(ranks == 0, 1, found / np.maximum(ranks, 1))
            average = np.mean(before + (found + 1) / (ranks + 1)) / 2
            cutoffs = np.minimum(CUTOFFS, ranks[-1] + 1)
            rows.append([average, *(np.sum(ranks < k) / k for k in cutoffs)])
    return _means(rows)


def _means(rows: list[list[Any]]) -> Scores:
    names = ["map", *(f"precision_at_{k}" for k in CUTOFFS)]
    return dict(zip(names, (100 * np.mean(rows, axis=0)).tolist(), strict=True)) if rows else {}
