"""An index's nearest items to some vectors, and the labels that those suggest."""

from collections import defaultdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing import approximate
from everlearn.indexing.database import Database
from everlearn.indexing.items import AMONG, SHOWN, listed, shown
from everlearn.indexing.results import Neighbour, Prediction
from everlearn.indexing.states import GONE
from everlearn.indexing.store import Store, live_rows
from everlearn.ops.classifier import UNLABELLED, Classifier
from everlearn.ops.search import Found, search

MOST_NEIGHBOURS = 10_000
MOST_QUERIES_ONE_BY_ONE = 256
"""More share one exact scan, which is faster."""
NEIGHBOURS_SHOWN = 20


class Searcher:
    """The index at one revision. It stays usable while others write, an upgrade included."""

    def __init__(self, store: Store, db: Database) -> None:
        self.store, self.vectors = store, store.states(db)[0]
        self.is_live = live_rows(db, self.vectors)

    def nearest(self, queries: np.ndarray, k: int, exact: bool = False) -> list[list[Neighbour]]:
        if not 1 <= k <= MOST_NEIGHBOURS:
            raise EverlearnError(f"k must be from 1 to {MOST_NEIGHBOURS:,}, not {k}.")
        return self._items(self._search(self.is_live, exact, queries, k), k)

    def classify(
        self, ids: list[str], queries: np.ndarray, exact: bool = False
    ) -> list[Prediction]:
        names, labels = self.labels
        find = partial(self._search, labels != UNLABELLED, exact)
        scored = Classifier(self.vectors.values, labels, self.vectors.state.metric, find)(queries)
        near = (scored.similarities[:, :NEIGHBOURS_SHOWN], scored.rows[:, :NEIGHBOURS_SHOWN])
        winners = [names[number] for number in scored.classes.tolist()]
        neighbours = self._items(near, NEIGHBOURS_SHOWN, "AND label NOTNULL")
        novelty = 1 - scored.similarities[:, 0]
        verdicts = (scored.confidences.tolist(), novelty.tolist(), (novelty > 0.5).tolist())
        return list(map(Prediction, ids, winners, *verdicts, neighbours))

    @cached_property
    def labels(self) -> tuple[list[str], np.ndarray]:
        """The classes' names, and each row's class. Among copies, a user's label counts."""
        query = (
            "SELECT content, label FROM items WHERE label NOTNULL ORDER BY label_source = 'user'"
        )
        with self.store.reading() as db:
            label_of: dict[int, str] = dict(map(tuple, db.execute(query)))
        names = sorted(set(label_of.values()))
        number = {name: place for place, name in enumerate(names)}
        rows, kinds = self.vectors.find(np.fromiter(label_of, np.int64))
        labels, is_here = np.full(len(self.is_live), UNLABELLED), kinds != GONE
        if not is_here.any():
            raise EverlearnError(
                "The index has no labels. Add labelled data, or run 'everlearn cluster' and name "
                "the clusters with 'everlearn relabel'."
            )
        labels[rows[is_here]] = np.array([number[name] for name in label_of.values()])[is_here]
        return names, labels

    def _search(self, is_allowed: np.ndarray, exact: bool, queries: np.ndarray, k: int) -> Found:
        vectors, queries = self.vectors, self.vectors.as_stored(queries)
        among = partial(search, vectors.values, k=k, metric=vectors.state.metric)
        is_large = np.count_nonzero(is_allowed) >= approximate.APPROXIMATE_FROM
        is_few = len(queries) <= MOST_QUERIES_ONE_BY_ONE
        if vectors.partitions and is_large and is_few and not exact:
            shortlists = [vectors.partitions.shortlist(query, k, is_allowed) for query in queries]
            if min(map(len, shortlists)) >= k:  # a filter can leave the nearest groups empty
                found = [among(q[None], rows=r) for q, r in zip(queries, shortlists, strict=True)]
                return np.vstack([f[0] for f in found]), np.vstack([f[1] for f in found])
        return among(queries, rows=np.flatnonzero(is_allowed))

    def _items(self, found: Found, k: int, condition: str = "") -> list[list[Neighbour]]:
        """The first `k` items that have each query's rows."""
        contents = self.vectors.contents[found[1]]
        items: dict[int, list[dict[str, Any]]] = defaultdict(list)
        query = f"SELECT {SHOWN}, content FROM whole_items WHERE content {AMONG} {condition}"
        with self.store.reading() as db:
            for row in db.execute(query, listed(np.unique(contents).tolist())):
                if len(copies := items[row["content"]]) < k:
                    copies.append(shown(row))
        return [
            [Neighbour(**i, score=s) for s, c in zip(*own, strict=True) for i in items[c]][:k]
            for own in zip(found[0].tolist(), contents.tolist(), strict=True)
        ]
