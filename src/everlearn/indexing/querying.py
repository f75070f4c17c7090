"""search, classify and cluster."""

from dataclasses import dataclass

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data, open_queries
from everlearn.encoders.loading import Model
from everlearn.evaluation.probes import describe, percent
from everlearn.indexing.clusters import Cluster, describe_clusters, fit_clusters
from everlearn.indexing.folder import Index
from everlearn.indexing.searching import Neighbour, Prediction
from everlearn.indexing.snapshot import encoder_of, searcher_of
from everlearn.storage import PathLike


@dataclass(frozen=True)
class Match(Neighbour):
    query: str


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
class ClusterResult:
    count: int
    suggested_count: int
    clusters: list[Cluster]


def search(
    index: PathLike, query: Data, k: int = 10, *, exact: bool = False, model: Model | None = None
) -> SearchResult:
    """The items most like a file or a text, or like each of several."""
    state = Index.open(index).current
    is_text = state.space.modality == "text" and isinstance(query, str)
    queries = open_data([query] if is_text else query, state.space.modality)
    embedded = encoder_of(state, model).embed_all(queries)
    found = searcher_of(state).nearest(embedded.vectors, k, exact)
    warn_of_skipped(embedded.skipped)
    matches = [
        Match(query=query if is_text else queries.ids[row], **vars(neighbour))
        for row, neighbours in zip(embedded.rows, found, strict=True)
        for neighbour in neighbours
    ]
    return SearchResult(matches, embedded.skipped)


def classify(
    index: PathLike,
    data: Data,
    *,
    exact: bool = False,
    model: Model | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
) -> ClassifyResult:
    """Label each item by the vote of its nearest labelled ones in the index."""
    state = Index.open(index).current
    searcher, columns = (
        searcher_of(state),
        Columns(text_column, label_column),
    )
    searcher.class_sizes()  # before the slow part: without labels, it refuses
    items = open_queries(data, state.space.modality, columns, "test")
    embedded = encoder_of(state, model).embed_all(items)
    predictions = searcher.classify([items.ids[n] for n in embedded.rows], embedded.vectors, exact)
    warn_of_skipped(embedded.skipped)
    truth = [items.labels[row] for row in embedded.rows]
    correct = [p.label == label for p, label in zip(predictions, truth, strict=True) if label]
    accuracy = percent(np.array(correct)) if correct else None
    description = describe("knn", state.space.vote, None, 1)
    return ClassifyResult(predictions, accuracy, "knn", description, embedded.skipped)


def cluster(index: PathLike, *, count: int | None = None) -> ClusterResult:
    """Group the items. The groups keep their numbers for `relabel` until this is run again."""
    with Index.open(index).writing() as state:
        suggested = fit_clusters(state.store, count)
        clusters = describe_clusters(state.store)
    return ClusterResult(len(clusters), suggested, clusters)
