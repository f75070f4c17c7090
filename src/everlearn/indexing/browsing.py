"""Look through an index: count its labels, list it a page at a time, and lay it out as a map."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal, get_args

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing.database import Database, storable
from everlearn.indexing.items import AMONG, SHOWN, listed, shown
from everlearn.indexing.results import Item, LabelSource
from everlearn.indexing.states import sample
from everlearn.indexing.store import Store, live_rows

MOST_IDS = 200_000
MAP_SAMPLE, MAP_AXES = 2000, 32
Operator = Literal["=", "!=", "<", "<=", ">", ">=", "contains"]


@dataclass(frozen=True)
class Condition:
    """A test of one metadata column. Numbers compare as numbers, and all else as text."""

    column: str
    operator: Operator
    value: str | bool | int | float


@dataclass(frozen=True)
class Filter:
    """The items that pass every test given."""

    label: str | None = None
    unlabelled: bool = False
    label_source: LabelSource | None = None
    cluster: int | None = None
    text: str | None = None
    """Part of an item's text, in any case; or of its id, if it has no text."""
    metadata: Sequence[Condition] = ()
    ids: Sequence[str] | None = None


@dataclass(frozen=True)
class Page:
    total: int
    offset: int
    items: list[Item]


@dataclass(frozen=True)
class Summary:
    revision: int
    unlabelled: int
    labels: list[tuple[str, int]]
    """Each label with its count, the commonest first."""
    clusters: int
    can_undo: bool


@dataclass(frozen=True)
class Point:
    id: str
    label: str | None
    cluster: int | None
    x: float
    y: float


def summarise(db: Database) -> Summary:
    counts = dict(map(tuple, db.execute("SELECT label, count(*) FROM items GROUP BY 1")))
    revision, clusters, labellings = db.execute(
        """SELECT revision, (SELECT max(cluster) FROM items), (SELECT count(*) FROM labellings)
        FROM header"""
    ).fetchone()
    unlabelled = counts.pop(None, 0)
    labels = sorted(counts.items(), key=lambda entry: -entry[1])
    return Summary(revision, unlabelled, labels, clusters or 0, labellings > 0)


def metadata_columns(db: Database) -> list[str]:
    return [row[0] for row in db.execute("SELECT DISTINCT key FROM items, json_each(metadata)")]


def page_of(db: Database, wanted: Filter, offset: int, limit: int) -> Page:
    """A cluster's least typical members come first. Past the end, it gives the last page."""
    numbers = _matching(db, "number", wanted)
    if offset >= len(numbers):
        offset = max(len(numbers) - 1, 0) // limit * limit
    part = numbers[offset : offset + limit]
    rows = db.execute(f"SELECT {SHOWN}, number FROM whole_items WHERE number {AMONG}", listed(part))
    items = {row["number"]: Item(**shown(row)) for row in rows}
    return Page(len(numbers), offset, [items[number] for number in part])


def matching_ids(db: Database, wanted: Filter) -> list[str]:
    if len(ids := _matching(db, "id", wanted)) > MOST_IDS:
        raise EverlearnError(
            f"At most {MOST_IDS:,} items can be selected at once. Narrow the filter."
        )
    return ids


def _matching(db: Database, column: str, wanted: Filter) -> list[Any]:
    db.create_function("casefold", 1, lambda value: str(value).casefold(), deterministic=True)
    tests: list[tuple[str, list[Any]]] = [("label ISNULL" if wanted.unlabelled else "true", [])]
    for name in ("label", "label_source", "cluster"):
        if (value := getattr(wanted, name)) is not None:
            tests.append((f"{name} = ?", [storable(str(value))]))
    if wanted.label_source:
        tests.append(("label NOTNULL", []))  # a cleared label keeps its source
    if wanted.text:
        text = storable(wanted.text)
        tests.append(("id = ? OR instr(casefold(coalesce(text, id)), ?)", [text, text.casefold()]))
    if wanted.ids is not None:
        tests.append((f"id {AMONG}", [json.dumps(list(wanted.ids))]))
    tests += map(_metadata_test, wanted.metadata)
    rows = db.execute(
        f"""SELECT {column} FROM {"whole_items" if wanted.text else "items"}
        WHERE {" AND ".join(f"({test})" for test, _ in tests)}
        ORDER BY {"number" if wanted.cluster is None else "closeness, number"}""",
        [value for _, values in tests for value in values],
    )
    return [row[0] for row in rows]


def _metadata_test(condition: Condition) -> tuple[str, list[Any]]:
    operator, text, number = condition.operator, storable(str(condition.value)), None
    if operator not in get_args(Operator):
        raise EverlearnError(f"'{operator}' is not one of {', '.join(get_args(Operator))}.")
    with suppress(ValueError):
        number = int(text) if abs(float(text)) < 2**63 and text.isdecimal() else float(text)
    values: list[Any]
    if operator == "contains":
        test, values = "atom NOTNULL AND instr(casefold(atom), ?)", [text.casefold()]
    else:
        values = [number, text.lower(), text]
        test = f"""CASE WHEN type IN ('integer', 'real') THEN atom {operator} ?
            WHEN type IN ('true', 'false') THEN type {operator} ? ELSE atom {operator} ? END"""
    exists = f"EXISTS (SELECT 1 FROM json_each(metadata) WHERE key = ? AND {test})"
    return exists, [storable(condition.column), *values]


class Map:
    """A sample of an index in the unit square. It keeps its shape until vectors are added."""

    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, Lock()
        self._drawn_for: tuple[str, int] | None = None
        self._places: dict[int, list[float]] = {}

    def points(self) -> list[Point]:
        places = self._current_places()
        query = f"""SELECT id, label, cluster, content FROM items WHERE content {AMONG}
            ORDER BY row_number() OVER (PARTITION BY content) LIMIT {2 * MAP_SAMPLE}"""
        with self.store.reading() as db:  # copies share a place, and fill what room is left
            rows = db.execute(query, listed(places)).fetchall()
        return [Point(id, label, cluster, *places[content]) for id, label, cluster, content in rows]

    def _current_places(self) -> dict[int, list[float]]:
        with self._lock:
            with self.store.reading() as db:
                vectors = self.store.states(db)[0]
                live = np.flatnonzero(live_rows(db, vectors))
            if not len(live):
                return {}
            if (key := (vectors.state.files, vectors.state.count)) != self._drawn_for:
                rows = sample(live, MAP_SAMPLE)
                places = _layout(vectors.values[rows]).round(4).tolist()
                self._places = dict(zip(vectors.contents[rows].tolist(), places, strict=True))
                self._drawn_for = key
            return self._places


def _layout(values: np.ndarray) -> np.ndarray:
    """t-SNE (van der Maaten and Hinton 2008) on the main axes, with few steps to be quick."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if min(values.shape) < 3 or not np.ptp(values, axis=0).any():
        return np.linspace((0, 0.5), (1, 0.5), len(values))
    points = PCA(min(MAP_AXES, *values.shape), random_state=0).fit_transform(values)
    perplexity = min(20, len(points) / 4)
    tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=0)
    places = tsne.fit_transform(points).astype(float)
    return (places - places.min(0)) / np.ptp(places, axis=0).clip(min=1e-9)
