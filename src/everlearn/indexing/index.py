"""The Index object, which the verbs, the service and Python users share.

Whatever needs an encoder or reads data is imported late, so that an edit starts at once.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from everlearn.errors import EverlearnError
from everlearn.indexing import clusters, labels
from everlearn.indexing.auditing import audit
from everlearn.indexing.database import count_items, storable
from everlearn.indexing.filters import items_where
from everlearn.indexing.graphs import Graphs
from everlearn.indexing.items import delete_items, items_named, list_items
from everlearn.indexing.results import (
    AddResult,
    AuditResult,
    ClassifyResult,
    Cluster,
    ClusterResult,
    EditResult,
    ItemsResult,
    Labelling,
    MoveResult,
    SearchResult,
)
from everlearn.indexing.searching import Searcher, check_false_alarms
from everlearn.indexing.store import INDEX_FORMAT, Store
from everlearn.indexing.suggesting import suggest
from everlearn.ops.recognition import FALSE_ALARMS
from everlearn.storage import PathLike, as_path

if TYPE_CHECKING:
    from everlearn.data.dataset import ModalityName
    from everlearn.data.opening import Data
    from everlearn.encoders.encoder import Encoder
    from everlearn.encoders.loading import Model
    from everlearn.indexing.originals import Originals
    from everlearn.indexing.states import Vectors

Names = PathLike | Sequence[PathLike]


class Index:
    """An open index. Threads may share it, and it sees what other processes write.

    Its methods are the verbs of the same names, which explain their arguments.

    Args:
        path: A folder made by `everlearn.index`.
        model: The index's encoder, if that is a module, which is not stored.
    """

    def __init__(self, path: PathLike, model: Model | None = None) -> None:
        self.path, self._model = as_path(path), model
        if not INDEX_FORMAT.holds(self.path):
            problem = "is not an index" if self.path.exists() else "does not exist"
            raise EverlearnError(f"{self.path} {problem}. Give the --out of 'everlearn index'.")
        self.store = Store(self.path)
        if INDEX_FORMAT.read(self.path):  # only version 1 kept more than its format there
            from everlearn.indexing.migration import migrate

            migrate(self.store)
        self._searchers: dict[tuple[int, Vectors], Searcher] = {}
        self._graphs = Graphs()
        self._encoders: dict[str, Encoder] = {}
        self._originals: Originals | None = None

    def __fspath__(self) -> str:
        return str(self.store.folder)

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r})"

    def __len__(self) -> int:
        with self.store.reading() as db:
            return count_items(db)

    @property
    def modality(self) -> ModalityName:
        return self.store.states()[0].state.modality

    @property
    def encoder(self) -> Encoder:
        return self._encoder_of(self.store.states()[0])

    def add(
        self,
        data: Data,
        *,
        replace: bool = False,
        text_column: str | None = None,
        label_column: str | None = None,
        id_column: str | None = None,
    ) -> AddResult:
        """Store what is new, and note what has moved or changed."""
        from everlearn.data.columns import Columns
        from everlearn.indexing.filling import add_data

        columns = Columns(text_column, label_column, id_column)
        with self.store.writing():
            return add_data(self.store, self.path, self.encoder, data, columns, replace)

    def search(
        self,
        query: Data | None = None,
        k: int = 10,
        *,
        like: str | None = None,
        where: str | None = None,
        exact: bool = False,
    ) -> SearchResult:
        """Find the items most like a file, a text or each of several, or like one of its own."""
        if (query is None) == (like is None):
            raise EverlearnError("Give either a query, or --like with an item's id.")
        searcher = self.searcher()
        with self.store.reading() as db:
            among = None if where is None else items_where(db, where)
        if query is None:
            return SearchResult(searcher.like(str(like), k, exact, among), [])
        from everlearn.indexing.querying import search

        return search(searcher, self._encoder_of(searcher.vectors), query, k, exact, among)

    def classify(
        self,
        data: Data,
        *,
        false_alarms: float = FALSE_ALARMS,
        exact: bool = False,
        text_column: str | None = None,
        label_column: str | None = None,
        id_column: str | None = None,
    ) -> ClassifyResult:
        """Predict the label of each item of `data`, or of one text."""
        from everlearn.data.columns import Columns
        from everlearn.indexing.querying import classify

        check_false_alarms(false_alarms)
        searcher, columns = self.searcher(), Columns(text_column, label_column, id_column)
        _ = searcher.recogniser  # without labels, it refuses before the slow part
        encoder = self._encoder_of(searcher.vectors)
        return classify(searcher, encoder, data, columns, exact, false_alarms)

    def items(
        self, ids: Names | None = None, *, where: str | None = None, cluster: int | None = None
    ) -> ItemsResult:
        """List the items in the order of their adding: all, or those that meet each condition."""
        with self.store.reading() as db:
            chosen = [items_named(db, _names(ids))] if ids else []
            chosen += [] if cluster is None else [clusters.members(db, cluster)]
            chosen += [] if where is None else [items_where(db, where)]
            numbers = sorted(set.intersection(*map(set, chosen))) if chosen else None
            return ItemsResult(list_items(db, numbers))

    def suggest(self, n: int = 10) -> ItemsResult:
        """Name the unlabelled items that are most worth labelling next, best first."""
        return ItemsResult(suggest(self.searcher(), n))

    def audit(self) -> AuditResult:
        """Find near-duplicates, outliers and labels that are probably wrong."""
        return audit(self.searcher())

    def original(self, id: str) -> Any:
        """An item's text, path or bytes. None if it is gone or has changed, or there is none."""
        from everlearn.indexing.originals import LOST, Originals

        if self._originals is None or self._originals.modality != self.modality:
            self._originals = Originals(self.modality)
        with self.store.reading() as db:
            held = db.execute("SELECT * FROM whole_items WHERE id = ?", [storable(id)]).fetchall()
        return next((found for found in self._originals.of(held) if found is not LOST), None)

    def cluster(self, *, count: int | None = None) -> ClusterResult:
        """Group the items anew. No label changes."""
        with self.store.writing():
            suggested, found = clusters.fit_clusters(self.store, count), self.clusters()
        return ClusterResult(len(found), suggested, found)

    def clusters(self) -> list[Cluster]:
        """The groups that `cluster` made last."""
        with self.store.reading() as db:
            return clusters.describe_clusters(db)

    def relabel(
        self,
        label: str | None,
        ids: Names | None = None,
        *,
        cluster: int | None = None,
        replace: bool = False,
        grouping: int | None = None,
    ) -> EditResult:
        """Label some items, or name a cluster: only if it is still of `grouping`, where given."""
        names, name = _names(ids or []), _as_label(label)
        if bool(names) == (cluster is not None):
            raise EverlearnError("Name either some items or one --cluster.")
        with self.store.writing(), self.store.transaction() as db:
            if cluster is not None:
                count = clusters.name_cluster(db, cluster, name, grouping, replace)
            else:
                count = labels.set_labels(db, dict.fromkeys(items_named(db, names), name), "user")
            return EditResult(self.path, count, count_items(db))

    def history(self) -> list[Labelling]:
        """The labellings that `undo` can take back, newest first."""
        with self.store.reading() as db:
            return labels.history(db)

    def undo(self) -> EditResult:
        """Take the last labelling back."""
        with self.store.writing(), self.store.transaction() as db:
            return EditResult(self.path, labels.undo_last(db), count_items(db))

    def remove(self, ids: Names) -> EditResult:
        """Take items out, and erase all that the index's files held of them."""
        with self.store.writing():
            with self.store.transaction() as db:
                delete_items(db, numbers := items_named(db, _names(ids)))
            self.store.tidy()
            self.store.vacuum()
            return EditResult(self.path, len(numbers), len(self))

    def upgrade(
        self,
        model: Model,
        data: Data | None = None,
        *,
        force: bool = False,
        text_column: str | None = None,
    ) -> MoveResult:
        """Move to another encoder, even if originals are gone."""
        from everlearn.data.columns import Columns
        from everlearn.indexing.upgrading import upgrade

        with self.store.writing():
            move = upgrade(self.store, model, data, Columns(text_column), self._model, force)
            self._model, self._encoders = None, {move.target.state.name: move.encoder}
        return move.result(self.path)

    def rollback(self, *, model: Model | None = None) -> MoveResult:
        """Go back to the encoder before the last upgrade. Changes made since are kept."""
        from everlearn.indexing.upgrading import rollback

        with self.store.writing():
            move = rollback(self.store, model)
            self._model, self._encoders = None, {move.target.state.name: move.encoder}
        return move.result(self.path)

    def searcher(self) -> Searcher:
        """Search and classify by vector. It is kept for as long as nothing is written."""
        with self.store.reading() as db:
            key = db.execute("SELECT revision FROM header").fetchone()[0], self.store.states(db)[0]
            searcher = self._searchers.get(key) or Searcher(self.store, db, self._graphs)
        self._searchers = {key: searcher}
        return searcher

    def _encoder_of(self, vectors: Vectors) -> Encoder:
        from everlearn.indexing.embedding import encoder_of

        encoder = self._encoders.get(vectors.state.name) or encoder_of(vectors, self._model)
        self._encoders = {vectors.state.name: encoder}
        return encoder


def _names(ids: Names) -> list[str]:
    names = [ids] if isinstance(ids, str | os.PathLike) else ids
    return [os.fspath(name) if isinstance(name, os.PathLike) else str(name) for name in names]


def _as_label(label: str | None) -> str | None:
    from everlearn.data.columns import as_label

    if isinstance(label, str) and label.isspace():
        raise EverlearnError("A label cannot be only spaces. To clear labels, give an empty one.")
    name = as_label(label)
    return name and storable(name)
