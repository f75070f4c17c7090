"""The index folder. docs/formats.md describes it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field

from everlearn import storage
from everlearn.data.dataset import Modality
from everlearn.errors import EverlearnError
from everlearn.indexing.store import Store
from everlearn.settings import Section, Vote
from everlearn.storage import Format, PathLike, as_path

INDEX_FORMAT = Format("everlearn index", "index.json", version=1, entries=("states",))


class Space(Section):
    """The vectors of one encoder."""

    name: str = Field(pattern="^[0-9a-f]+$", default_factory=lambda: uuid.uuid4().hex[:12])
    model: str
    identity: str
    modality: Modality
    vote: Vote


class Spaces(Section):
    current: Space
    previous: Space | None = None


@dataclass(frozen=True)
class State:
    """One encoder, and the items as it sees them."""

    index: Path
    space: Space

    @property
    def folder(self) -> Path:
        return self.index / "states" / self.space.name

    @cached_property
    def store(self) -> Store:
        return Store(self.folder, self.space.vote.metric)


_state = lru_cache(2)(State)  # so that each keeps its connection


@dataclass(frozen=True)
class Index:
    folder: Path

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        path = as_path(folder)
        if not INDEX_FORMAT.holds(path):
            problem = "is not an index" if path.exists() else "does not exist"
            raise EverlearnError(f"{folder} {problem}. Give the --out of 'everlearn index'.")
        return cls(path.absolute())

    @property
    def states(self) -> list[State]:
        """The current one, then any that it was upgraded from."""
        spaces = Spaces.parse(INDEX_FORMAT.read(self.folder))
        return [_state(self.folder, space) for space in (spaces.current, spaces.previous) if space]

    @property
    def current(self) -> State:
        return self.states[0]

    def switch(self, current: Space, previous: Space | None) -> None:
        """The one write that makes a new state count."""
        INDEX_FORMAT.write(self.folder, Spaces(current=current, previous=previous).model_dump())

    @contextmanager
    def writing(self) -> Iterator[State]:
        """Writers take turns. Readers never wait. States that do not count are then deleted."""
        with storage.locked(self.folder, wait=True):
            try:
                yield self.current
            finally:
                self._drop_unused_states()

    def _drop_unused_states(self) -> None:
        for folder in set(self.folder.glob("states/*")) - {state.folder for state in self.states}:
            storage.remove(folder)
