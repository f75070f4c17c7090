"""Measure a new version beside the one before it, say whether it helped, and store it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, class_numbers
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.run_layout import HELD_BACK, SUMMARY
from everlearn.errors import EverlearnError
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.evaluation.probes import Comparison, compare, left_out_correct
from everlearn.evaluation.shift import DataProfile
from everlearn.ops.graph import cosine_neighbours, percent_shared
from everlearn.progress import log
from everlearn.runs.folder import STATISTICS
from everlearn.runs.plan import Watched
from everlearn.runs.results import Change
from everlearn.runs.staging import for_staged

SAMPLE, WATCHED_SAMPLE = 512, 2000
NEIGHBOURS = 10
NEW_DATA = "the new data"
LEAST_CHANGE, STANDARD_ERRORS = 1.0, 2.0
"""A change in accuracy is clear if it is over so many points, and so many standard errors."""


@dataclass(frozen=True)
class Learnt:
    """A version that is not stored yet, however it was learnt."""

    encoder: Encoder
    previous: Encoder | None
    dataset: Dataset
    """What it learnt from."""
    save: Callable[[Path], None]
    """Writes the version's own files in a folder."""
    seconds: float
    is_staged: bool = False
    """Whether the dataset's pictures have been preprocessed already."""

    def for_task(self, encoder: Encoder) -> Encoder:
        """`encoder`, reading the items of `dataset`."""
        return for_staged(encoder) if self.is_staged else encoder


@dataclass(frozen=True)
class _Vectors:
    """Some items as the new version and the previous one see them."""

    labels: list[str | None]
    after: Tensor
    own: Tensor
    """The new network's own vectors, without any projection."""
    before: Tensor | None


def write_version(folder: Path, learnt: Learnt, watched: list[Watched]) -> None:
    """Store a version with its measures, whole or not at all."""
    seen = _embed(learnt.for_task(learnt.encoder), learnt.previous, learnt.dataset.sample(SAMPLE))
    old = None if seen.before is None else measure_health(seen.before)
    new = measure_health(seen.after)
    if (network := measure_health(seen.own)).collapsed:  # a projection would hide it
        log.warning(collapse_message(new := network))
    changes = [
        Change("Spread", old.spread if old else None, new.spread),
        Change("Effective rank", old.effective_rank if old else None, new.effective_rank),
    ]
    if seen.before is not None:
        was, now = (
            cosine_neighbours(side.numpy(), NEIGHBOURS)[1] for side in (seen.before, seen.after)
        )
        changes.append(Change("Nearest neighbours kept (%)", 100.0, percent_shared(was, now)))
    scores = {entry.name: _score_watched(entry, learnt) for entry in watched}
    if not watched and (own_labels := _score(seen)):
        scores = {NEW_DATA: own_labels}
    for name, score in scores.items():
        before, after = (score.before, score.after) if score else (None, None)
        changes.append(Change(f"Accuracy on {name} (%)", before, after))
    verdict, is_worse = _verdict({name: s for name, s in scores.items() if s}, bool(watched))
    summary = {"train_seconds": learnt.seconds, **asdict(new), "changes": [*map(asdict, changes)]}
    with storage.atomic(folder) as draft:
        learnt.save(draft)
        storage.write_json(draft / SUMMARY, summary | {"verdict": verdict, HELD_BACK: is_worse})
        storage.write_tensors(draft / STATISTICS, vars(DataProfile.of(seen.own)))


def _verdict(scores: dict[str, Comparison], is_watched: bool) -> tuple[str, bool]:
    """A sentence, and whether the version is too much worse to become the default."""
    if not scores:
        return (
            "Whether it helped cannot be told without labels; --watch names a labelled set.",
            False,
        )
    if any(score.before is None for score in scores.values()):
        return "It is the first version, so there is nothing to compare it with.", False
    clear = {
        name: score
        for name, score in scores.items()
        if abs(score.gain) > max(LEAST_CHANGE, STANDARD_ERRORS * score.noise)
    }
    if not clear:
        return f"It made no clear difference to accuracy on {' or '.join(scores)}.", False
    name, score = min(clear.items(), key=lambda entry: entry[1].gain)
    moved = f"from {score.before:.1f}% to {score.after:.1f}%"
    if score.gain > 0:
        return f"It helped: accuracy on {name} rose {moved}.", False
    held = ", so it is not the run's default version" * is_watched
    return f"It did harm: accuracy on {name} fell {moved}{held}.", is_watched


def _score_watched(watched: Watched, learnt: Learnt) -> Comparison | None:
    try:
        columns = Columns(watched.text_column, watched.label_column)
        found = open_data(watched.location, learnt.encoder.modality, columns, "test")
        return _score(
            _embed(learnt.encoder, learnt.previous, found.labelled().sample(WATCHED_SAMPLE))
        )
    except (EverlearnError, OSError) as error:  # deleting old data must not stop an update
        log.warning(f"{watched.name} is not scored: {error}")
        return None


def _score(seen: _Vectors) -> Comparison | None:
    """Classify each labelled item by its neighbours among the rest."""
    labels = class_numbers(seen.labels, names := class_names(seen.labels))
    if len(names) < 2 or len(rows := np.flatnonzero(labels >= 0)) < 2 * len(names):
        return None
    # With few items a class, twenty neighbours would mostly be of other classes.
    k = int(np.clip(len(rows) // len(names) // 2, 1, 20))

    def correct(vectors: Tensor) -> np.ndarray:
        return left_out_correct(vectors.numpy()[rows], labels[rows], k)

    return compare(None if seen.before is None else correct(seen.before), correct(seen.after))


def _embed(new: Encoder, old: Encoder | None, dataset: Dataset) -> _Vectors:
    """Embed items by both versions. If only the projection has changed, the network runs once."""
    is_shared = (
        old is not None
        and old.network.profile.identity == new.network.profile.identity
        and old.blocks in ((), new.blocks)
    )
    rows, after, own, before = [], [], [], []
    for places, items in new.chunks(Reader(dataset, new.prepare)):
        features = new.features(items)
        rows += places
        after.append(new.project(features))
        own.append(features[:, : new.widths[0]] if new.blocks else features)
        if old is not None and is_shared:
            before.append(old.project(features) if old.blocks else own[-1])
        elif old is not None:
            before.append(old.embed(items))
    joined = [torch.from_numpy(np.concatenate(parts)) for parts in (after, own, before) if parts]
    return _Vectors(
        [dataset.labels[row] for row in rows], joined[0], joined[1], joined[2] if before else None
    )
