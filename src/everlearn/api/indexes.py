"""Verbs that make and use an index."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from everlearn.data.opening import Data
    from everlearn.encoders.loading import Model
    from everlearn.indexing.querying import ClassifyResult, ClusterResult, SearchResult
    from everlearn.indexing.upgrading import MoveResult
    from everlearn.indexing.verbs import AddResult, EditResult
    from everlearn.storage import PathLike


def index(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> AddResult:
    """Make images, texts or clips searchable.

    Args:
        model: A run, RUN@VERSION, a boosted encoder or a Hugging Face name. The index keeps a copy.
        data: A folder, Parquet files or a quoted glob, a table, or 'cifar100'.
        out: The folder to create.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        overwrite: Replace an existing index.
    """
    from everlearn.indexing.verbs import index

    return index(
        model, data, out, text_column=text_column, label_column=label_column, overwrite=overwrite
    )


def add(
    index: PathLike,
    data: Data,
    *,
    model: Model | None = None,
    replace: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
) -> AddResult:
    """Add what is new or has changed to an index.

    Args:
        index: A folder made by index.
        data: A folder, Parquet files or a quoted glob, a table, or Parquet written by embed.
        model: Python only: the index's encoder, if that is a module, which is not stored.
        replace: Let new items take the ids of different ones.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
    """
    arguments = dict(locals())
    from everlearn.indexing.verbs import add

    return add(**arguments)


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
    from everlearn.indexing.querying import search

    return search(index, query, k, exact=exact, model=model)


def classify(
    index: PathLike,
    data: Data,
    *,
    exact: bool = False,
    model: Model | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
) -> ClassifyResult:
    """Label items by their nearest labelled ones in an index.

    Args:
        index: A folder made by index.
        data: The items to label. If they have labels already, the accuracy is measured.
        exact: Scan every item, however large the index.
        model: Python only: the index's encoder, if that is a module, which is not stored.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
    """
    arguments = dict(locals())
    from everlearn.indexing.querying import classify

    return classify(**arguments)


def cluster(index: PathLike, *, count: int | None = None) -> ClusterResult:
    """Group an index's items, and show typical members.

    Args:
        index: A folder made by index.
        count: How many groups. Default: suggested.
    """
    from everlearn.indexing.querying import cluster

    return cluster(index, count=count)


def relabel(
    index: PathLike,
    label: str | None,
    ids: PathLike | Sequence[PathLike] | None = None,
    *,
    cluster: int | None = None,
) -> EditResult:
    """Label items, or name a cluster.

    Args:
        index: A folder made by index.
        label: The new label. '' clears it.
        ids: Ids, or paths of files or folders.
        cluster: Label this cluster's unlabelled items.
    """
    from everlearn.indexing.verbs import relabel

    return relabel(index, label, ids, cluster=cluster)


def remove(index: PathLike, ids: PathLike | Sequence[PathLike]) -> EditResult:
    """Take items out of an index. Their files are not touched.

    Args:
        index: A folder made by index.
        ids: Ids, or paths of files or folders.
    """
    from everlearn.indexing.verbs import remove

    return remove(index, ids)


def upgrade(
    index: PathLike,
    model: Model,
    data: Data,
    *,
    old_model: Model | None = None,
    text_column: str | None = None,
) -> MoveResult:
    """Move an index to a newer encoder, even if its files are gone.

    Args:
        index: A folder made by index.
        model: The newer encoder: a run, RUN@VERSION, a boosted encoder or a Hugging Face name.
        data: Any items like the index's own, to fit a map from old vectors to new ones on.
        old_model: Python only: the index's encoder, if that is a module, which is not stored.
        text_column: A table's column of texts.
    """
    from everlearn.indexing.upgrading import upgrade

    return upgrade(index, model, data, old_model=old_model, text_column=text_column)


def rollback(index: PathLike, *, model: Model | None = None) -> MoveResult:
    """Undo the last upgrade. Run again, it undoes the rollback.

    Args:
        index: A folder made by index.
        model: Python only: the earlier encoder, if that is a module, which is not stored.
    """
    from everlearn.indexing.upgrading import rollback

    return rollback(index, model=model)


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
