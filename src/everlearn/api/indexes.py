"""Verbs that make and use an index."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from everlearn.data.opening import Data
    from everlearn.encoders.loading import Model
    from everlearn.indexing.index import Index
    from everlearn.indexing.results import (
        AddResult,
        ClassifyResult,
        ClusterResult,
        EditResult,
        ItemsResult,
        MoveResult,
        SearchResult,
    )
    from everlearn.storage import PathLike


def index(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    overwrite: bool = False,
) -> AddResult:
    """Make images, texts or clips searchable.

    Args:
        model: A run, RUN@VERSION, a boosted encoder or a Hugging Face name. The index keeps a copy.
        data: A folder, Parquet files or a quoted glob, a table, or 'cifar100'.
        out: The folder to create.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        id_column: A table's column that names each row. Default: one called id.
        overwrite: Replace an existing index.
    """
    from everlearn.data.columns import Columns
    from everlearn.indexing.filling import create_index

    return create_index(model, data, out, Columns(text_column, label_column, id_column), overwrite)


def add(
    index: PathLike,
    data: Data,
    *,
    model: Model | None = None,
    replace: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> AddResult:
    """Add what is new or has changed to an index.

    Args:
        index: A folder made by index.
        data: A folder, Parquet files or a quoted glob, a table, or Parquet written by embed.
        model: Python only: the index's encoder, if that is a module, which is not stored.
        replace: Let the data win: its labels replace yours, and its items those with their ids.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        id_column: A table's column that names each row. Default: one called id.
    """
    return _open(index, model).add(
        data,
        replace=replace,
        text_column=text_column,
        label_column=label_column,
        id_column=id_column,
    )


def search(
    index: PathLike, query: Data, k: int = 10, *, exact: bool = False, model: Model | None = None
) -> SearchResult:
    """Find the items most like a query.

    Args:
        index: A folder made by index.
        query: A file or folder; or a text.
        k: How many to find for each query.
        exact: Scan every item, however large the index.
        model: Python only: the index's encoder, if that is a module, which is not stored.
    """
    return _open(index, model).search(query, k, exact=exact)


def classify(
    index: PathLike,
    data: Data,
    *,
    exact: bool = False,
    model: Model | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> ClassifyResult:
    """Predict labels from the labelled items of an index.

    Args:
        index: A folder made by index.
        data: The items to label, or one text. If they have labels, the accuracy is measured.
        exact: Scan every item, however large the index.
        model: Python only: the index's encoder, if that is a module, which is not stored.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        id_column: A table's column that names each row. Default: one called id.
    """
    return _open(index, model).classify(
        data, exact=exact, text_column=text_column, label_column=label_column, id_column=id_column
    )


def cluster(index: PathLike, *, count: int | None = None) -> ClusterResult:
    """Group an index's items, and show typical members.

    Args:
        index: A folder made by index.
        count: How many groups. Default: suggested.
    """
    return _open(index).cluster(count=count)


def items(
    index: PathLike, ids: PathLike | Sequence[PathLike] | None = None, *, cluster: int | None = None
) -> ItemsResult:
    """List an index's items with their labels.

    Args:
        index: A folder made by index.
        ids: Only these: ids, or paths of files, tables or folders.
        cluster: Only this cluster's.
    """
    return _open(index).items(ids, cluster=cluster)


def relabel(
    index: PathLike,
    label: str | None,
    ids: PathLike | Sequence[PathLike] | None = None,
    *,
    cluster: int | None = None,
    replace: bool = False,
) -> EditResult:
    """Label items, or name a cluster.

    Args:
        index: A folder made by index.
        label: The new label. '' clears it.
        ids: Ids, or paths of files or folders.
        cluster: Label this cluster's unlabelled items.
        replace: With --cluster: also replace labels that came from data or earlier clusters.
    """
    return _open(index).relabel(label, ids, cluster=cluster, replace=replace)


def undo(index: PathLike) -> EditResult:
    """Take the last change of labels back. Run again, it takes back the one before.

    Args:
        index: A folder made by index.
    """
    return _open(index).undo()


def remove(index: PathLike, ids: PathLike | Sequence[PathLike]) -> EditResult:
    """Erase items from an index. Their own files are not touched.

    Args:
        index: A folder made by index.
        ids: Ids, or paths of files or folders.
    """
    return _open(index).remove(ids)


def upgrade(
    index: PathLike,
    model: Model,
    data: Data | None = None,
    *,
    force: bool = False,
    old_model: Model | None = None,
    text_column: str | None = None,
) -> MoveResult:
    """Move an index to a newer encoder, even if its files are gone.

    Args:
        index: A folder made by index.
        model: The newer encoder: a run, RUN@VERSION, a boosted encoder or a Hugging Face name.
        data: Only if originals are gone: items like them, to fit a map to the new vectors on.
        force: Use a map even if it was fitted on items unlike those that it carries.
        old_model: Python only: the index's encoder, if that is a module, which is not stored.
        text_column: A table's column of texts.
    """
    return _open(index, old_model).upgrade(model, data, force=force, text_column=text_column)


def rollback(index: PathLike, *, model: Model | None = None) -> MoveResult:
    """Undo the last upgrade. Run again, it undoes the rollback.

    Args:
        index: A folder made by index.
        model: Python only: the earlier encoder, if that is a module, which is not stored.
    """
    return _open(index).rollback(model=model)


def serve(
    index: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    model: Model | None = None,
) -> None:
    """Search and label an index from a browser, or over HTTP, until interrupted.

    Args:
        index: A folder made by index.
        host: The address to listen on. Any but a loopback address needs a token.
        port: 0 takes any free one.
        token: What clients must send. Default: EVERLEARN_TOKEN, which is safer.
        model: Python only: the index's encoder, if that is a module, which is not stored.
    """
    from everlearn.web.server import serve

    serve(index, host=host, port=port, token=token, model=model)


def _open(index: PathLike, model: Model | None = None) -> Index:
    from everlearn.indexing.index import Index

    return Index(index, model)
