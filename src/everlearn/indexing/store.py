"""The index folder, and the order of writes that keeps it whole. docs/formats.md describes it.

Vectors reach the disk first, and count once a transaction names them. Writers take turns.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.indexing.approximate import CODES, TABLES, needs_partitions, write_partitions
from everlearn.indexing.database import DATABASE, SCHEMA, Database, connected, unusable
from everlearn.indexing.states import GONE, GRAPH, State, Vectors
from everlearn.storage import Format

NAME = "[0-9a-f]" * 12
ENCODER_FILES = ("encoder.json", "boosted.json", "tokenizer.json", "*.safetensors")
VECTOR_FILES = ("contents", "values", "features", "kinds", GRAPH)
STATE_FILES = (
    *(f"encoder/{file}" for file in ENCODER_FILES),
    *(f"{NAME}/{file}" for file in VECTOR_FILES),
    *(f"{NAME}/partitions-*/{file}" for file in (CODES, TABLES)),
    *("items.lance", "__manifest", "clusters.safetensors", "network", "boosted"),  # version 1
)
INDEX_FORMAT = Format(
    "everlearn index",
    "index.json",
    version=2,
    entries=(DATABASE, f"{DATABASE}-journal", *(f"states/{NAME}/{file}" for file in STATE_FILES)),
)
MOST_WASTE = 0.2
"""The share of a state's rows that may be erased ones."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._opened: dict[State, Vectors] = {}

    def create(self) -> None:
        with connected(self.folder, may_create=True) as db:
            db.executescript(f"BEGIN; {SCHEMA} COMMIT;")

    def close(self) -> None:
        """Let go of the mapped files, or Windows could not rename the folder."""
        self._opened = {}

    @contextmanager
    def reading(self) -> Iterator[Database]:
        """One moment's view. Keep it short, since a commit waits for it."""
        with connected(self.folder) as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        """Changes that happen together or not at all. Use it inside `writing`."""
        with connected(self.folder) as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            if db.total_changes:
                db.execute("UPDATE header SET revision = revision + 1")
            db.execute("COMMIT")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for other writers; afterwards, delete whatever does not count."""
        try:
            with storage.locked(self.folder, wait=True):
                self.tidy()  # an interrupted writer may not have
                try:
                    yield
                except BaseException:
                    with suppress(EverlearnError, OSError):
                        self._delete_unused()
                    raise
                self.tidy()
        except OSError as error:
            raise unusable(self.folder, error) from error

    def states(self, db: Database | None = None) -> list[Vectors]:
        """The current one, the one before, and any older with an item's last true vector."""
        if db is None:
            with self.reading() as db:  # no writer can delete the files before they are open
                return self.states(db)
        listed, before = db.execute("SELECT states FROM header").fetchone()[0], self._opened
        try:
            states = [State(**state) for state in json.loads(listed)]
            opened = {state: before.get(state) or Vectors(self.folder, state) for state in states}
        except (OSError, ValueError, TypeError) as error:
            raise unusable(self.folder, error) from error
        self._opened = opened
        return list(opened.values())

    def contents(self) -> np.ndarray:
        """The numbers of all that some item has, ascending."""
        with self.reading() as db:
            current = self.states(db)[0]
            return current.contents[live_rows(db, current)]

    def set_states(self, db: Database, states: Sequence[Vectors]) -> None:
        db.execute("UPDATE header SET states = ?", [json.dumps([asdict(s.state) for s in states])])

    def vacuum(self) -> None:
        """Write the database anew. Deleting can leave old copies of rows in a page's free space."""
        with connected(self.folder) as db:
            db.execute("VACUUM")

    def tidy(self) -> None:
        with self.reading() as db:
            before, discarded = self.states(db), discarded_contents(db)
        states = list(before)
        if len(discarded):
            for vectors in states:
                vectors.erase(discarded)
            states = [keeping(vectors, vectors.kinds != GONE) for vectors in states]
        if needs_partitions(count := states[0].state.count, states[0].state.partitioned):
            write_partitions(states[0].folder / f"partitions-{count}", states[0].values)
            states[0] = states[0].changed(partitioned=count)
        if len(discarded) or states != before:
            with self.transaction() as db:
                db.execute("DELETE FROM contents WHERE number IN discarded")
                db.execute("DELETE FROM discarded")
                self.set_states(db, states)
        self._delete_unused()

    def _delete_unused(self) -> None:
        states, used = self.states(), set[Path]()
        for vectors in states:
            vectors.drop_unfinished()
            used |= {vectors.folder.parent, vectors.folder, vectors.encoder_folder}
            used.add(vectors.partitions_folder)
        parents = {self.folder / "states", *(s.folder.parent for s in states)}
        for parent in parents | {s.folder for s in states}:
            for folder in set(parent.glob("*")) - used:
                if folder.is_dir():  # Windows keeps one that a reader has open, until next time
                    shutil.rmtree(folder, ignore_errors=True)


def keeping(vectors: Vectors, is_kept: np.ndarray) -> Vectors:
    """A copy with only the rows to keep, if that frees enough space to be worth making."""
    is_wasteful = (~is_kept).sum() > MOST_WASTE * len(is_kept)
    return vectors.copy_of(np.flatnonzero(is_kept)) if is_wasteful else vectors


def discarded_contents(db: Database) -> np.ndarray:
    return np.array([row[0] for row in db.execute("SELECT content FROM discarded")], np.int64)


def live_rows(db: Database, vectors: Vectors) -> np.ndarray:
    """For each row, whether some item has it."""
    return (vectors.kinds != GONE) & ~np.isin(vectors.contents, discarded_contents(db))
