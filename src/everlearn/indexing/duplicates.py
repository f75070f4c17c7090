"""Find copies and near-copies: images by their pixels, and all else by their vectors.

Resizing and compressing a texture can move its vector further than a new picture would lie, so
vectors judge only the images whose originals are gone.
"""

from typing import Any

import numpy as np

from everlearn.indexing.searching import Searcher
from everlearn.ops.graph import all_neighbours, distances
from everlearn.ops.projection import unit
from everlearn.ops.search import Found

NEAR_BY_SPACING, NEAR_BY_SPREAD = 0.2, 0.005
"""Shares of the distance to an item's farthest listed neighbour, and between any two items."""
SIDE, CANDIDATES = 32, 4
ALIKE_COARSELY, ALIKE_FINELY = 0.85, 0.85
PAIRS_AT_ONCE = 4096


def duplicate_groups(searcher: Searcher, rows: np.ndarray, near: Found) -> np.ndarray:
    """A group's number for each of `rows`, whose nearest others are `near`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    gaps = distances(near[0], searcher.vectors.state.metric)
    spread = searcher.vectors.values[rows[:: len(rows) // 2000 + 1]].var(0).sum()
    first, rank = np.nonzero(
        gaps <= np.maximum(NEAR_BY_SPACING * gaps[:, -1:], NEAR_BY_SPREAD * spread)
    )
    pairs = np.stack([first, np.searchsorted(rows, near[1][first, rank])])
    if searcher.vectors.state.modality == "image":
        seen, thumbnails = _thumbnails(searcher, rows)
        pairs = np.hstack([pairs[:, ~np.isin(pairs, seen).all(0)], seen[_alike(thumbnails)]])
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(rows), len(rows)))
    return connected_components(links, directed=False)[1]


def _thumbnails(searcher: Searcher, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places among `rows` of the images that are at hand, and small grey copies of them."""
    from PIL import Image

    from everlearn.data.dataset import Reader
    from everlearn.data.images import decode_image
    from everlearn.indexing.originals import originals_of
    from everlearn.progress import progress

    def shrink(item: Any) -> np.ndarray:
        grey = decode_image(item, 4 * SIDE).convert("L")
        return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BOX))

    thumbnails = np.zeros((len(rows), SIDE, SIDE), np.uint8)
    seen: list[int] = []
    originals = originals_of(searcher.store, searcher.vectors.contents[rows])
    with progress("Comparing", len(rows), "items") as reach:
        for place, thumbnail in Reader(originals, shrink, may_be_empty=True):
            if np.ptp(thumbnail):  # a flat one has no edges to compare
                thumbnails[len(seen)] = thumbnail
                seen.append(place)
            reach(place + 1)
    return np.array(seen, int), thumbnails[: len(seen)]


def _alike(thumbnails: np.ndarray) -> np.ndarray:
    """The pairs whose edges agree, as 2×N. Those at half the size find the candidates."""
    if len(thumbnails) < 2:
        return np.empty((2, 0), int)
    halved = thumbnails.reshape(-1, SIDE // 2, 2, SIDE // 2, 2).sum((2, 4), np.int16)
    coarse = np.vstack([_edges(p) for p in np.array_split(halved, len(halved) // 4096 + 1)])
    scores, found = all_neighbours(coarse, CANDIDATES, "cosine", np.arange(len(coarse)))
    pairs = np.stack([np.nonzero(scores >= ALIKE_COARSELY)[0], found[scores >= ALIKE_COARSELY]])
    parts = np.array_split(pairs, pairs.shape[1] // PAIRS_AT_ONCE + 1, axis=1)
    finely = [np.vecdot(_edges(thumbnails[a]), _edges(thumbnails[b])) for a, b in parts]
    return pairs[:, np.concatenate(finely) >= ALIKE_FINELY]


def _edges(images: np.ndarray) -> np.ndarray:
    """The steps between neighbouring pixels, at unit length. Lighting hardly changes them."""
    images, side = images.astype(np.float32), images.shape[1]
    steps = [np.diff(images, axis=axis).reshape(-1, side * (side - 1)) for axis in (1, 2)]
    return unit(np.hstack([own - own.mean(1, keepdims=True) for own in steps]))
