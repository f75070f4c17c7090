"""Make an index, and fill one from data or from the vectors that `embed` wrote."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import warn_of_skipped
from everlearn.data.opening import Data, locate, open_data
from everlearn.data.vectors import maker_of
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.fast import made_fast
from everlearn.indexing.adding import add_dataset
from everlearn.indexing.database import count_items
from everlearn.indexing.embedding import new_state, other_encoder
from everlearn.indexing.importing import add_vectors
from everlearn.indexing.results import AddResult
from everlearn.indexing.snapshot import is_same_encoder
from everlearn.indexing.store import INDEX_FORMAT, Store
from everlearn.progress import log
from everlearn.storage import PathLike, as_path, is_path

EMBED_AGAIN = (
    "Embed again with the same model, --truncate and --value-range, with --role document and "
    "without --fast; or move the index to that model with 'everlearn upgrade'."
)


def create_index(
    open_encoder: Callable[[], Encoder],
    data: Data,
    out: PathLike,
    columns: Columns,
    overwrite: bool,
    fast: bool,
) -> AddResult:
    folder = as_path(out)
    storage.check_output(folder, overwrite, INDEX_FORMAT)
    encoder, is_replacing = open_encoder().for_documents(), INDEX_FORMAT.holds(folder)
    if not _maker(data):
        data = open_data(_located(data), encoder.modality, columns)
        encoder = encoder.fitted_to(data)
        encoder = made_fast(encoder, data) if fast else encoder
    with storage.replacing(folder, overwrite, INDEX_FORMAT) as draft:
        (store := Store(draft)).create()
        with store.transaction() as db:
            store.set_states(db, [new_state(store.folder, encoder)])
        INDEX_FORMAT.write(draft, {})
        if is_replacing:  # the old index stays until the new one is whole
            result = add_data(store, folder, encoder, data, columns)
            store.tidy()
            store.close()
            return result
    store = Store(folder)
    try:
        with store.writing():
            return add_data(store, folder, encoder, data, columns)
    except BaseException:
        if len(store.contents()):
            log.warning(f"{folder} holds what was done so far. 'everlearn add' does the rest.")
        else:
            storage.remove(folder)
        raise


def add_data(
    store: Store,
    shown: Path,
    encoder: Encoder,
    data: Data,
    columns: Columns,
    may_replace: bool = False,
) -> AddResult:
    if maker := _maker(data):
        if not is_same_encoder(encoder, maker):
            raise other_encoder(
                store.states()[0].state, f"The encoder that made {data}", EMBED_AGAIN
            )
        started = time.monotonic()
        tally = add_vectors(store, as_path(_located(data)), may_replace)
    else:
        dataset, started = open_data(_located(data), encoder.modality, columns), time.monotonic()
        tally = add_dataset(store, encoder, dataset, columns, may_replace)
    warn_of_skipped(tally.skipped)
    with store.reading() as db:
        count, total = tally.added + tally.updated, count_items(db)
    rate = count / (time.monotonic() - started)
    return AddResult(shown, count, total=total, items_per_second=rate, **vars(tally))


def _maker(data: Data) -> str | None:
    return maker_of(as_path(data)) if is_path(data) else None


def _located(data: Any) -> Any:
    """The same data, under ids that hold from any folder."""
    return locate(data) if is_path(data) else data
