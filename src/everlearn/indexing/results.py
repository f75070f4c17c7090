"""What an index's methods return."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from everlearn.data.dataset import Skipped
    from everlearn.indexing.mapping import Quality

LabelSource = Literal["user", "data", "cluster"]


@dataclass(frozen=True)
class Item:
    id: str
    label: str | None
    label_source: LabelSource | None
    text: str | None
    cluster: int | None
    metadata: dict[str, Any]
    """Its table's other columns. Dates and times are ISO text."""


@dataclass(frozen=True)
class Neighbour(Item):
    score: float


@dataclass(frozen=True)
class Match(Neighbour):
    query: str


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    """The likeliest of the known labels, even for an unknown item."""
    confidence: float
    """The chance that the label is right, from 0 to 1."""
    novelty: float
    """Higher is stranger."""
    unknown: bool
    """Whether it is stranger than all but a few items of the known kinds."""
    neighbours: list[Neighbour]


@dataclass(frozen=True)
class Outlier:
    id: str
    label: str | None
    novelty: float


@dataclass(frozen=True)
class SuspectLabel:
    id: str
    label: str
    suggested: str
    confidence: float
    """By how much the suggested label leads the present one, from 0 to 1."""


@dataclass(frozen=True)
class Cluster:
    number: int
    size: int
    typical: list[Neighbour]
    """Those nearest its centre."""
    labels: dict[str, int]
    grouping: int
    """Rises each time that the clusters are made anew."""


@dataclass(frozen=True)
class Labelling:
    """One change of labels, which `undo` takes back as a whole."""

    number: int
    time: str
    source: LabelSource
    count: int


@dataclass(frozen=True)
class IndexResult:
    index: Path

    def __fspath__(self) -> str:
        """A result can be passed wherever its index can."""
        return str(self.index)


@dataclass(frozen=True)
class AddResult(IndexResult):
    count: int
    """The items that were added or updated."""
    added: int
    updated: int
    """Items that moved, or whose content, label or metadata changed."""
    unchanged: int
    embedded: int
    total: int
    skipped: list[Skipped]
    items_per_second: float


@dataclass(frozen=True)
class EditResult(IndexResult):
    count: int
    total: int


@dataclass(frozen=True)
class MoveResult(IndexResult):
    model: str
    restored: int
    """Items that got an earlier vector back."""
    projected: int
    """Items whose kept features gave the new vector exactly."""
    embedded: int
    mapped: int
    quality: Quality | None
    """Of the map that carried the most items."""
    skipped: list[Skipped]


@dataclass(frozen=True)
class ItemsResult:
    items: list[Item]


@dataclass(frozen=True)
class SearchResult:
    results: list[Match]
    """Each query's in turn, best first."""
    skipped: list[Skipped]


@dataclass(frozen=True)
class ClassifyResult:
    predictions: list[Prediction]
    accuracy: float | None
    protocol: str
    protocol_description: str
    skipped: list[Skipped]


@dataclass(frozen=True)
class AuditResult:
    duplicates: list[list[str]]
    """The ids of each group of copies and near-copies."""
    outliers: list[Outlier]
    """Strangest first."""
    suspect_labels: list[SuspectLabel]
    """Likeliest first."""


@dataclass(frozen=True)
class ClusterResult:
    count: int
    suggested_count: int
    clusters: list[Cluster]
