"""Approximate search: 8-bit copies of the vectors, grouped around k-means centres.

A query scans the groups with the nearest centres, and the true vectors rank its shortlist.
"""

import math
from pathlib import Path

import numpy as np

from everlearn import storage
from everlearn.ops.search import ROWS_AT_ONCE, best
from everlearn.progress import log

APPROXIMATE_FROM = 200_000
MOST_UNCOVERED = 20_000
"""Rows added since the groups were made are scanned in full."""
GROUPS_PER_ROOT, SAMPLE_PER_GROUP, ROUNDS, SMALLEST_GROUP = 2, 32, 8, 4
SHARE_PROBED, LEAST_PROBED = 0.09, 32
SPARE = 20
CODES, TABLES = "codes", "tables.safetensors"


class Partitions:
    def __init__(self, folder: Path) -> None:
        self.folder, tables = folder, storage.read_arrays(folder / TABLES)
        self.centres, self.starts, self.rows = tables["centres"], tables["starts"], tables["rows"]
        self.middle, self.step, self.squares = tables["middle"], tables["step"], tables["squares"]
        shape = (len(self.rows), len(self.step))
        self.codes = np.asarray(np.memmap(folder / CODES, np.int8, "r", shape=shape))
        self._centre_squares = np.vecdot(self.centres, self.centres)

    def shortlist(self, query: np.ndarray, k: int, is_allowed: np.ndarray) -> np.ndarray:
        """Ascending rows that very likely hold the `k` nearest allowed ones."""
        count = max(LEAST_PROBED, math.ceil(SHARE_PROBED * len(self.centres)))
        groups = best((self.centres @ query - self._centre_squares / 2)[None], count)[1][0]
        spans = [slice(self.starts[group], self.starts[group + 1]) for group in groups.tolist()]
        weights = (query - self.middle) * self.step
        scores = np.concatenate([self.codes[span].astype(np.float32) @ weights for span in spans])
        scores -= np.concatenate([self.squares[span] for span in spans]) / 2
        rows = np.concatenate([self.rows[span] for span in spans])
        scores[~is_allowed[rows]] = -np.inf
        rows = rows[best(scores[None], 2 * k + SPARE)[1][0]]
        rows = np.concatenate([np.sort(rows), np.arange(len(self.rows), len(is_allowed))])
        return rows[is_allowed[rows]]

    def erase(self, rows: np.ndarray) -> None:
        codes = np.memmap(self.folder / CODES, np.int8, "r+", shape=self.codes.shape)
        codes[np.isin(self.rows, rows)] = 0
        codes.flush()


def needs_partitions(count: int, covered: int) -> bool:
    return count >= APPROXIMATE_FROM and (not covered or count - covered > MOST_UNCOVERED)


def write_partitions(folder: Path, vectors: np.ndarray) -> None:
    log.info(f"Preparing approximate search among {len(vectors):,} vectors.")
    count, rng = GROUPS_PER_ROOT * math.isqrt(len(vectors)), np.random.default_rng(0)
    sample = vectors[np.sort(rng.permutation(len(vectors))[: SAMPLE_PER_GROUP * count])]
    centres = _centres(sample, sample[rng.permutation(len(sample))[:count]])
    groups = _nearest_centre(centres, vectors)
    rows = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[rows], np.arange(len(centres) + 1))
    middle = sample.mean(0)
    step = np.abs(sample - middle).max(0).clip(1e-12) / 127
    squares = []
    with storage.atomic(folder) as draft:
        draft.mkdir()
        with (draft / CODES).open("wb") as file:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                part = vectors[rows[start : start + ROWS_AT_ONCE]] - middle
                file.write((part / step).round().clip(-127, 127).astype(np.int8).tobytes())
                squares.append(np.vecdot(part, part))
        tables = {"centres": centres, "starts": starts, "rows": rows, "middle": middle}
        tables |= {"step": step, "squares": np.concatenate(squares)}
        storage.write_arrays(draft / TABLES, tables)


def _centres(sample: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Lloyd's rounds. Tiny groups are dropped, since their centre would outlive a removed item."""
    for _ in range(ROUNDS):
        groups = _nearest_centre(centres, sample)
        members = np.split(np.argsort(groups), np.cumsum(np.bincount(groups)))
        centres = np.stack([sample[own].mean(0) for own in members if len(own) >= SMALLEST_GROUP])
    return centres


def _nearest_centre(centres: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    halves, step = np.vecdot(centres, centres) / 2, 2048
    parts = (vectors[start : start + step] for start in range(0, len(vectors), step))
    return np.concatenate([(part @ centres.T - halves).argmax(1) for part in parts])
