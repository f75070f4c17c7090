"""Groups of like items, by k-means."""

import shutil
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.indexing.searching import SHOWN, Neighbour
from everlearn.indexing.store import VECTOR, Store, vectors_of, without_vectors
from everlearn.ops.knn import nearest
from everlearn.ops.pca import principal_axes

CENTRES = "clusters.safetensors"
FITTING_SAMPLE, CHOOSING_SAMPLE = 50_000, 2000
AXES = 64
MOST_CLUSTERS = 1000
COUNTS = (*range(2, 13), 14, 16, 20, 24, 32, 40, 48, 64, 80, 100, 128)
LEAST_MEAN_SIZE = 4
TYPICAL = 8
FAR_AWAY = 10.0
"""Each coordinate of the centre of a cluster that has no members left."""


@dataclass(frozen=True)
class Cluster:
    number: int
    size: int
    typical: list[Neighbour]
    """Those nearest its centre."""
    labels: dict[str, int]


def fit_clusters(store: Store, count: int | None) -> int:
    """Store the centres, so that clusters keep their numbers. Returns the suggested count."""
    if len(store) < 2 * LEAST_MEAN_SIZE:
        raise EverlearnError(f"Clusters need at least {2 * LEAST_MEAN_SIZE} items. Add more.")
    if count is not None and not 2 <= count <= (most := min(len(store), MOST_CLUSTERS)):
        raise EverlearnError(f"--count must be from 2 to {most} for this index, not {count}.")
    vectors = vectors_of(store.sample([VECTOR], FITTING_SAMPLE))
    axes = principal_axes(vectors, AXES)
    points = ((vectors - axes.mean) @ axes.directions).numpy()
    suggested = _best_count(np.random.default_rng(0).permutation(points)[:CHOOSING_SAMPLE])
    means = _k_means(points, count or suggested, attempts=4)
    by_size = np.argsort(-np.bincount(means.labels_), kind="stable")[: len(set(means.labels_))]
    centres = torch.from_numpy(means.cluster_centers_[by_size]) @ axes.directions.T + axes.mean
    storage.write_tensors(store.folder / CENTRES, {"centres": centres})
    return suggested


def _k_means(points: np.ndarray, count: int, attempts: int) -> Any:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # duplicates may leave a cluster empty
        return KMeans(count, n_init=attempts, random_state=0).fit(points)


def _best_count(points: np.ndarray) -> int:
    """The count whose clusters have the highest mean silhouette (Rousseeuw 1987)."""
    from sklearn.metrics import pairwise_distances, silhouette_score

    distances = pairwise_distances(points)

    def silhouette(count: int) -> float:
        groups = _k_means(points, count, attempts=2).labels_
        return silhouette_score(distances, groups, metric="precomputed") if np.ptp(groups) else -1

    return max((n for n in COUNTS if n * LEAST_MEAN_SIZE <= len(points)), key=silhouette)


def move_clusters(source: Store, target: Store, earlier: Store | None) -> None:
    """Each keeps its number, and its centre becomes the mean of its members' new vectors."""
    if not has_clusters(source) or not len(source):
        return
    was_moved = "moved" in storage.read_tensors(source.folder / CENTRES)
    if was_moved and earlier is not None and has_clusters(earlier):  # they are its clusters
        shutil.copyfile(earlier.folder / CENTRES, target.folder / CENTRES)
        return
    ids, numbers = zip(*((part["id"], n) for part, n, _ in assigned(source, ["id"])), strict=True)
    order, number = (
        pa.chunked_array([c for part in ids for c in part.chunks]),
        torch.cat(numbers) - 1,
    )
    sample = target.sample(["id", VECTOR], FITTING_SAMPLE)
    groups = number[pc.index_in(sample["id"], order.combine_chunks()).to_pylist()]
    centres = torch.full((int(number.max()) + 1, target.width), FAR_AWAY)
    for group in groups.unique():
        centres[group] = vectors_of(sample.filter((groups == group).numpy())).mean(0)
    storage.write_tensors(
        target.folder / CENTRES, {"centres": centres, "moved": torch.tensor(True)}
    )


def has_clusters(store: Store) -> bool:
    return (store.folder / CENTRES).exists()


def assigned(store: Store, columns: list[str]) -> Iterator[tuple[pa.Table, Tensor, Tensor]]:
    """Items, the number of each one's cluster, and how near its centre each is."""
    if not has_clusters(store):
        raise EverlearnError("The index has no clusters yet. Run 'everlearn cluster' first.")
    centres = storage.read_tensors(store.folder / CENTRES)["centres"]
    for part in store.scan([*columns, VECTOR]):
        scores, rows = nearest(centres, vectors_of(part), 1, "euclidean")
        yield without_vectors(part), rows[:, 0] + 1, scores[:, 0]


def describe_clusters(store: Store) -> list[Cluster]:
    typical: dict[int, list[Neighbour]] = {}
    labels: dict[int, Counter[str | None]] = {}
    for part, numbers, scores in assigned(store, SHOWN):
        for number in numbers.unique().tolist():
            rows = (numbers == number).nonzero()[:, 0]
            labels.setdefault(number, Counter()).update(
                part["label"].take(rows.numpy()).to_pylist()
            )
            best = rows[scores[rows].topk(min(TYPICAL, len(rows))).indices]
            items = zip(part.take(best.numpy()).to_pylist(), scores[best].tolist(), strict=True)
            rivals = typical.get(number, []) + [Neighbour(score=s, **item) for item, s in items]
            typical[number] = sorted(rivals, key=lambda item: -item.score)[:TYPICAL]
    return [
        Cluster(n, labels[n].total(), typical[n], {k: v for k, v in labels[n].most_common() if k})
        for n in sorted(typical)
    ]
