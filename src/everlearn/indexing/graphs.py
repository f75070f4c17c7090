"""An index's neighbour graph, kept beside its vectors so that labelling never rebuilds it."""

from contextlib import suppress
from copy import copy

import numpy as np

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.indexing.states import Vectors, sample
from everlearn.ops.graph import Graph

MOST_JOINED = 16_384
"""Of a larger index, a sample shows the shape well enough."""
MOST_GROWTH = 1.02

Arrays = dict[str, np.ndarray]


class Graphs:
    """Gives the graph in memory, or else the one on disk, or else a new one."""

    def __init__(self) -> None:
        self._last: tuple[str, Arrays, Graph] | None = None

    def of(self, vectors: Vectors, is_live: np.ndarray) -> Graph:
        last = self._last
        if last and last[0] == vectors.state.files and _still_holds(last[1], vectors, is_live):
            (graph := copy(last[2])).vectors = vectors.values  # which may have grown
            kept = last[1]
        else:
            kept = _stored(vectors, is_live) or _built(vectors, is_live)
            graph = Graph(vectors.values, vectors.state.metric, kept["rows"], kept["neighbours"])
        self._last = vectors.state.files, kept, graph
        return graph


def _still_holds(kept: Arrays, vectors: Vectors, is_live: np.ndarray) -> bool:
    """Whether a kept graph is usable: its vectors are unchanged, and the index has hardly grown."""
    rows = kept["rows"]
    return bool(
        rows[-1] < len(is_live)
        and is_live[rows].all()
        and np.array_equal(vectors.kinds[rows], kept["kinds"])
        and np.count_nonzero(is_live) <= MOST_GROWTH * kept["count"]
    )


def _stored(vectors: Vectors, is_live: np.ndarray) -> Arrays | None:
    with suppress(EverlearnError):
        if _still_holds(kept := storage.read_arrays(vectors.graph_file), vectors, is_live):
            return kept
    return None


def _built(vectors: Vectors, is_live: np.ndarray) -> Arrays:
    rows = sample(np.flatnonzero(is_live), MOST_JOINED)
    kept = {
        "rows": rows,
        "neighbours": Graph.build(vectors.values, vectors.state.metric, rows).neighbours,
        "kinds": vectors.kinds[rows],
        "count": np.array(np.count_nonzero(is_live)),
    }
    with suppress(EverlearnError):  # an index that can only be read still answers
        storage.write_arrays(vectors.graph_file, kept)
    return kept
