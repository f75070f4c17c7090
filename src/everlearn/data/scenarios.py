"""How an experiment's data is cut into tasks."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, concatenate
from everlearn.data.opening import Data, locate, matches, open_split, warn_of_overlap
from everlearn.data.public import Split
from everlearn.data.splits import CLASS_SEED, DATA_SEED, class_names, class_numbers, deal
from everlearn.errors import EverlearnError
from everlearn.storage import is_path

DEFAULT_TASKS = 5


@dataclass(frozen=True)
class Part:
    """Training or test data, with each item's class and its column of the accuracy matrix."""

    dataset: Dataset
    labels: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True)
class Scenario:
    train: Part
    test: Part
    classes: list[str]
    tasks: np.ndarray
    """The task of each training item, from 0."""
    task_names: list[str]
    column_names: list[str]


def cut_into_tasks(
    kind: str,
    train: Data,
    test: Data,
    tasks: int | None,
    label_column: str | None,
    domain_order: list[str] | None = None,
) -> Scenario:
    if kind == "domain":
        cut = _by_domain(train, test, label_column, domain_order)
        if tasks not in (None, len(cut.task_names)):
            raise EverlearnError(
                f"There are {len(cut.task_names)} domains, not {tasks}. Drop --tasks."
            )
        return cut
    known = open_split(train, "image", Columns(label=label_column), "train").labelled()
    unknown = open_split(test, "image", Columns(label=label_column), "test").labelled()
    known_labels, unknown_labels, classes = _numbered(known, unknown)
    if kind == "class":
        count = tasks or min(DEFAULT_TASKS, len(classes))
        task_of_class = deal(len(classes), count, CLASS_SEED, "classes")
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
        classes,
        task_of_item,
        names,
        names if kind == "class" else ["all"],
    )


def _by_domain(
    train: Data, test: Data, label_column: str | None, order: list[str] | None
) -> Scenario:
    sides = [_domains(train), _domains(test)]
    names = order or list(sides[0])
    if len(names) < 2:
        raise EverlearnError(
            "--scenario domain needs at least two domains. Use quoted globs such as 'data/*/train'."
        )
    wholes, columns = [], []
    for domains, given, split in zip(sides, (train, test), get_args(Split), strict=True):
        if sorted(domains) != sorted(names):
            raise EverlearnError(
                f"--{split} has the domains {', '.join(domains)}, but {', '.join(names)} are due. "
                "Check the globs, or the 'domains' setting."
            )
        parts = [
            open_split(domains[name], "image", Columns(label=label_column), split).labelled()
            for name in names
        ]
        pattern = os.fspath(given) if is_path(given) else None
        whole = concatenate(parts, pattern or "the domains passed in")
        wholes.append(replace(whole, location=pattern and locate(pattern)))
        columns.append(np.repeat(np.arange(len(parts)), [len(part) for part in parts]))
    *labels, classes = _numbered(*wholes)
    known, unknown = map(Part, wholes, labels, columns)
    return Scenario(known, unknown, classes, known.columns, names, names)


def _domains(data: Any) -> dict[str, Data]:
    """Each domain's data by name. A path's name is the first part in which it differs."""
    domains = matches(os.fspath(data)) if is_path(data) else list(data)
    if all(map(is_path, domains)):
        for parts in zip(*(Path(domain).parts for domain in domains), strict=False):
            names = [
                re.sub(r"^(train|test|val)[_-]|[_-](train|test|val)\b|\.\w+$", "", part)
                for part in parts
            ]
            if len(set(names)) == len(domains):
                return dict(zip(names, domains, strict=True))
    return {f"domain {number}": domain for number, domain in enumerate(domains, start=1)}


def _numbered(train: Dataset, test: Dataset) -> tuple[np.ndarray, np.ndarray, list[str]]:
    warn_of_overlap(train, test)
    names = class_names(train.labels)
    if missing := class_names(set(test.labels) - set(names)):
        raise EverlearnError(
            f"{test.name} has {len(missing)} class(es) that {train.name} lacks, such as "
            f"'{missing[0]}', so they belong to no task. Remove them, or add training images."
        )
    return class_numbers(train.labels, names), class_numbers(test.labels, names), names
