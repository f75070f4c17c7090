"""An index's nearest items to some vectors, and the labels that those suggest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress
from operator import itemgetter
from sqlite3 import Row
from typing import Any

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing import approximate
from everlearn.indexing.database import Database
from everlearn.indexing.graphs import Graphs
from everlearn.indexing.items import AMONG, SHOWN, items_named, listed, shown
from everlearn.indexing.results import Item, Match, Neighbour, Prediction
from everlearn.indexing.states import GONE
from everlearn.indexing.store import Store, live_rows
from everlearn.ops.classifier import NEIGHBOURS, UNLABELLED
from everlearn.ops.graph import Graph
from everlearn.ops.recognition import FALSE_ALARMS, MOST_LABELS_HELPED, Recogniser
from everlearn.ops.search import Found, search

MOST_NEIGHBOURS = 10_000
MOST_QUERIES_ONE_BY_ONE = 256
"""More share one exact scan, which is faster."""
NEIGHBOURS_SHOWN = 20


class Searcher:
    """The index at one revision. It stays usable while others write, an upgrade included."""

    def __init__(self, store: Store, db: Database, graphs: Graphs) -> None:
        self.store, self.vectors, self._graphs = store, store.states(db)[0], graphs
        self.is_live = live_rows(db, self.vectors)

    def nearest(
        self, queries: np.ndarray, k: int, exact: bool = False, among: Sequence[int] | None = None
    ) -> list[list[Neighbour]]:
        """Each query's nearest items: of all, or `among` those of some numbers."""
        check_count(k)
        if among is None:
            return self._items(self._search(self.is_live, exact, queries, k), k)
        with self.store.reading() as db:
            found = db.execute(f"SELECT content FROM items WHERE number {AMONG}", listed(among))
            is_allowed = self.is_live & np.isin(self.vectors.contents, [row[0] for row in found])
        near, numbers = self._search(is_allowed, exact, queries, k), set(among)
        return self._items(near, k, lambda item: item["number"] in numbers)

    def like(
        self, id: str, k: int, exact: bool = False, among: Sequence[int] | None = None
    ) -> list[Match]:
        """The nearest others to one of the index's own items."""
        check_count(k)
        with self.store.reading() as db:
            if len(numbers := items_named(db, [id])) > 1:
                raise EverlearnError(f"'{id}' names {len(numbers):,} items. Give the id of one.")
            query = "SELECT id, content FROM items WHERE number = ?"
            name, content = db.execute(query, numbers).fetchone()
        vector = self.vectors.values[self.vectors.find(np.array([content]))[0]]
        (near,) = self.nearest(vector, min(k + 1, MOST_NEIGHBOURS), exact, among)
        return [Match(query=name, **vars(other)) for other in near if other.id != name][:k]

    def classify(
        self,
        ids: list[str],
        queries: np.ndarray,
        exact: bool = False,
        false_alarms: float = FALSE_ALARMS,
    ) -> list[Prediction]:
        recogniser, (names, labels) = self.recogniser, self.labels
        near = self._search(labels != UNLABELLED, exact, queries, NEIGHBOURS)
        find = partial(self._search, self._is_known, exact)
        found = recogniser(self.vectors.as_stored(queries), near, find)
        is_unknown = found.novelties > recogniser.threshold(false_alarms)
        verdicts = (own.tolist() for own in (found.confidences, found.novelties, is_unknown))
        winners = [names[number] for number in found.classes.tolist()]
        nearest = near[0][:, :NEIGHBOURS_SHOWN], near[1][:, :NEIGHBOURS_SHOWN]
        neighbours = self._items(nearest, NEIGHBOURS_SHOWN, itemgetter("label"))
        return list(map(Prediction, ids, winners, *verdicts, neighbours))

    @cached_property
    def recogniser(self) -> Recogniser:
        if not (count := np.count_nonzero(self.labels[1] != UNLABELLED)):
            raise EverlearnError(
                "The index has no labels. Label the items that 'everlearn suggest' names with "
                "'everlearn relabel', or name the groups that 'everlearn cluster' makes."
            )
        is_helped = count < np.count_nonzero(self.is_live) and count <= MOST_LABELS_HELPED
        graph = self.graph if is_helped else None
        return Recogniser(self.vectors.values, self.labels[1], self.vectors.state.metric, graph)

    @cached_property
    def graph(self) -> Graph:
        return self._graphs.of(self.vectors, self.is_live)

    @cached_property
    def labels(self) -> tuple[list[str], np.ndarray]:
        """The classes' names, and each row's class. Among copies, a user's label counts."""
        query = (
            "SELECT content, label FROM items WHERE label NOTNULL ORDER BY label_source = 'user'"
        )
        with self.store.reading() as db:
            label_of: dict[int, str] = dict(map(tuple, db.execute(query)))
        rows, kinds = self.vectors.find(np.fromiter(label_of, np.int64))
        here = list(compress(label_of.values(), kinds != GONE))
        number = {name: place for place, name in enumerate(sorted(set(here)))}
        labels = np.full(len(self.is_live), UNLABELLED)
        labels[rows[kinds != GONE]] = [number[name] for name in here]
        return list(number), labels

    def first_items(self, rows: np.ndarray) -> list[Item]:
        """One item for each of some rows."""
        (found,) = self._items((np.zeros((1, len(rows))), rows[None]), len(rows), most_copies=1)
        return [Item(*(getattr(near, name) for name in Item.__match_args__)) for near in found]

    @cached_property
    def _is_known(self) -> np.ndarray:
        return np.bincount(self.recogniser.known, minlength=len(self.is_live)) > 0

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

    def _items(
        self,
        found: Found,
        k: int,
        is_wanted: Callable[[Row], Any] = bool,
        most_copies: int | None = None,
    ) -> list[list[Neighbour]]:
        """The first `k` wanted items that have each query's rows."""
        contents = self.vectors.contents[found[1]]
        items: dict[int, list[dict[str, Any]]] = defaultdict(list)
        query = f"SELECT {SHOWN}, content, number FROM whole_items WHERE content {AMONG}"
        with self.store.reading() as db:
            for row in filter(is_wanted, db.execute(query, listed(np.unique(contents).tolist()))):
                if len(copies := items[row["content"]]) < (most_copies or k):
                    copies.append(shown(row))
        return [
            [Neighbour(**i, score=s) for s, c in zip(*own, strict=True) for i in items[c]][:k]
            for own in zip(found[0].tolist(), contents.tolist(), strict=True)
        ]


def check_count(k: int) -> None:
    if not 1 <= k <= MOST_NEIGHBOURS:
        raise EverlearnError(f"k must be from 1 to {MOST_NEIGHBOURS:,}, not {k}.")


def check_false_alarms(share: float) -> None:
    if not 0 < share < 1:
        raise EverlearnError(
            f"--false-alarms is a share between 0 and 1, such as 0.05 for 5%, not {share}."
        )
