"""evaluate: how good an encoder's vectors are."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.layouts import Landmarks, open_landmarks
from everlearn.data.opening import Data, open_split, warn_of_overlap
from everlearn.data.splits import (
    class_names,
    class_numbers,
    few_labels,
    spaced,
)
from everlearn.encoders.encoder import Embedded, Encoder
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.evaluation.probes import Probe, describe, percent, percent_by_group
from everlearn.evaluation.retrieval import (
    REVISITED,
    Scores,
    rankings,
    score_by_label,
    score_revisited,
)
from everlearn.ops import classifier
from everlearn.progress import log
from everlearn.registry import unknown_name
from everlearn.settings import Vote
from everlearn.storage import as_path, is_path

HEALTH_SAMPLE = 4096
PROTOCOLS = (classifier.PROTOCOL, "knn", "linear", "retrieval", "revisited")


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    protocol_description: str
    accuracy: float | None
    mean_class_accuracy: float | None
    retrieval: dict[str, Scores] | None
    """mAP and precision at k: under `labels`, or under `easy`, `medium` and `hard`."""
    train_count: int
    test_count: int
    skipped: list[Skipped]
    spread: float
    effective_rank: float
    collapsed: bool


def evaluate(
    model: Model,
    train: Data,
    test: Data | None,
    columns: Columns,
    protocol: str | None,
    voting: dict[str, Any],
    shots: int | None,
    label_fraction: float,
    crop: bool,
) -> Evaluation:
    """Fit a probe on `train` and score `test`. Without `test`, measure what needs no labels.

    For retrieval, `train` is searched and `test` holds the queries. `voting` changes the
    encoder's own vote.
    """
    if protocol is None:  # the options of the papers' vote ask for it
        protocol = "knn" if voting else classifier.PROTOCOL
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if protocol == "revisited":
        if test is not None or not is_path(train):
            raise EverlearnError("--protocol revisited takes only --train, the data set's folder.")
        return _revisited(open_landmarks(as_path(train), crop), load(model), crop)
    if protocol == "retrieval" and test is None:
        raise EverlearnError("--protocol retrieval needs queries. Give them as --test.")
    encoder = load(model)
    vote = Vote.parse(encoder.vote.model_dump() | voting)
    known = open_split(train, encoder.modality, columns, "train")
    if test is None:
        bank = encoder.embed_all(known.sample(HEALTH_SAMPLE))
        return _evaluation("label-free", "spread and effective rank", bank, [], None)

    known = known.labelled()
    unknown = open_split(test, encoder.modality, columns, "test").labelled()
    warn_of_overlap(known, unknown)
    known, unread = _few_readable(known, encoder, shots, label_fraction)
    names = class_names(known.labels)
    _check_classes(names, class_names(unknown.labels), known.name, unknown.name)
    bank, queries = encoder.embed_all(known), encoder.embed_all(unknown)
    stored, asked = torch.as_tensor(bank.vectors), torch.as_tensor(queries.vectors)
    labels = class_numbers(known.labels, names)[bank.rows]
    description = describe(protocol, vote, shots, label_fraction)
    if protocol == "retrieval":
        ranked = rankings(stored, asked, vote.metric)
        scores = score_by_label(ranked, labels, class_numbers(unknown.labels, names)[queries.rows])
        result = _evaluation(protocol, description, bank, unread + queries.skipped, None)
        return replace(result, retrieval={"labels": scores}, test_count=len(queries.rows))
    predicted = Probe(protocol, vote).predict(stored, labels, asked)
    truth = np.array(unknown.labels)[queries.rows]
    outcome = (truth, np.array(names)[predicted] == truth)
    return _evaluation(protocol, description, bank, unread + queries.skipped, outcome)


def _revisited(landmarks: Landmarks, encoder: Encoder, crop: bool) -> Evaluation:
    # The ground truth counts rows, so an unreadable image is an error.
    queries, database = (
        torch.from_numpy(encoder.encode(part)) for part in (landmarks.queries, landmarks.database)
    )
    ranked = list(rankings(database, queries, "cosine"))
    scores = {name: score_revisited(ranked, landmarks.truth, name) for name in REVISITED}
    description = f"the revisited protocols, with {'cropped' if crop else 'whole'} queries"
    bank = Embedded(database.numpy(), list(range(len(database))), [])
    result = _evaluation("revisited", description, bank, [], None)
    return replace(result, retrieval=scores, test_count=len(queries))


def _few_readable(
    known: Dataset, encoder: Encoder, shots: int | None, fraction: float
) -> tuple[Dataset, list[Skipped]]:
    """The items to fit on. An unreadable one must not use up one of its class's shots."""
    unread: list[Skipped] = []
    while True:
        rows = few_labels(known.labels, shots, fraction)
        if shots is None:
            return known.select(rows), unread
        reader = Reader(known.select(rows), encoder.prepare)
        bad = set(rows) - {rows[place] for place, _ in reader}
        if not bad:
            return reader.dataset, unread
        unread += reader.skipped
        known = known.select(set(range(len(known))) - bad)


def _evaluation(
    protocol: str,
    description: str,
    bank: Embedded,
    skipped_test: list[Skipped],
    outcome: tuple[np.ndarray, np.ndarray] | None,
) -> Evaluation:
    warn_of_skipped(skipped := list(dict.fromkeys(bank.skipped + skipped_test)))
    health = measure_health(torch.as_tensor(bank.vectors[spaced(len(bank.rows), HEALTH_SAMPLE)]))
    if health.collapsed:
        log.warning(collapse_message(health))
    return Evaluation(
        protocol=protocol,
        protocol_description=description,
        accuracy=percent(outcome[1]) if outcome else None,
        mean_class_accuracy=float(np.mean(percent_by_group(*outcome))) if outcome else None,
        retrieval=None,
        train_count=len(bank.rows),
        test_count=len(outcome[0]) if outcome else 0,
        skipped=skipped,
        **asdict(health),
    )


def _check_classes(known: list[str], asked: list[str], train: str, test: str) -> None:
    missing = class_names(set(asked) - set(known))
    if len(missing) == len(asked):
        raise EverlearnError(
            f"{train} and {test} share no label ('{known[0]}' against '{asked[0]}'). Point each at "
            "the folder that holds the class folders, or check --label-column."
        )
    if missing:
        log.warning(
            f"{len(missing)} test class(es), such as '{missing[0]}', have no training example. "
            "Their items count as wrong."
        )
