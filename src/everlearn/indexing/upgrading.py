"""upgrade and rollback: move an index to another encoder, and back."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError
from everlearn.indexing.folder import Index, State
from everlearn.indexing.mapping import Map, Quality, fit_map
from everlearn.indexing.moving import move_items, shared_with
from everlearn.indexing.snapshot import encoder_of, new_state
from everlearn.indexing.store import VECTOR, vectors_of
from everlearn.indexing.verbs import IndexResult
from everlearn.progress import log
from everlearn.storage import PathLike

MOST_PAIRS = 20_000
LEAST_EXPLAINED = 0.5


@dataclass(frozen=True)
class MoveResult(IndexResult):
    model: str
    restored: int
    """Items that got their earlier vector back."""
    embedded: int
    mapped: int
    quality: Quality | None
    skipped: list[Skipped]


def upgrade(
    index: PathLike,
    model: Model,
    data: Data,
    *,
    old_model: Model | None = None,
    text_column: str | None = None,
) -> MoveResult:
    """Embed again what still exists, and carry the rest over by a map that is fitted on `data`."""
    opened = Index.open(index)
    with opened.writing() as old:
        encoder = load(model)
        if encoder.modality != old.space.modality:
            raise EverlearnError(
                f"The index holds {old.space.modality} items, and that model takes "
                f"{encoder.modality}. Choose another."
            )
        if encoder.identity == old.space.identity:
            raise EverlearnError("The index already has that encoder. Give a newer one.")
        sample = open_data(data, encoder.modality, Columns(text_column)).sample(MOST_PAIRS)
        before, after = encoder_of(old, old_model).embed_all(sample), encoder.embed_all(sample)
        warn_of_skipped(after.skipped)
        new = new_state(opened.folder, encoder)
        mapping, quality = fit_map(
            old.store.as_stored(before.vectors)[np.isin(before.rows, after.rows).tolist()],
            new.store.as_stored(after.vectors)[np.isin(after.rows, before.rows).tolist()],
            new.store.metric,
        )
        moved = move_items(old.store, new.store, encoder, mapping)
        opened.switch(new.space, old.space)
    if moved.mapped and quality.explained_variance < LEAST_EXPLAINED:
        log.warning(
            f"The map explains only {max(quality.explained_variance, 0):.0%} of the new vectors, "
            "so mapped items will be found less well. 'everlearn rollback' undoes this; more DATA "
            "helps."
        )
    return MoveResult(
        Path(index), new.space.model, quality=quality, skipped=after.skipped, **vars(moved)
    )


def rollback(index: PathLike, *, model: Model | None = None) -> MoveResult:
    """Go back to the encoder before the last upgrade. Changes made since are kept."""
    opened = Index.open(index)
    with opened.writing() as now:
        if len(opened.states) < 2:
            raise EverlearnError(f"{index} has never been upgraded, so there is nothing to undo.")
        earlier = opened.states[1]
        encoder, fitted = encoder_of(earlier, model), cache(lambda: _map_between(now, earlier))
        new = new_state(opened.folder, encoder, name=earlier.space.model)
        moved = move_items(now.store, new.store, encoder, lambda v: fitted()[0](v), earlier.store)
        quality = fitted()[1] if moved.mapped else None
        opened.switch(new.space, now.space)
    return MoveResult(Path(index), new.space.model, quality=quality, skipped=[], **vars(moved))


def _map_between(source: State, target: State) -> tuple[Map, Quality]:
    """Fitted on the items that both hold."""
    items = source.store.sample(["id", "stamp", VECTOR], MOST_PAIRS)
    rows, held = shared_with(items, target.store)
    return fit_map(vectors_of(items)[rows], vectors_of(held), target.store.metric)
