"""index, add, remove and relabel."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from everlearn import storage
from everlearn.data.dataset import Skipped, warn_of_skipped
from everlearn.data.opening import Data
from everlearn.data.vectors import maker_of
from everlearn.encoders.loading import Model, load
from everlearn.indexing.adding import add_items
from everlearn.indexing.editing import relabel_items, remove_items
from everlearn.indexing.folder import INDEX_FORMAT, Index, State
from everlearn.indexing.importing import add_vectors
from everlearn.indexing.items import Items
from everlearn.indexing.snapshot import check_identity, encoder_of, new_state
from everlearn.progress import log
from everlearn.storage import PathLike, as_path, is_path


@dataclass(frozen=True)
class IndexResult:
    index: Path

    def __fspath__(self) -> str:
        """A result can be passed wherever its index can."""
        return str(self.index)


@dataclass(frozen=True)
class AddResult(IndexResult):
    count: int
    """The items that were added or updated."""
    added: int
    updated: int
    unchanged: int
    total: int
    skipped: list[Skipped]
    items_per_second: float


@dataclass(frozen=True)
class EditResult(IndexResult):
    count: int
    total: int


def index(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> AddResult:
    """Make a searchable index of `data`, with a copy of the encoder inside it."""
    folder = as_path(out)
    storage.check_output(folder, overwrite, INDEX_FORMAT)
    encoder, is_replacing = load(model), INDEX_FORMAT.holds(folder)
    columns = (text_column, label_column)
    with storage.replacing(folder, overwrite, INDEX_FORMAT) as draft:
        state = new_state(draft, encoder)
        Index(draft).switch(state.space, None)
        if is_replacing:  # the old index stays until the new one is whole
            return _add(folder, state, data, encoder, *columns, replace=False)
    try:
        with Index.open(folder).writing() as state:
            return _add(folder, state, data, encoder, *columns, replace=False)
    except BaseException:
        if len(Index.open(folder).current.store):
            log.warning(f"{folder} holds what was done so far. 'everlearn add' does the rest.")
        else:
            storage.remove(folder)
        raise


def add(
    index: PathLike,
    data: Data,
    *,
    model: Model | None = None,
    replace: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
) -> AddResult:
    """Embed and store what is new or has changed. `data` may also be Parquet from `embed`."""
    with Index.open(index).writing() as state:
        return _add(Path(index), state, data, model, text_column, label_column, replace)


def _add(
    shown: Path,
    state: State,
    data: Data,
    model: Model | None,
    text_column: str | None,
    label_column: str | None,
    replace: bool,
) -> AddResult:
    store = state.store
    if is_path(data) and (maker := maker_of(path := as_path(data))):
        check_identity(state, maker, f"The encoder that made {data}")
        started = time.monotonic()
        tally = add_vectors(store, path, replace)
    else:
        items = Items.open(data, state.space.modality, text_column, label_column).distinct()
        encoder, started = encoder_of(state, model), time.monotonic()
        tally = add_items(store, encoder, items, replace)
    store.tidy()
    warn_of_skipped(tally.skipped)
    count = tally.added + tally.updated
    rate = count / (time.monotonic() - started)
    return AddResult(shown, count, total=len(store), items_per_second=rate, **vars(tally))


def remove(index: PathLike, ids: PathLike | Sequence[PathLike]) -> EditResult:
    """Remove items by id, or all of a file or folder by its path."""
    opened = Index.open(index)
    return EditResult(Path(index), remove_items(opened, _names(ids)), len(opened.current.store))


def relabel(
    index: PathLike,
    label: str | None,
    ids: PathLike | Sequence[PathLike] | None = None,
    *,
    cluster: int | None = None,
) -> EditResult:
    """Label some items, or those of a cluster that have no label. An empty label clears theirs."""
    opened = Index.open(index)
    count = relabel_items(opened, label, _names(ids or []), cluster)
    return EditResult(Path(index), count, len(opened.current.store))


def _names(ids: PathLike | Sequence[PathLike]) -> list[str]:
    return list(map(str, [ids] if isinstance(ids, str | os.PathLike) else ids))
