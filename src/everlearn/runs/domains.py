"""The scenario of unlike domains: each task is a data set of its own, with its own classes."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.opening import open_split
from everlearn.data.public import Split
from everlearn.data.scenarios import Scenario, cut_into_tasks
from everlearn.errors import EverlearnError
from everlearn.settings import Settings
from everlearn.storage import as_path, is_path

NOT_A_NAME = re.compile(r"\.\w+$|(^|[_-])(train|test|val)(?![a-z])[-\w]*|^(data|images)$|.*[*?].*")


def cut_into_domains(train: Any, test: Any, label: str | None, settings: Settings) -> Scenario:
    """Two lists are paired in their order, and two globs by the names of their matches."""
    if is_path(train) and is_path(test):
        cut = cut_into_tasks("domain", train, test, settings.tasks, label, settings.domains)
        return _with_own_classes(cut, cut.task_names)
    if not all(isinstance(side, list | tuple) for side in (train, test)) or len(train) != len(test):
        raise EverlearnError("Give one --train and one --test for each domain, in the same order.")
    names = settings.domains or [_name(data, number) for number, data in enumerate(train, start=1)]
    if len(names) != len(train):
        raise EverlearnError(f"'domains' has {len(names)} names for {len(train)} domains.")
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    sides: dict[Split, Any] = {"train": train, "test": test}
    known, unknown = (
        [open_split(data, "image", Columns(label=label), split) for data in side]
        for split, side in sides.items()
    )
    return _with_own_classes(cut_into_tasks("domain", known, unknown, settings.tasks, label), names)


def _with_own_classes(cut: Scenario, names: list[str]) -> Scenario:
    """Number the classes anew, since one domain's class '3' is not another's."""
    count = len(cut.classes)
    known, unknown = (part.columns * count + part.labels for part in (cut.train, cut.test))
    classes = np.unique(known)
    if len(missing := np.setdiff1d(unknown, classes)):
        domain, label = divmod(missing[0], count)
        raise EverlearnError(
            f"The test images of {names[domain]} have the class '{cut.classes[label]}', which its "
            "training images lack. Check that --train and --test are in the same order."
        )
    return replace(
        cut,
        train=replace(cut.train, labels=np.searchsorted(classes, known)),
        test=replace(cut.test, labels=np.searchsorted(classes, unknown)),
        classes=[f"{names[n // count]}/{cut.classes[n % count]}" for n in classes],
        task_names=names,
        column_names=names,
    )


def _name(data: Any, number: int) -> str:
    """The last part of a path that says more than which split it is."""
    parts = as_path(os.fspath(data)).parts if is_path(data) else ()
    return next(filter(None, (NOT_A_NAME.sub("", p) for p in parts[::-1])), f"domain {number}")
