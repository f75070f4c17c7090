"""Groups of like items, by k-means. An item stays in its group until they are made anew."""

import math
import warnings
from typing import Any

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.indexing.database import Database
from everlearn.indexing.items import SHOWN, shown
from everlearn.indexing.labels import set_labels
from everlearn.indexing.results import Cluster, Neighbour
from everlearn.indexing.states import Vectors, in_parts, sample
from everlearn.indexing.store import Store, live_rows
from everlearn.ops.search import search

FITTING_SAMPLE, CHOOSING_SAMPLE = 50_000, 2000
AXES = 64
MOST_CLUSTERS = 1000
COUNTS = (*range(2, 13), 14, 16, 20, 24, 32, 40, 48, 64, 80, 100, 128)
LEAST_MEAN_SIZE, LEAST_SPLIT_SIZE, CLUSTERS_PER_KIND = 4, 20, 2
TYPICAL = 8


def fit_clusters(store: Store, count: int | None) -> int:
    """Put every item in a cluster, numbered from the largest. Returns the suggested count."""
    from sklearn.decomposition import PCA

    with store.reading() as db:
        vectors = store.states(db)[0]
        rows = np.flatnonzero(live_rows(db, vectors))
    if len(rows) < 2 * LEAST_MEAN_SIZE:
        raise EverlearnError(
            f"Clusters need at least {2 * LEAST_MEAN_SIZE} different items. Add more."
        )
    if count is not None and not 2 <= count <= (most := min(len(rows), MOST_CLUSTERS)):
        raise EverlearnError(f"The count must be from 2 to {most} for this index, not {count}.")
    values = vectors.values[sample(rows, FITTING_SAMPLE)]
    axes = PCA(min(AXES, *values.shape), random_state=0)
    points = axes.fit_transform(values)
    suggested = _pure_count(points)
    means = _k_means(points, count or suggested, attempts=4)
    by_size = np.argsort(-np.bincount(means.labels_), kind="stable")[: len(set(means.labels_))]
    centres = axes.inverse_transform(means.cluster_centers_[by_size]).astype(np.float32)
    with store.transaction() as db:
        assign_clusters(db, vectors, centres)
    return suggested


def assign_clusters(db: Database, vectors: Vectors, centres: np.ndarray) -> None:
    db.execute("UPDATE header SET grouping = grouping + 1")
    for rows in in_parts(np.arange(vectors.state.count)):
        scores, nearest = search(centres, vectors.values[rows], 1, "euclidean")
        columns = (nearest[:, 0] + 1, scores[:, 0], vectors.contents[rows])
        db.executemany(
            "UPDATE items SET cluster = ?, closeness = ? WHERE content = ?",
            zip(*(column.tolist() for column in columns), strict=True),
        )


def _k_means(points: np.ndarray, count: int, attempts: int) -> Any:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # duplicates may leave a cluster empty
        return KMeans(count, n_init=attempts, random_state=0).fit(points)


def _pure_count(points: np.ndarray) -> int:
    """More clusters than there seem to be kinds, since two that are alike can share a name."""
    kinds = _best_count(np.random.default_rng(0).permutation(points)[:CHOOSING_SAMPLE])
    wanted = max(CLUSTERS_PER_KIND * kinds, math.sqrt(len(points) / 8))
    return max(kinds, min(round(wanted), len(points) // LEAST_SPLIT_SIZE))


def _best_count(points: np.ndarray) -> int:
    """The count whose clusters have the highest mean silhouette (Rousseeuw 1987)."""
    from sklearn.metrics import pairwise_distances, silhouette_score

    distances = pairwise_distances(points)

    def silhouette(count: int) -> float:
        groups = _k_means(points, count, attempts=2).labels_
        return silhouette_score(distances, groups, metric="precomputed") if np.ptp(groups) else -1

    return max((n for n in COUNTS if n * LEAST_MEAN_SIZE <= len(points)), key=silhouette)


def describe_clusters(db: Database) -> list[Cluster]:
    counts: dict[int, dict[Any, int]] = {}
    for number, label, count in db.execute(
        """SELECT cluster, label, count(*) FROM items WHERE cluster NOTNULL
        GROUP BY 1, 2 ORDER BY 1, 3 DESC"""
    ):
        counts.setdefault(number, {})[label] = count
    typical: dict[int, list[Neighbour]] = {number: [] for number in counts}
    for row in db.execute(
        f"""SELECT {SHOWN}, closeness FROM whole_items WHERE number IN (
            SELECT number FROM (
                SELECT number, row_number() OVER (PARTITION BY cluster ORDER BY closeness DESC) AS n
                FROM items WHERE cluster NOTNULL
            ) WHERE n <= {TYPICAL}
        ) ORDER BY closeness DESC"""
    ):
        typical[row["cluster"]].append(Neighbour(**shown(row), score=row["closeness"]))
    grouping = _grouping(db)
    return [
        Cluster(n, sum(c.values()), typical[n], {k: v for k, v in c.items() if k}, grouping)
        for n, c in counts.items()
    ]


def members(db: Database, cluster: int) -> list[int]:
    if not _grouping(db):
        raise EverlearnError("The index has no clusters yet. Run 'everlearn cluster' first.")
    found = db.execute("SELECT number FROM items WHERE cluster = ?", [str(cluster)]).fetchall()
    if not found:
        raise EverlearnError(f"There is no cluster {cluster}. 'everlearn cluster' lists them.")
    return [row[0] for row in found]


def name_cluster(
    db: Database, cluster: int, label: str | None, grouping: int | None, may_replace: bool
) -> int:
    """Label the members that have no label, or only an earlier name of this very cluster."""
    if grouping not in (None, current := _grouping(db)):
        raise EverlearnError(
            "The clusters have been made anew since these were shown, so nothing was labelled. "
            "Look at the new ones."
        )
    members(db, cluster)
    found = db.execute(
        """SELECT number FROM items WHERE cluster = ?
        AND (label ISNULL OR label_grouping = ? OR (? AND label_source != 'user'))""",
        (cluster, current, may_replace),
    ).fetchall()
    set_labels(db, {row[0]: label for row in found}, "cluster", current)
    return len(found)


def _grouping(db: Database) -> int:
    return int(db.execute("SELECT grouping FROM header").fetchone()[0])
