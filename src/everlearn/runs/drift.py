"""Test whether new data differs from what a run has learnt from."""

from dataclasses import dataclass

import torch

from everlearn.data.columns import Columns
from everlearn.data.dataset import Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.encoders.loading import load
from everlearn.errors import EverlearnError
from everlearn.evaluation.shift import DataProfile, shift_between
from everlearn.runs.folder import RunFolder

SAMPLE = 512
FEWEST_IMAGES = 16


@dataclass(frozen=True)
class TaskShift:
    version: int
    data: str
    shift: float
    p_value: float
    differs: bool


@dataclass(frozen=True)
class DriftResult:
    drift: bool
    """Whether the data differs from that of every version."""
    images: int
    tasks: list[TaskShift]
    """From the newest version back to the first that the data is like."""
    skipped: list[Skipped]


def measure_drift(run: RunFolder, data: Data, columns: Columns) -> DriftResult:
    """Compare a sample of `data` with each version's statistics, by that version's encoder."""
    tasks = run.plan.tasks
    sample = open_data(data, run.plan.requested.modality, columns).sample(SAMPLE)
    versions = {n: seen for n in reversed(run.versions) if (seen := run.statistics(n))}
    if not versions:
        raise EverlearnError(
            f"{run.path} has no finished version with statistics. Resume or update it first."
        )
    shifts = []
    for version, seen in versions.items():
        embedded = load(run.version_folder(version)).unprojected.embed_all(sample)
        if len(embedded.rows) < FEWEST_IMAGES:
            raise EverlearnError(
                f"{sample.name} has {len(embedded.rows)} readable item(s), too few to judge. "
                f"Give at least {FEWEST_IMAGES}."
            )
        shift = shift_between(seen, DataProfile.of(torch.as_tensor(embedded.vectors)))
        name = tasks[version - 1].data
        shifts.append(TaskShift(version, name, shift.size, shift.p_value, shift.is_real))
        if not shift.is_real:
            break
    warn_of_skipped(embedded.skipped)
    return DriftResult(shifts[-1].differs, len(embedded.rows), shifts, embedded.skipped)
