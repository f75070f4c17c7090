"""Answer queries that are given as data."""

from dataclasses import replace

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data, open_queries
from everlearn.encoders.encoder import Encoder
from everlearn.indexing.embedding import embed_whole
from everlearn.indexing.results import ClassifyResult, Match, SearchResult
from everlearn.indexing.searching import Searcher
from everlearn.ops import classifier


def search(
    searcher: Searcher, encoder: Encoder, query: Data, k: int, exact: bool, among: list[int] | None
) -> SearchResult:
    if encoder.modality == "text" and isinstance(query, str):
        query = replace(open_data([query], "text"), ids=[query])
    queries, values, skipped = _embedded(encoder.for_queries(), open_data(query, encoder.modality))
    matches = [
        Match(query=name, **vars(neighbour))
        for name, neighbours in zip(
            queries.ids, searcher.nearest(values, k, exact, among), strict=True
        )
        for neighbour in neighbours
    ]
    return SearchResult(matches, skipped)


def classify(
    searcher: Searcher,
    encoder: Encoder,
    data: Data,
    columns: Columns,
    exact: bool,
    false_alarms: float,
) -> ClassifyResult:
    items, values, skipped = _embedded(encoder, open_queries(data, encoder.modality, columns))
    predictions = searcher.classify(list(items.ids), values, exact, false_alarms)
    correct = [
        p.label == truth for p, truth in zip(predictions, items.labels, strict=True) if truth
    ]
    accuracy = 100 * float(np.mean(correct)) if correct else None
    description = classifier.describe(encoder.vote.metric)
    return ClassifyResult(predictions, accuracy, classifier.PROTOCOL, description, skipped)


def _embedded(encoder: Encoder, dataset: Dataset) -> tuple[Dataset, np.ndarray, list[Skipped]]:
    """The readable items, their vectors, and the others."""
    part = embed_whole(encoder, reader := Reader(dataset, encoder.prepare))
    warn_of_skipped(reader.skipped)
    return dataset.select(part.rows.tolist()), part.values, reader.skipped
