"""A list of items that are read only when asked for."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import pyarrow as pa

from everlearn.data.metadata import stack
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.progress import log

ModalityName = Literal["image", "text", "audio"]
Sample = TypeVar("Sample")

ITEMS_PER_JOB = 32
MOST_WORKERS = 16
SKIPPED_SHOWN = 5


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    name: str
    """What messages call it."""
    ids: Sequence[str]
    labels: Sequence[str | None]
    fetch: Callable[[Sequence[int]], Iterable[Any]]
    """The undecoded items at some ascending rows. One known to be bad is an UnreadableItem."""
    location: str | None = None
    """How to find it again from any folder. None for data in memory."""
    own_ids: Sequence[bool] = ()
    """For each row, whether its id comes from the user's id column."""
    left_out: list[Skipped] = field(default_factory=list)
    """Files that were found and not taken as items."""
    read_metadata: Callable[[], pa.Table | None] = field(default=lambda: None)
    notes: Sequence[str] = ()
    """The choices that were made in reading it, for the user to see."""

    def __post_init__(self) -> None:
        if not len(self.own_ids):
            object.__setattr__(self, "own_ids", [False] * len(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def metadata(self) -> pa.Table | None:
        """A table's other columns, row for row. Most commands never ask, so it is read late."""
        return self.read_metadata()

    def undecoded(self) -> Iterable[Any]:
        """Every item, in order."""
        return self.fetch(range(len(self)))

    def select(self, rows: Iterable[int]) -> "Dataset":
        """The items at `rows`, in the dataset's own order."""
        kept = sorted(rows)
        return replace(
            self,
            ids=[self.ids[row] for row in kept],
            labels=[self.labels[row] for row in kept],
            own_ids=[self.own_ids[row] for row in kept],
            read_metadata=lambda: self.metadata and self.metadata.take(np.array(kept, dtype=int)),
            fetch=lambda wanted: self.fetch([kept[row] for row in wanted]),
        )

    def sample(self, count: int, seed: int = 0) -> "Dataset":
        return self.select(np.random.default_rng(seed).permutation(len(self))[:count].tolist())

    def labelled(self) -> "Dataset":
        """The items that have a label."""
        rows = [row for row, label in enumerate(self.labels) if label is not None]
        if not rows:
            raise EverlearnError(
                f"{self.name} has no labels. Put each class in its own sub-folder, name a table's "
                "column with --label-column, or pass (items, labels) in Python."
            )
        if len(rows) == len(self):
            return self
        example = self.ids[list(self.labels).index(None)]
        log.warning(f"Left out {len(self) - len(rows)} items with no label, such as {example}.")
        return self.select(rows)


def only_left_out(files: list[Skipped]) -> Dataset:
    """A dataset of no items, which takes its list of unread files into a concatenation."""
    return Dataset("", [], [], lambda rows: (), left_out=files)


def concatenate(parts: Sequence[Dataset], name: str) -> Dataset:
    ends = np.cumsum([len(part) for part in parts])

    def fetch(rows: Sequence[int]) -> Iterator[Any]:
        groups = np.split(np.asarray(rows, dtype=int), np.searchsorted(rows, ends[:-1]))
        for part, end, group in zip(parts, ends, groups, strict=False):
            if len(group):
                yield from part.fetch((group - (end - len(part))).tolist())

    return Dataset(
        name,
        [item for part in parts for item in part.ids],
        [label for part in parts for label in part.labels],
        fetch,
        own_ids=[own for part in parts for own in part.own_ids],
        left_out=[file for part in parts for file in part.left_out],
        read_metadata=lambda: stack([part.metadata for part in parts], list(map(len, parts))),
        notes=[note for part in parts for note in part.notes],
    )


def chunks(items: Iterable[Sample], size: int) -> Iterator[list[Sample]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Reader(Generic[Sample]):
    """Decodes a dataset in order on worker threads, a bounded way ahead of its consumer.

    Yields (row, sample). `skipped` has the files that the dataset left out, then the unreadable.
    """

    def __init__(
        self,
        dataset: Dataset,
        decode: Callable[[Any], Sample],
        may_be_empty: bool = False,
        items_per_job: int = ITEMS_PER_JOB,
    ) -> None:
        self.may_be_empty, self.items_per_job = may_be_empty, items_per_job
        self.dataset = dataset
        self.decode = decode
        self.skipped = list(dataset.left_out)

    def __iter__(self) -> Iterator[tuple[int, Sample]]:
        for row, outcome in enumerate(self._outcomes()):
            if isinstance(outcome, UnreadableItem):
                self.skipped.append(Skipped(self.dataset.ids[row], str(outcome)))
            else:
                yield row, outcome
        if not self.may_be_empty:
            check_something_read(self.dataset, self.skipped)

    def _outcomes(self) -> Iterator[Sample | UnreadableItem]:
        workers = min(os.cpu_count() or 1, MOST_WORKERS)
        jobs: deque[Future[list[Sample | UnreadableItem]]] = deque()
        with ThreadPoolExecutor(workers) as pool:
            for items in chunks(self.dataset.undecoded(), self.items_per_job):
                jobs.append(pool.submit(list, map(self._attempt, items)))
                if len(jobs) > 2 * workers:
                    yield from jobs.popleft().result()
            while jobs:
                yield from jobs.popleft().result()

    def _attempt(self, item: Any) -> Sample | UnreadableItem:
        try:
            return item if isinstance(item, UnreadableItem) else self.decode(item)
        except UnreadableItem as error:
            return error


def unreadable(dataset: Dataset, skipped: Sequence[Skipped]) -> list[Skipped]:
    """Those of `skipped` that are the dataset's own items, rather than files that it left out."""
    left_out = set(dataset.left_out)
    return [item for item in skipped if item not in left_out]


def check_something_read(dataset: Dataset, skipped: Sequence[Skipped]) -> None:
    if (failed := unreadable(dataset, skipped)) and len(failed) == len(dataset):
        raise EverlearnError(
            f"Nothing in {dataset.name} can be read. {failed[0].path}: {failed[0].reason}."
        )


def warn_of_skipped(skipped: Sequence[Skipped]) -> None:
    for item in skipped[:SKIPPED_SHOWN]:
        log.warning(f"Skipped {item.path}: {item.reason}.")
    if len(skipped) > SKIPPED_SHOWN:
        log.warning(f"Skipped {len(skipped) - SKIPPED_SHOWN} more. --json lists them all.")
