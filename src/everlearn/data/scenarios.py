"""How an experiment's data is cut into tasks."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everlearn.data.collection import Collection, concatenate
from everlearn.data.opening import Data, matches, open_data
from everlearn.data.splits import CLASS_SEED, DATA_SEED, class_names, class_numbers, deal
from everlearn.errors import EverlearnError

DEFAULT_TASKS = 5


@dataclass(frozen=True)
class Part:
    """Training or test data, with each item's class and its column of the accuracy matrix."""

    collection: Collection
    labels: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True)
class Scenario:
    train: Part
    test: Part
    tasks: np.ndarray
    """The task of each training item, from 0."""
    task_names: list[str]
    column_names: list[str]


def cut_into_tasks(
    kind: str, train: Data, test: Data, tasks: int | None, label_column: str | None
) -> Scenario:
    if kind == "domain":
        return _by_domain(train, test, label_column)
    known = open_data(train, label_column=label_column).labelled()
    unknown = open_data(test, split="test", label_column=label_column).labelled()
    known_labels, unknown_labels, classes = _numbered(known, unknown)
    if kind == "class":
        count = tasks or min(DEFAULT_TASKS, classes)
        task_of_class = deal(classes, count, CLASS_SEED, "classes")
        task_of_item = known_columns = task_of_class[known_labels]
        unknown_columns = task_of_class[unknown_labels]
    else:
        count = tasks or DEFAULT_TASKS
        task_of_item = deal(len(known), count, DATA_SEED, "images")
        known_columns, unknown_columns = np.zeros_like(known_labels), np.zeros_like(unknown_labels)
    names = [f"task {number + 1}" for number in range(count)]
    return Scenario(
        Part(known, known_labels, known_columns),
        Part(unknown, unknown_labels, unknown_columns),
        task_of_item,
        names,
        names if kind == "class" else ["all"],
    )


def _by_domain(train: Data, test: Data, label_column: str | None) -> Scenario:
    train_domains, test_domains = _domains(train), _domains(test)
    names = _telling_names(train_domains)
    if len(names) < 2 or len(names) != len(test_domains):
        raise EverlearnError(
            f"--scenario domain needs one match for each domain, at least two, but --train has "
            f"{len(names)} and --test {len(test_domains)}. Use quoted globs such as 'data/*/train'."
        )
    wholes, columns = [], []
    for domains, given in ((train_domains, train), (test_domains, test)):
        parts = [open_data(domain, label_column=label_column).labelled() for domain in domains]
        is_glob = isinstance(given, str | os.PathLike)
        whole = concatenate(parts, os.fspath(given) if is_glob else "the domains passed in")
        wholes.append(whole.found_at(given) if is_glob else whole)
        columns.append(np.repeat(np.arange(len(parts)), [len(part) for part in parts]))
    *labels, _ = _numbered(*wholes)
    known, unknown = map(Part, wholes, labels, columns)
    return Scenario(known, unknown, known.columns, names, names)


def _domains(data: Data) -> list[Data]:
    return matches(os.fspath(data)) if isinstance(data, str | os.PathLike) else list(data)


def _telling_names(domains: list[Data]) -> list[str]:
    """For paths, the first part in which they differ."""
    if all(isinstance(domain, str | os.PathLike) for domain in domains):
        for parts in zip(*(Path(domain).parts for domain in domains), strict=False):
            if len(set(parts)) == len(domains):
                return list(parts)
    return [f"domain {number + 1}" for number in range(len(domains))]


def _numbered(train: Collection, test: Collection) -> tuple[np.ndarray, np.ndarray, int]:
    names = class_names(train.labels)
    if missing := class_names(set(test.labels) - set(names)):
        raise EverlearnError(
            f"{test.name} has {len(missing)} class(es) that {train.name} lacks, such as "
            f"'{missing[0]}', so they belong to no task. Remove them, or add training images."
        )
    return class_numbers(train.labels, names), class_numbers(test.labels, names), len(names)
