"""End a version with its projection, which is all that a closed-form version learns."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.boosting.adapt import Adaptation
from everlearn.boosting.statistics import Statistics
from everlearn.data.dataset import Dataset, Skipped, warn_of_skipped
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import copy_backbone, save_encoder
from everlearn.encoders.loading import load
from everlearn.errors import EverlearnError
from everlearn.modalities.image import ImageModality
from everlearn.ops.distributed import ranks
from everlearn.runs.storing import Learnt
from everlearn.settings import PROJECTION_VIEWS, ProjectionSettings, Settings

SUMS = "sums.safetensors"
CARRYING_SAMPLE = 4096
FROM_SCRATCH_WIDTH = 384
LEAST_VARIANCE = 1e-5


def fit_closed_form(
    parent: Path, open_task: Callable[[], Dataset], dataset: Dataset, settings: Settings
) -> tuple[Learnt, list[Skipped]]:
    """Add a task to the version in `parent`. Other ranks call `open_task` for their `dataset`."""
    started, previous = time.monotonic(), load(parent)
    adaptation = _adaptation(previous, settings, _sums_in(parent))
    with ranks.on_all_ranks(_measure_on_other_rank, parent, open_task, settings):
        shares = ranks.gather_streams([adaptation.measure(dataset)])
        measured = [share for stream in shares for share in stream]
    warn_of_skipped(skipped := adaptation.add_parts(dataset, measured))
    if adaptation.statistics and adaptation.statistics.variances[-1].sum() < LEAST_VARIANCE:
        raise EverlearnError(
            f"The items of {dataset.name} are all the same to the model, so there is nothing to "
            "learn from them. Check that they are not blank, or copies of one."
        )
    keep_network = partial(copy_backbone, parent, copy=storage.link)
    encoder = adaptation.encoder
    saver = _Saver(keep_network, adaptation, encoder)
    return Learnt(encoder, previous, dataset, saver, time.monotonic() - started), skipped


def _measure_on_other_rank(
    parent: Path, open_task: Callable[[], Dataset], settings: Settings
) -> None:
    ranks.gather_streams([_adaptation(load(parent), settings).measure(open_task())])


def with_projection(
    learnt: Learnt, parent: Path | None, settings: Settings, is_pretrained: bool
) -> Learnt:
    """Add the projection to a trained network, with what earlier versions had summed."""
    earlier = _sums_in(parent) if parent else None
    if not is_pretrained:
        # There is no model to stay close to, unless the items are too few to span the axes.
        count = len(learnt.dataset) + (float(earlier.count) if earlier else 0)
        is_scarce = count <= (settings.projection.width or FROM_SCRATCH_WIDTH)
        unset = {"own_weight": None if is_scarce else 0.0, "width": FROM_SCRATCH_WIDTH}
        chosen = ProjectionSettings.parse(unset | settings.projection.model_dump(exclude_none=True))
        settings = settings.model_copy(update={"projection": chosen})
    adaptation = _adaptation(learnt.for_task(learnt.encoder), settings)
    if learnt.previous and earlier:
        before = replace(learnt.for_task(learnt.previous), projection=None)
        adaptation.carry(earlier, before, learnt.dataset.sample(CARRYING_SAMPLE))
    adaptation.add(learnt.dataset)
    encoder = adaptation.encoder.reading(learnt.encoder.inputs)
    return replace(learnt, encoder=encoder, save=_Saver(learnt.save, adaptation, encoder))


def _adaptation(encoder: Encoder, settings: Settings, sums: Statistics | None = None) -> Adaptation:
    """Set up a projection's fit. Views of images take the run's flips, turns and own changes."""
    if isinstance(inputs := copy(encoder.inputs), ImageModality):
        asked = settings.views.model_dump(include=PROJECTION_VIEWS)
        inputs.views = inputs.views.model_copy(update=asked)
        encoder = replace(encoder, inputs=inputs)
    return Adaptation(encoder, sums, settings.projection, settings.seed)


@dataclass(frozen=True)
class _Saver:
    save_network: Callable[[Path], Any]
    adaptation: Adaptation
    encoder: Encoder

    def __call__(self, folder: Path) -> None:
        assert self.adaptation.statistics is not None
        self.save_network(folder)
        save_encoder(self.encoder, folder)
        self.adaptation.statistics.save(folder / SUMS)


def _sums_in(version: Path) -> Statistics | None:
    return Statistics.load(version / SUMS) if (version / SUMS).exists() else None
