"""An index's nearest items to some vectors, and the labels that those vote for."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from everlearn.data.splits import class_names
from everlearn.errors import EverlearnError
from everlearn.indexing.store import (
    APPROXIMATE_FROM,
    FIELDS,
    VECTOR,
    Store,
    partitions_for,
    vectors_of,
    without_vectors,
)
from everlearn.ops.knn import Bank, merged, nothing_found
from everlearn.ops.vote import vote_shares
from everlearn.settings import Vote

SHOWN = ["id", "label", "text"]
LABELLED = "label IS NOT NULL"
MOST_NEIGHBOURS = 10_000
MOST_QUERIES_ONE_BY_ONE = 256
SHARE_PROBED, LEAST_PROBED, REFINEMENT = 0.2, 32, 2


@dataclass(frozen=True)
class Neighbour:
    id: str
    score: float
    label: str | None
    text: str | None


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    confidence: float
    neighbours: list[Neighbour]


class Searcher:
    """It keeps a small index in memory between calls, for as long as nothing is written."""

    def __init__(self, store: Store, vote: Vote) -> None:
        self.store, self.vote = store, vote
        self._version = None
        self._held: dict[Any, Any] = {}

    def nearest(
        self, queries: Tensor, k: int, exact: bool = False, where: str | None = None
    ) -> list[list[Neighbour]]:
        if not 1 <= k <= MOST_NEIGHBOURS:
            raise EverlearnError(f"-k must be from 1 to {MOST_NEIGHBOURS:,}, not {k}.")
        count = self._kept(("count", where), lambda: self.store.table.count_rows(where))
        is_few = len(queries) <= MOST_QUERIES_ONE_BY_ONE  # many share one scan, which is faster
        if not exact and is_few and count >= APPROXIMATE_FROM and self.store.is_approximate:
            near = [self._approximate(q, k, where) for q in self.store.as_stored(queries)]
            if all(len(found) == k for found in near):  # a filter can leave partitions empty
                return near
        if not count:
            return [[] for _ in queries]
        # Only the items that lead so far are kept, so memory does not grow with the index.
        found, leaders = nothing_found(queries), FIELDS.empty_table().select(SHOWN)
        for items, bank in self._parts(where, is_small=count < APPROXIMATE_FROM):
            scores, rows = merged(found, bank.nearest(queries, k), len(leaders), k)
            kept, places = rows.unique(return_inverse=True)
            found, leaders = (scores, places), pa.concat_tables([leaders, items]).take(kept.numpy())
        shown = leaders.take(places.flatten().numpy())
        ids, labels, texts = (shown[name].to_pylist() for name in SHOWN)
        flat = list(map(Neighbour, ids, scores.flatten().tolist(), labels, texts))
        return [flat[start : start + rows.shape[1]] for start in range(0, len(flat), rows.shape[1])]

    def class_sizes(self) -> Counter[str | None]:
        def count() -> Counter[str | None]:
            found = self.store.read(["label"], LABELLED)["label"].value_counts().to_pylist()
            return Counter({entry["values"]: entry["counts"] for entry in found})

        if not (sizes := self._kept("sizes", count)):
            raise EverlearnError(
                "The index has no labels. Add labelled data, or run 'everlearn cluster' and name "
                "the clusters with 'everlearn relabel'."
            )
        return sizes

    def classify(self, ids: list[str], queries: Tensor, exact: bool = False) -> list[Prediction]:
        sizes = self.class_sizes()
        names, predictions = class_names(sizes), []
        number = {name: place for place, name in enumerate(names)}
        for name, near in zip(
            ids, self.nearest(queries, self.vote.k, exact, LABELLED), strict=True
        ):
            # So that a new class with few examples can win, it must be able to hold a majority.
            voters = near[: max(1, 2 * sizes[near[0].label] - 1)]
            scores = torch.tensor([[voter.score for voter in voters]])
            labels = torch.tensor([[number.get(voter.label or "", 0) for voter in voters]])
            share, winner = vote_shares(scores, labels, len(names), self.vote)[0].max(0)
            confidence = float(share) * len(voters) / (len(voters) + 1)
            predictions.append(Prediction(name, names[winner], confidence, voters))
        return predictions

    def _parts(self, where: str | None, is_small: bool) -> Iterable[tuple[pa.Table, Bank]]:
        columns = [*SHOWN, VECTOR]
        if not is_small:
            return map(self._ready, self.store.scan(columns, where))
        return [self._kept(("bank", where), lambda: self._ready(self.store.read(columns, where)))]

    def _kept(self, key: Any, make: Callable[[], Any]) -> Any:
        if (version := self.store.table.version) != self._version:
            self._version, self._held = version, {}
        if key not in self._held:
            self._held[key] = make()
        return self._held[key]

    def _ready(self, items: pa.Table) -> tuple[pa.Table, Bank]:
        return without_vectors(items), Bank(vectors_of(items), self.store.metric)

    def _approximate(self, query: Tensor, k: int, where: str | None) -> list[Neighbour]:
        search = self.store.table.search(query.numpy()).select([*SHOWN, "_distance"]).limit(k)
        partitions = self._kept("partitions", lambda: partitions_for(len(self.store)))
        search = search.nprobes(
            max(LEAST_PROBED, math.ceil(SHARE_PROBED * partitions))
        ).refine_factor(REFINEMENT)
        with self.store.explained():
            found = (search if where is None else search.where(where)).to_list()
        best = float(self.store.metric == "cosine")  # between unit vectors, cos = 1 − d²/2
        return [Neighbour(score=best - item.pop("_distance") / 2, **item) for item in found]
