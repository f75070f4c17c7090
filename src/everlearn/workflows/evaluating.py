"""evaluate: how good an encoder's vectors are."""

from dataclasses import asdict, dataclass

import numpy as np

from everlearn.data.collection import Collection, Reader, Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data, warn_of_overlap
from everlearn.data.splits import (
    class_names,
    class_numbers,
    few_labels,
    spaced,
)
from everlearn.encoders.base import Embedded, Encoder
from everlearn.errors import EverlearnError
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.evaluation.probes import Probe, describe, percent, percent_by_group
from everlearn.progress import log
from everlearn.settings import Vote
from everlearn.workflows.models import Model, load

HEALTH_SAMPLE = 4096


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    protocol_description: str
    accuracy: float | None
    mean_class_accuracy: float | None
    train_count: int
    test_count: int
    skipped: list[Skipped]
    spread: float
    effective_rank: float
    collapsed: bool


def evaluate(
    model: Model,
    train: Data,
    test: Data | None = None,
    *,
    protocol: str = "knn",
    shots: int | None = None,
    label_fraction: float = 1.0,
    k: int | None = None,
    temperature: float | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
) -> Evaluation:
    """Fit a probe on `train` and score `test`. Without `test`, measure what needs no labels."""
    encoder = load(model)
    changes = {name: v for name, v in (("k", k), ("temperature", temperature)) if v is not None}
    probe = Probe(protocol, Vote.parse(encoder.vote.model_dump() | changes))
    columns = {"text_column": text_column, "label_column": label_column}
    known = open_data(train, encoder.modality, split="train", **columns)
    if test is None:
        bank = encoder.embed_all(known.sample(HEALTH_SAMPLE))
        return _evaluation("label-free", "spread and effective rank", bank, [], None)

    known = known.labelled()
    unknown = open_data(test, encoder.modality, split="test", **columns).labelled()
    warn_of_overlap(known, unknown)
    known, unread = _few_readable(known, encoder, shots, label_fraction)
    names = class_names(known.labels)
    _check_classes(names, class_names(unknown.labels), known.name, unknown.name)
    bank, queries = encoder.embed_all(known), encoder.embed_all(unknown)
    predicted = probe.predict(
        bank.vectors.to(encoder.device),
        class_numbers(known.labels, names)[bank.rows],
        queries.vectors.to(encoder.device),
    )
    truth = np.array(unknown.labels)[queries.rows]
    description = describe(protocol, probe.vote, shots, label_fraction)
    outcome = (truth, np.array(names)[predicted] == truth)
    return _evaluation(protocol, description, bank, unread + queries.skipped, outcome)


def _few_readable(
    known: Collection, encoder: Encoder, shots: int | None, fraction: float
) -> tuple[Collection, list[Skipped]]:
    """The items to fit on. An unreadable one must not use up one of its class's shots."""
    unread: list[Skipped] = []
    while True:
        rows = few_labels(known.labels, shots, fraction)
        if shots is None:
            return known.select(rows), unread
        reader = Reader(known.select(rows), encoder.prepare)
        bad = set(rows) - {rows[place] for place, _ in reader}
        if not bad:
            return reader.collection, unread
        unread += reader.skipped
        known = known.select(set(range(len(known))) - bad)


def _evaluation(
    protocol: str,
    description: str,
    bank: Embedded,
    skipped_test: list[Skipped],
    outcome: tuple[np.ndarray, np.ndarray] | None,
) -> Evaluation:
    warn_of_skipped(skipped := bank.skipped + skipped_test)
    health = measure_health(bank.vectors[spaced(len(bank.rows), HEALTH_SAMPLE)])
    if health.collapsed:
        log.warning(collapse_message(health))
    return Evaluation(
        protocol=protocol,
        protocol_description=description,
        accuracy=percent(outcome[1]) if outcome else None,
        mean_class_accuracy=float(np.mean(percent_by_group(*outcome))) if outcome else None,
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
