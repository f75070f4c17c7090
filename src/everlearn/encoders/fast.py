"""--fast: 8-bit products, calibrated on the user's data and checked there."""

from dataclasses import replace

import numpy as np

from everlearn.data.dataset import Dataset, Reader
from everlearn.encoders.encoder import Encoder
from everlearn.models.architecture import OWN
from everlearn.ops.projection import unit
from everlearn.progress import log

# How many items set the ranges, and how many others judge the result.
CALIBRATED = {"image": 16, "text": 128, "audio": 8}
CHECKED = {"image": 96, "text": 384, "audio": 48}
NEIGHBOURS, LEAST_KEPT = 5, 0.9


def made_fast(encoder: Encoder, dataset: Dataset) -> Encoder:
    """The encoder in int8 if that keeps the items' neighbours, or else as it is. It says which."""
    found = _try_int8(encoder, dataset)
    if isinstance(found, Encoder):
        return found
    log.warning(f"--fast uses the full model, because {found}.")
    return encoder


def _try_int8(encoder: Encoder, dataset: Dataset) -> Encoder | str:
    """The faster encoder, or the reason that there is none."""
    from everlearn.models.int8 import input_ranges

    if encoder.gradients:
        return "gradient features need it"
    count, network = CALIBRATED[encoder.modality], encoder.network
    sample = dataset.sample(count + CHECKED[encoder.modality])
    items = [item for _, item in Reader(sample, encoder.prepare)]
    if len(items) < count + CHECKED[encoder.modality] // 2:
        return "there are too few items to check another on"
    items = [items[n] for n in np.random.default_rng(0).permutation(len(items))]
    samples, checked = [item.samples[0] for item in items[:count]], items[count:]
    groups = network.inputs.batches(samples)
    batches = (network.inputs.collate([samples[n] for n in group]) for group in groups)
    if not (ranges := input_ranges(network.build(), batches)):
        return "only transformers have a faster form"
    full, kept = unit(encoder.embed(checked)), 0.0
    # A block's widest input has the worst outliers, so the second try leaves those products alone.
    widest = max(extremes.shape[1] for extremes in ranges.values())
    for chosen in filter(None, [ranges, {k: v for k, v in ranges.items() if v.shape[1] < widest}]):
        fast = replace(encoder, network=network.in_int8(chosen), former_identity=None)
        if not fast.network.open_graph(samples, encoder.blocks or [OWN]):
            return "8-bit products need OpenVINO, a CPU and a model that can be traced"
        vectors = unit(fast.embed(checked))
        if (kept := share_of_neighbours_kept(full, vectors)) >= LEAST_KEPT:
            log.info(
                f"--fast rounds {len(chosen)} of {len(ranges)} products to 8 bits. On "
                f"{len(checked)} of these items it kept {kept:.0%} of the {NEIGHBOURS} nearest "
                f"neighbours, and the mean cosine was {(full * vectors).sum(1).mean():.3f}."
            )
            return fast
    return f"8 bits kept only {kept:.0%} of these items' nearest neighbours"


def share_of_neighbours_kept(full: np.ndarray, other: np.ndarray) -> float:
    """Of each row's nearest by `other`, the share that is among its nearest by `full`."""
    true, found = full @ full.T, other @ other.T
    for similarities in (true, found):
        np.fill_diagonal(similarities, -np.inf)
    nearest = np.argsort(-found, axis=1)[:, :NEIGHBOURS]
    bar = np.sort(true, axis=1)[:, -NEIGHBOURS, None]
    return float((np.take_along_axis(true, nearest, 1) >= bar).mean())
