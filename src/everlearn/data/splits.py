"""Labels as numbers, and data cut into tasks."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from everlearn.errors import EverlearnError

# The seeds of the CaSSLe authors' code, so that tasks hold the paper's classes.
CLASS_SEED = 5
DATA_SEED = 42


def class_names(labels: Iterable[str | None]) -> list[str]:
    """The distinct labels in order: numbers by value, then names."""
    names = {label for label in labels if label is not None}
    return sorted(
        names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name)
    )


def class_numbers(labels: Iterable[str | None], names: Sequence[str]) -> np.ndarray:
    """Each label's place in `names`, or -1."""
    number: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    return np.array([number.get(label, -1) for label in labels], dtype=np.int64)


def deal(count: int, tasks: int, seed: int, what: str) -> np.ndarray:
    """The task of each of `count` things, shuffled. Earlier tasks take the remainder."""
    import torch  # only its generator gives the paper's split

    if tasks > count:
        raise EverlearnError(f"{count} {what} cannot fill {tasks} tasks. Lower --tasks.")
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed)).numpy()
    task_of = np.empty(count, dtype=np.int64)
    for task, members in enumerate(np.array_split(order, tasks)):
        task_of[members] = task
    return task_of


def spaced(count: int, most: int) -> slice:
    """At most `most` of `count` rows, evenly spread."""
    return slice(None, None, math.ceil(count / most))


def first_of_each_class(labels: Sequence[object] | np.ndarray, shots: int) -> list[int]:
    """The rows of each class's first `shots` items."""
    if shots < 1:
        raise EverlearnError(f"--shots must be at least 1, not {shots}.")
    seen: dict[object, int] = {}
    rows = []
    for row, label in enumerate(labels):
        seen[label] = seen.get(label, 0) + 1
        if seen[label] <= shots:
            rows.append(row)
    return rows


def strata(labels: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """A number for each class in each domain, so that a sample gives every domain its share."""
    return labels * (domains.max() + 1) + domains


def few_labels(
    labels: Sequence[object] | np.ndarray, shots: int | None, fraction: float
) -> list[int]:
    """The rows that a probe may learn from."""
    if not 0 < fraction <= 1:
        raise EverlearnError(f"--label-fraction must be above 0 and at most 1, not {fraction}.")
    if shots is not None:
        return first_of_each_class(labels, shots)
    return stratified(labels, max(1, round(fraction * len(labels))), DATA_SEED)


def stratified(labels: Sequence[object] | np.ndarray, count: int, seed: int) -> list[int]:
    """`count` random rows, ascending, with each class in its proportion."""
    if count >= len(labels):
        return list(range(len(labels)))
    members: dict[object, list[int]] = {}
    for row in np.random.default_rng(seed).permutation(len(labels)).tolist():
        members.setdefault(labels[row], []).append(row)
    ranked = sorted(
        ((n + 0.5) / len(rows), row) for rows in members.values() for n, row in enumerate(rows)
    )
    return sorted(row for _, row in ranked[:count])
