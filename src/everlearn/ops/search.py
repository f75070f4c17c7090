"""Exact search in NumPy, through vectors that need not fit in memory.

A score is the cosine, or minus half the squared Euclidean distance. Large batches go to `knn`.
"""

import numpy as np

ROWS_AT_ONCE, QUERIES_AT_ONCE = 2**15, 4096
LARGE_BATCH, LARGE_BANK = 128, 4096
"""From this many queries and vectors on, torch is worth its import."""

Found = tuple[np.ndarray, np.ndarray]
"""For each query, the scores and rows of its nearest, best first."""


def search(
    vectors: np.ndarray, queries: np.ndarray, k: int, metric: str, rows: np.ndarray | None = None
) -> Found:
    """The `k` nearest among some ascending `rows`. For cosine, all must be of unit length."""
    rows = np.arange(len(vectors)) if rows is None else rows
    is_large = len(queries) >= LARGE_BATCH and len(rows) >= LARGE_BANK
    if len(queries) > QUERIES_AT_ONCE and not is_large:
        parts = np.array_split(queries, len(queries) // QUERIES_AT_ONCE + 1)
        each = [search(vectors, part, k, metric, rows) for part in parts]
        return np.vstack([own[0] for own in each]), np.vstack([own[1] for own in each])
    step = ROWS_AT_ONCE * (4 if is_large else 1)
    scores, found = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), int)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        span = vectors[part[0] : part[-1] + 1]
        if is_large:
            new, places = _with_torch(vectors[part], queries, k, metric)
        elif len(span) < 2 * len(part):  # scoring a few rows too many is faster than a copy
            new, places = best(_scores(span, queries, metric)[:, part - part[0]], k)
        else:
            new, places = best(_scores(vectors[part], queries, metric), k)
        scores, kept = best(np.hstack([scores, new]), k)
        found = np.take_along_axis(np.hstack([found, part[places]]), kept, 1)
    return scores, found


def best(scores: np.ndarray, k: int) -> Found:
    """The `k` highest of each row in falling order, and their places."""
    k = min(k, scores.shape[1])
    if k == 1:  # many times faster
        places = scores.argmax(1, keepdims=True)
        return np.take_along_axis(scores, places, 1), places
    places = np.sort(np.argpartition(scores, -k)[:, -k:])
    order = np.argsort(-np.take_along_axis(scores, places, 1), kind="stable")
    places = np.take_along_axis(places, order, 1)
    return np.take_along_axis(scores, places, 1), places


def _scores(vectors: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    if metric == "cosine":
        return queries @ vectors.T
    # Centring changes no distance, and makes products, and so their errors, small.
    centre = queries.mean(0)
    vectors, queries = vectors - centre, queries - centre
    squares = np.vecdot(queries, queries)[:, None] + np.vecdot(vectors, vectors)
    return queries @ vectors.T - squares / 2


def _with_torch(vectors: np.ndarray, queries: np.ndarray, k: int, metric: str) -> Found:
    import torch

    from everlearn.ops.knn import Bank

    scores, places = Bank(torch.from_numpy(vectors), metric).nearest(torch.tensor(queries), k)
    return scores.numpy(), places.numpy()
