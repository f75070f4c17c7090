"""What a new version changed: its measures beside those of the version before."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, chunks
from everlearn.data.opening import Data, open_data
from everlearn.data.splits import class_names, class_numbers
from everlearn.errors import EverlearnError
from everlearn.evaluation.health import Health, measure_health
from everlearn.evaluation.probes import percent
from everlearn.models.images import ImageEncoder
from everlearn.ops.vote import count_votes, nearest_others, percent_shared
from everlearn.progress import log, progress
from everlearn.storage import is_path
from everlearn.training.run import Watched

WATCHED_SAMPLE = 2000
NEIGHBOURS = 10


@dataclass(frozen=True)
class Change:
    measure: str
    before: float | None
    after: float | None


def watched_sets(known: Sequence[Watched], added: Data, label_column: str | None) -> list[Watched]:
    sets = {entry.location: entry for entry in known}
    for data in [added] if is_path(added) else added or []:
        if not is_path(data):
            raise EverlearnError("A watched set is read again at each update, so give its path.")
        found = open_data(data, "image", Columns(label=label_column), "test").labelled()
        assert found.location is not None
        if len(found) < 2:
            raise EverlearnError(f"{data} has one labelled image, which cannot be scored.")
        sets[found.location] = Watched(
            name=found.name, location=found.location, label_column=label_column
        )
    return list(sets.values())


def label_free_changes(before: Tensor | None, after: Tensor, new: Health) -> list[Change]:
    """From two versions' vectors of the same images. `new` is the health of `after`."""
    old = None if before is None else measure_health(before)
    changes = [
        Change("Spread", old.spread if old else None, new.spread),
        Change("Effective rank", old.effective_rank if old else None, new.effective_rank),
    ]
    if before is None:
        return changes
    was, now = (nearest_others(vectors, NEIGHBOURS)[1] for vectors in (before, after))
    return [*changes, Change("Nearest neighbours kept (%)", 100.0, percent_shared(was, now))]


def accuracy_change(watched: Watched, before: ImageEncoder | None, after: ImageEncoder) -> Change:
    measure = f"Accuracy on {watched.name} (%)"
    try:
        found = open_data(watched.location, "image", Columns(label=watched.label_column), "test")
        encoders = [before, after] if before else [after]
        scores = _accuracies(found.labelled().sample(WATCHED_SAMPLE), encoders)
    except (EverlearnError, OSError) as error:  # deleting old data must not stop an update
        log.warning(f"{watched.name} is not scored: {error}")
        return Change(measure, None, None)
    return Change(measure, scores[0] if before else None, scores[-1])


def _accuracies(images: Dataset, encoders: list[ImageEncoder]) -> list[float]:
    """Each image is classified by its neighbours among the rest. Versions share preprocessing."""
    rows: list[int] = []
    parts = []
    with progress("Scoring", len(images), "images") as reach:
        for chunk in chunks(Reader(images, encoders[0].prepare), encoders[0].chunk_size):
            places, samples = zip(*chunk, strict=True)
            parts.append(torch.stack([encoder.embed(samples) for encoder in encoders]).cpu())
            rows += places
            reach(rows[-1] + 1)
    names, vote = class_names(images.labels), encoders[0].vote
    labels = torch.from_numpy(class_numbers(images.labels, names)[rows])
    # With few images a class, twenty neighbours would mostly be of other classes.
    k = int(np.clip(len(rows) // len(names) // 2, 1, vote.k))
    accuracies = []
    for vectors in torch.cat(parts, dim=1):
        scores, others = nearest_others(vectors, k)
        predicted = count_votes(scores, labels[others], len(names), vote)
        accuracies.append(percent((predicted == labels).numpy()))
    return accuracies
