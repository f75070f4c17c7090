"""The neighbour graph: which vectors lie near which. No label goes into it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from everlearn.ops.projection import unit
from everlearn.ops.search import Found, search

NEIGHBOURS = 20
STEPS, ONWARD = 6, 0.8
"""How far vectors diffuse along the graph, and the share that each step takes from neighbours."""
PULL = 0.5
"""How far a vector moves towards its neighbourhood."""
QUERIES_AT_ONCE = 2048
LARGEST_EXACT, CELL_SIZE, CELLS_PER_ROW = 50_000, 4096, 3


def by_rank(count: int) -> np.ndarray:
    """Weights for some neighbours, nearest first, that sum to 1."""
    weights = 1 / np.arange(1, count + 1, dtype=np.float32)
    return weights / weights.sum()


def distances(scores: np.ndarray, metric: str) -> np.ndarray:
    """Half the squared distance, from a search's scores. For unit vectors it is 1 − cosine."""
    return ((metric == "cosine") - scores).clip(0)


def nearest_others(
    vectors: np.ndarray, asked: np.ndarray, k: int, metric: str, rows: np.ndarray
) -> Found:
    """For each of the `asked` rows, its nearest among `rows`, apart from itself."""
    k = min(k, len(rows) - 1)
    scores, found = np.empty((len(asked), k), np.float32), np.empty((len(asked), k), int)
    for start in range(0, len(asked), QUERIES_AT_ONCE):
        own = asked[part := slice(start, start + QUERIES_AT_ONCE)]
        near = search(vectors, vectors[own], k + 1, metric, rows)
        others = np.argsort(near[1] == own[:, None], kind="stable")[:, :k]
        scores[part], found[part] = (np.take_along_axis(side, others, 1) for side in near)
    return scores, found


def all_neighbours(vectors: np.ndarray, k: int, metric: str, rows: np.ndarray) -> Found:
    """Each row's nearest others. Among very many, only those in the cells around it are tried."""
    if len(rows) <= LARGEST_EXACT:
        return nearest_others(vectors, rows, k, metric, rows)
    rng = np.random.default_rng(0)
    centres = vectors[rng.choice(rows, CELLS_PER_ROW * len(rows) // CELL_SIZE, replace=False)]
    parts = np.array_split(rows, len(rows) // QUERIES_AT_ONCE + 1)
    cells = np.vstack([search(centres, vectors[part], CELLS_PER_ROW, metric)[1] for part in parts])
    scores, found = np.empty((len(rows), k), np.float32), np.empty((len(rows), k), int)
    for cell in np.unique(cells[:, 0]):
        is_inside, around = cells[:, 0] == cell, rows[(cells == cell).any(1)]
        among = around if len(around) > k else rows
        scores[is_inside], found[is_inside] = nearest_others(
            vectors, rows[is_inside], k, metric, among
        )
    return scores, found


def cosine_neighbours(vectors: np.ndarray, k: int) -> Found:
    """Each vector's nearest others by the cosine, whatever their lengths."""
    return all_neighbours(unit(vectors), k, "cosine", np.arange(len(vectors)))


def percent_shared(rows: np.ndarray, others: np.ndarray) -> float:
    """How many of each query's neighbours in `rows` are also among its `others`."""
    return 100 * float((rows[:, :, None] == others[:, None]).any(2).mean())


@dataclass(eq=False)
class Graph:
    """Joins each of some ascending `rows` of `vectors` to its nearest among them."""

    vectors: np.ndarray
    metric: str
    rows: np.ndarray
    neighbours: np.ndarray
    """Places in `rows`, nearest first."""

    @classmethod
    def build(cls, vectors: np.ndarray, metric: str, rows: np.ndarray) -> Self:
        found = nearest_others(vectors, rows, NEIGHBOURS, metric, rows)[1]
        return cls(vectors, metric, rows, np.searchsorted(rows, found).astype(np.int32))

    @cached_property
    def diffused(self) -> np.ndarray:
        """Each vector, averaged with those that short walks from it reach (Zhou et al. 2004)."""
        from scipy.sparse import csr_array, diags_array

        count, k = self.neighbours.shape
        entries = np.tile(by_rank(k), count), self.neighbours.ravel(), np.arange(count + 1) * k
        edges = csr_array(entries, (count, count))
        edges += edges.T
        walk = diags_array(ONWARD / edges.sum(1)) @ edges
        own = diffused = self.vectors[self.rows]
        for _ in range(STEPS):
            diffused = (1 - ONWARD) * own + walk @ diffused
        return diffused

    def smooth(self, queries: np.ndarray) -> np.ndarray:
        """Draw vectors towards the dense region that they lie in, which tightens each kind."""
        found = search(self.vectors, queries, self.neighbours.shape[1], self.metric, self.rows)[1]
        return self._pulled(queries, np.searchsorted(self.rows, found))

    def smooth_rows(self, rows: np.ndarray) -> np.ndarray:
        """Smooth stored vectors. Those in the graph need no search."""
        is_joined = np.isin(rows, self.rows)
        smoothed = self.vectors[rows]
        smoothed[is_joined] = self._smoothed[np.searchsorted(self.rows, rows[is_joined])]
        if not is_joined.all():
            smoothed[~is_joined] = self.smooth(smoothed[~is_joined])
        return smoothed

    @cached_property
    def _smoothed(self) -> np.ndarray:
        return self._pulled(self.vectors[self.rows], self.neighbours)

    def _pulled(self, vectors: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        pulled = (1 - PULL) * vectors
        for weight, places in zip(by_rank(neighbours.shape[1]), neighbours.T, strict=True):
            pulled += PULL * weight * self.diffused[places]
        return unit(pulled) if self.metric == "cosine" else pulled
