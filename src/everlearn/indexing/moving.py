"""Give every item a vector of another encoder. The new vectors count only once all are good.

Each is, by preference: one that this encoder gave before, the projection of kept features, made
from the original, or mapped in one step from the item's last true vector.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.data.dataset import Dataset, Reader, Skipped
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.loading import Model
from everlearn.errors import EverlearnError
from everlearn.indexing.embedding import EmbeddedRows, embed_in_parts, embed_whole, encoder_of
from everlearn.indexing.mapping import FEWEST_PAIRS, Quality, check_alike, check_enough, fit_map
from everlearn.indexing.originals import originals_of, surviving
from everlearn.indexing.results import MoveResult
from everlearn.indexing.states import GONE, MAPPED, TRUE, Vectors, in_parts, sample
from everlearn.indexing.store import Store, keeping

MOST_PAIRS = 20_000

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Some items' old vectors, new vectors and new features."""


@dataclass
class Move:
    store: Store
    encoder: Encoder
    target: Vectors
    """Empty files, for `encoder`."""
    data: Dataset | None = None
    old_model: "Model | None" = None
    is_forced: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    quality: Quality | None = None
    skipped: list[Skipped] = field(default_factory=list)

    def run(self) -> None:
        self.states, self.contents = self.store.states(), self.store.contents()
        self.kinds = np.full(len(self.contents), GONE)
        query = "SELECT count(*) FROM items GROUP BY content ORDER BY content"
        with self.store.reading() as db:
            self.copies = np.array([row[0] for row in db.execute(query)], int)
        self._reuse(TRUE)
        self._embed()
        if self.data is None:
            self._reuse(MAPPED)
        self._map_the_rest()
        new = self.target.changed(count=len(self.contents))
        states = [new, *(old for old in self.states if old.state.name != new.state.name)]
        states = _pruned(states, self.contents)
        with self.store.transaction() as db:
            self.store.set_states(db, states)

    def result(self, index: Path) -> MoveResult:
        counts = {how: self.counts[how] for how in ("restored", "projected", "embedded", "mapped")}
        model = self.target.state.model
        return MoveResult(index, model, quality=self.quality, skipped=self.skipped, **counts)

    def _put(self, how: str, kind: int, places: np.ndarray, values: Any, features: Any) -> None:
        if len(places):
            columns = {"values": self.target.as_stored(values), "features": features}
            self.target.write(places, contents=self.contents[places], kinds=kind, **columns)
            self.kinds[places] = kind
            self.counts[how] += int(self.copies[places].sum())

    def _reuse(self, kind: int) -> None:
        """Take what earlier states hold for this encoder, or for one with the same features."""
        wanted = self.target.state
        for old in sorted(self.states, key=lambda old: old.state.identity != wanted.identity):
            rows, kinds = old.find(self.contents)
            shares_features = old.state.features_identity == (wanted.features_identity or "")
            for places in in_parts(np.flatnonzero((kinds == kind) & (self.kinds == GONE))):
                features = old.features[rows[places]]
                if old.state.identity == wanted.identity:
                    kept = features if shares_features else np.nan
                    self._put("restored", kind, places, old.values[rows[places]], kept)
                elif shares_features and (is_whole := np.isfinite(features).all(1)).any():
                    how, features = "projected" if kind == TRUE else "mapped", features[is_whole]
                    self._put(how, kind, places[is_whole], self.encoder.project(features), features)

    def _embed(self) -> None:
        left = np.flatnonzero(self.kinds == GONE)
        reader = Reader(originals_of(self.store, self.contents[left]), self.encoder.prepare, True)
        for part in embed_in_parts(self.encoder, reader):
            self._put("embedded", TRUE, left[part.rows], part.values, part.features)

    def _map_the_rest(self) -> None:
        sources, most = _sources(self.states, self.contents), 0
        for number, old in reversed(list(enumerate(self.states))):
            places = np.flatnonzero((sources == number) & (self.kinds == GONE))
            if not len(places):
                continue
            pairs = [self._own_pairs(old)]
            if extra := self.data or self._later_originals(old, len(pairs[0][0])):
                try:
                    old_encoder = self._encoder_of(old)
                except EverlearnError:
                    if not number:
                        raise
                    sources[places] = 0  # its encoder was a module, which is no longer at hand
                    continue
                pairs.append(self._embedded_pairs(old, old_encoder, extra))
            quality = self._map(old, places, *map(np.concatenate, zip(*pairs, strict=True)))
            if len(places) > most:
                self.quality, most = quality, len(places)

    @cached_property
    def _embedded_data(self) -> EmbeddedRows:
        assert self.data is not None
        reader = Reader(self.data, self.encoder.prepare)
        self.skipped = reader.skipped
        return embed_whole(self.encoder, reader)

    def _embedded_pairs(self, old: Vectors, old_encoder: Encoder, items: Dataset) -> Pairs:
        before = embed_whole(old_encoder, Reader(items, old_encoder.prepare))
        if items is self.data:
            after = self._embedded_data
        else:
            after = embed_whole(self.encoder, Reader(items, self.encoder.prepare))
        _, ours, theirs = np.intersect1d(before.rows, after.rows, return_indices=True)
        new = self.target.as_stored(after.values[theirs])
        return old.as_stored(before.values[ours]), new, after.features[theirs]

    def _encoder_of(self, old: Vectors) -> Encoder:
        try:
            return encoder_of(old, self.old_model)
        except EverlearnError:
            if self.old_model is None or old is self.states[0]:
                raise
            return encoder_of(old)

    def _own_pairs(self, old: Vectors) -> Pairs:
        """From the items that have a vector on both sides."""
        rows, kinds = old.find(self.contents)
        is_pair = (kinds == TRUE) & (self.kinds == TRUE)
        if self.is_forced and self.data is None and is_pair.sum() < FEWEST_PAIRS:
            is_pair = (kinds != GONE) & (self.kinds != GONE)
        places = sample(np.flatnonzero(is_pair), MOST_PAIRS)
        new = self.target.changed(count=int(places.max(initial=-1)) + 1)
        return old.values[rows[places]], new.values[places], new.features[places].astype(np.float32)

    def _later_originals(self, old: Vectors, pairs: int) -> Dataset:
        """Surviving items that an old encoder never saw, which serve as well as DATA does."""
        is_later = (old.find(self.contents)[1] == GONE) & (self.kinds == TRUE)
        return surviving(self.store, sample(self.contents[is_later], MOST_PAIRS - pairs))

    def _map(
        self, old: Vectors, places: np.ndarray, before: Any, after: Any, features: Any
    ) -> Quality:
        lost, rows = int(self.copies[places].sum()), old.find(self.contents)[0]
        if len(before) < FEWEST_PAIRS:
            raise EverlearnError(
                f"The originals of {lost:,} items are gone, and a map between encoders needs at "
                f"least {FEWEST_PAIRS} items to be fitted on, not {len(before)}. Upgrade with DATA "
                "that is like them; thousands of items are best. Nothing was changed."
            )
        if not self.is_forced:
            carried = old.values[rows[sample(places, MOST_PAIRS)]]
            check_alike(before, carried, lost)
            check_enough(before, after, carried, lost)
        mapping, quality = fit_map(before, after, self.target.state.metric)
        # Mapped features spare a later change of the projection from needing DATA again.
        is_whole = np.isfinite(features).all(1) & bool(features.shape[1])
        has_features = is_whole.sum() >= FEWEST_PAIRS
        to_features = has_features and fit_map(before[is_whole], features[is_whole], "euclidean")[0]
        for part in in_parts(places):
            values = old.values[rows[part]]
            mapped_features = to_features(values) if to_features else np.nan
            self._put("mapped", MAPPED, part, mapping(values), mapped_features)
        return quality


def _sources(states: list[Vectors], contents: np.ndarray) -> np.ndarray:
    """For each content, the state with its last true vector, or else its first mapped one."""
    kinds = np.stack([state.find(contents)[1] for state in states])
    oldest = len(states) - 1 - (kinds[::-1] != GONE).argmax(0)
    return np.where((kinds == TRUE).any(0), (kinds == TRUE).argmax(0), oldest)


def _pruned(states: list[Vectors], contents: np.ndarray) -> list[Vectors]:
    """Two whole states, and of older ones only what a later map may need."""
    sources, kept = _sources(states, contents), states[:2]
    for number, old in list(enumerate(states))[2:]:
        if (is_kept := np.isin(old.contents, contents[sources == number])).any():
            is_kept[sample(np.flatnonzero(old.kinds == TRUE), MOST_PAIRS)] = True
            kept.append(keeping(old, is_kept))
    return kept
