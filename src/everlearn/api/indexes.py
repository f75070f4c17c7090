"""Verbs that make and use an index."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from everlearn.data.opening import Data
    from everlearn.encoders.loading import Model
    from everlearn.indexing.index import Index
    from everlearn.indexing.results import (
        AddResult,
        AuditResult,
        ClassifyResult,
        ClusterResult,
        EditResult,
        ItemsResult,
        MoveResult,
        SearchResult,
    )
    from everlearn.indexing.tables import Result
    from everlearn.storage import PathLike


def index(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    truncate: bool = False,
    value_range: str | None = None,
    fast: bool = False,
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
        truncate: Read only the start of a long text or clip, and the centre of a long image.
        value_range: LOW,HIGH: the values of deep or float pixels that become black and white.
        fast: On a CPU, use 8-bit arithmetic if it keeps the neighbours in a sample of the data.
        overwrite: Replace an existing index.
    """
    from everlearn.data.columns import Columns
    from everlearn.encoders.loading import load
    from everlearn.indexing.filling import create_index

    columns = Columns(text_column, label_column, id_column)
    opener = partial(load, model, truncate=truncate, value_range=value_range)
    return create_index(opener, data, out, columns, overwrite, fast)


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
    index: PathLike,
    query: Data | None = None,
    k: int = 10,
    *,
    like: str | None = None,
    where: str | None = None,
    exact: bool = False,
    model: Model | None = None,
) -> SearchResult:
    """Find the items most like a query.

    Args:
        index: A folder made by index.
        query: A file or folder; or a text.
        k: How many to find for each query.
        like: The id of one of the index's items, in place of a query.
        where: An SQL condition on the items' columns, such as "product = 'card'".
        exact: Scan every item, however large the index.
        model: Python only: the index's encoder, if that is a module, which is not stored.
    """
    return _open(index, model).search(query, k, like=like, where=where, exact=exact)


def classify(
    index: PathLike,
    data: Data,
    *,
    false_alarms: float = 0.05,
    out: PathLike | None = None,
    overwrite: bool = False,
    exact: bool = False,
    model: Model | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> ClassifyResult:
    """Predict labels from the labelled items of an index, and tell which items are unknown.

    Args:
        index: A folder made by index.
        data: The items to label, or one text. If they have labels, the accuracy is measured.
        false_alarms: The share of items of known kinds that may be called unknown.
        out: A .csv or .parquet file to write them to.
        overwrite: Replace that file.
        exact: Scan every item, however large the index.
        model: Python only: the index's encoder, if that is a module, which is not stored.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        id_column: A table's column that names each row. Default: one called id.
    """
    write = _writer(out, overwrite)
    return write(
        _open(index, model).classify(
            data,
            false_alarms=false_alarms,
            exact=exact,
            text_column=text_column,
            label_column=label_column,
            id_column=id_column,
        )
    )


def suggest(index: PathLike, n: int = 10) -> ItemsResult:
    """Name the unlabelled items that are most worth labelling next.

    Args:
        index: A folder made by index.
        n: How many.
    """
    return _open(index).suggest(n)


def audit(index: PathLike, *, out: PathLike | None = None, overwrite: bool = False) -> AuditResult:
    """Find near-duplicates, outliers and labels that are probably wrong.

    Args:
        index: A folder made by index.
        out: A .csv or .parquet file to write them to.
        overwrite: Replace that file.
    """
    write = _writer(out, overwrite)
    return write(_open(index).audit())


def cluster(index: PathLike, *, count: int | None = None) -> ClusterResult:
    """Group an index's items, and show typical members.

    Args:
        index: A folder made by index.
        count: How many groups. Default: enough for each to hold mostly one kind.
    """
    return _open(index).cluster(count=count)


def items(
    index: PathLike,
    ids: PathLike | Sequence[PathLike] | None = None,
    *,
    where: str | None = None,
    cluster: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> ItemsResult:
    """List an index's items with their labels.

    Args:
        index: A folder made by index.
        ids: Only these: ids, or paths of files, tables or folders.
        where: An SQL condition on the items' columns, such as "product = 'card'".
        cluster: Only this cluster's.
        out: A .csv or .parquet file to write them to.
        overwrite: Replace that file.
    """
    write = _writer(out, overwrite)
    return write(_open(index).items(ids, where=where, cluster=cluster))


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
        force: Use a map even if it was fitted on too few items, or on unlike ones.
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

    serve(index, host, port, token, model)


def _open(index: PathLike, model: Model | None = None) -> Index:
    from everlearn.indexing.index import Index

    return Index(index, model)


def _writer(out: PathLike | None, overwrite: bool) -> Callable[[Result], Result]:
    from everlearn.indexing.tables import table_writer

    return table_writer(out, overwrite)
