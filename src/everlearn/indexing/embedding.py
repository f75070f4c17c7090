"""Store and open an index's encoders, and embed items with them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.data.dataset import Reader
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.loading import Model
from everlearn.encoders.network import ONE_AT_A_TIME
from everlearn.errors import EverlearnError
from everlearn.indexing import snapshot
from everlearn.indexing.states import ROWS_AT_ONCE, State, Vectors
from everlearn.models.architecture import OWN

SECONDS_BETWEEN_WRITES = 30
UPGRADE = "Move the index to it with 'everlearn upgrade'."


@dataclass(frozen=True)
class EmbeddedRows:
    rows: np.ndarray
    values: np.ndarray
    features: np.ndarray
    """Of width 0 for an encoder without a projection."""

    @classmethod
    def joined(cls, parts: Iterable["EmbeddedRows"]) -> "EmbeddedRows":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def new_state(index: Path, encoder: Encoder) -> Vectors:
    """An empty state with a copy of `encoder`. It counts only once the store names it."""
    name = (encoder.source or "a module in Python") + ", boosted" * bool(encoder.blocks)
    features_width = sum(encoder.widths) or encoder.network.profile.poolings[OWN]
    state = State(
        model=name,
        identity=encoder.identity,
        features_identity=encoder.features_identity,
        modality=encoder.modality,
        metric=encoder.vote.metric,
        width=encoder.width,
        features_width=features_width if encoder.features_identity else 0,
    )
    vectors = Vectors(index, state)
    snapshot.write_snapshot(encoder, vectors.encoder_folder)
    if encoder.network.is_storable:
        # A copy that lacked a file would otherwise fail only at a query.
        check_encoder(state, snapshot.open_snapshot(vectors.encoder_folder), "The model's copy")
    return vectors


def encoder_of(vectors: Vectors, given: "Model | None" = None) -> Encoder:
    with ONE_AT_A_TIME:
        folder = vectors.encoder_folder
        encoder = _stored(folder) if given is None else snapshot.open_snapshot(folder, given)
        check_encoder(vectors.state, encoder, "That model")
    return encoder


@lru_cache(1)
def _stored(folder: Path) -> Encoder:
    return snapshot.open_snapshot(folder)


def check_encoder(state: State, encoder: Encoder, what: str) -> None:
    if not snapshot.is_same_encoder(encoder, state.identity):
        raise other_encoder(state, what)


def other_encoder(state: State, what: str, remedy: str = UPGRADE) -> EverlearnError:
    return EverlearnError(
        f"{what} is not the index's encoder ({state.model}, as it was when indexed), so their "
        f"vectors cannot be compared. {remedy}"
    )


def embed_in_parts(encoder: Encoder, reader: Reader[Any]) -> Iterator[EmbeddedRows]:
    """Parts that are worth a write, and that a kill would be no great loss of."""
    waiting: list[EmbeddedRows] = []
    count, written = 0, time.monotonic()
    for rows, samples in encoder.chunks(reader):
        waiting.append(_embed(encoder, rows, samples))
        count += len(rows)
        if count >= ROWS_AT_ONCE or time.monotonic() - written > SECONDS_BETWEEN_WRITES:
            yield EmbeddedRows.joined(waiting)
            waiting, count, written = [], 0, time.monotonic()
    if waiting:
        yield EmbeddedRows.joined(waiting)


def embed_whole(encoder: Encoder, reader: Reader[Any]) -> EmbeddedRows:
    """Embed all of `reader`, which must give at least one item, or refuse."""
    return EmbeddedRows.joined(embed_in_parts(encoder, reader))


def _embed(encoder: Encoder, rows: list[int], samples: Any) -> EmbeddedRows:
    if not np.isfinite(features := encoder.features(samples)).all():
        raise EverlearnError("The model gave a vector that is not a number. Choose another model.")
    kept = features if encoder.features_identity else features[:, :0]
    return EmbeddedRows(np.array(rows), encoder.project(features), kept)
