"""A run: an encoder's versions, and the work that adds them.

Each command resolves its settings (defaults.py), proposes its tasks (plan.py), stores the plan in
the run's folder (folder.py), and makes the versions that the plan lacks (making.py).
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.opening import Data
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT
from everlearn.encoders.loading import Model, load, version_folder
from everlearn.encoders.run_layout import REPLACEMENT, RUN_FORMAT, find_version
from everlearn.errors import EverlearnError
from everlearn.models.catalog import make_storable
from everlearn.ops.distributed.ranks import on_rank_zero
from everlearn.progress import log
from everlearn.runs.defaults import Layers, for_data, given, resolve, resolve_update
from everlearn.runs.drift import DriftResult, measure_drift
from everlearn.runs.experiments import ExperimentData, run_experiment
from everlearn.runs.folder import RunFolder, creating, discard, finishing, locked
from everlearn.runs.grids import combinations
from everlearn.runs.making import finish, prepare
from everlearn.runs.plan import Plan, Proposal, Watch
from everlearn.runs.results import (
    DryRun,
    ExperimentResult,
    TrainResult,
    experiment_result,
    train_result,
)
from everlearn.runs.sweeps import SWEEP_FORMAT, SweepResult, resume_sweep, start_sweep
from everlearn.runs.training_data import TrainingData
from everlearn.storage import PathLike, as_path
from everlearn.training.learner import Learner, save_pretrained


class Run:
    """The run in the folder `path`, or the one to create there. It can stand for that path.

    Arguments are those of the verbs, such as `everlearn.train`, with `columns` for a table's
    columns. Any further keyword is a setting: `run.update("new/", epochs=5)`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def versions(self) -> list[int]:
        """The numbers of the finished versions. Pretrained weights are version 0."""
        return RunFolder.open(self.path).versions

    @property
    def default_version(self) -> int:
        """The version that is used where none is named."""
        return RunFolder.open(self.path).default_version

    def encoder(self, version: int | None = None, *, branch: int | None = None) -> Encoder:
        """Load a version, or one `branch` (1 or 2) of a two-branch version."""
        folder = RunFolder.open(self.path).find(version)
        return load(folder) if branch is None else load_branch(folder, branch)

    @on_rank_zero
    def create(
        self,
        data: Data,
        *,
        recipe: PathLike | None = None,
        watch: Watch = None,
        columns: Columns = Columns(),
        devices: int | None = None,
        overwrite: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> TrainResult | DryRun:
        """Learn version 1 from `data`, as `everlearn.train` does."""
        storage.check_output(self.path, overwrite, RUN_FORMAT)
        with _named(options.pop("backbone", None)) as backbone:
            layers = resolve(recipe, given(backbone=backbone, **options), is_train=True)
            opened = TrainingData.open(data, columns, layers.settings)
            return self._create(opened, for_data(layers, opened.dataset), watch, overwrite, dry_run)

    def _create(
        self, opened: TrainingData, layers: Layers, watch: Watch, overwrite: bool, dry_run: bool
    ) -> TrainResult | DryRun:
        empty = Plan(requested=layers.settings, tasks=[], classes=[]).watching(
            watch, opened.columns
        )
        proposal = Proposal.of_one_task(empty, opened, layers)
        if dry_run:
            return DryRun(self.path, proposal.explain())
        with creating(self.path, overwrite) as path:
            draft = RunFolder(path)
            save_pretrained(layers.settings, draft.version_folder(0))
            plan, learner = prepare(draft, proposal, draft.pending)
            draft.write_plan(plan)
        with finishing(self.path) as path:
            finish(RunFolder(path), learner)
        return train_result(RunFolder(self.path), 1, 1)

    @on_rank_zero
    def update(
        self,
        data: Data,
        *,
        stream: bool = False,
        watch: Watch = None,
        columns: Columns = Columns(),
        devices: int | None = None,
        discard_unfinished: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> TrainResult | DryRun:
        """Add a version that has learnt from `data` too, or one for each part of a `stream`."""
        RunFolder.open(self.path)  # before a lock file is put in some other folder
        with nullcontext() if dry_run else locked(self.path):
            run = RunFolder.open(self.path)
            finished, newest = _finished_plan(run, discard_unfinished), run.newest
            layers = resolve_update(finished.requested, given(**options))
            opened = TrainingData.open(data, columns, layers.settings)
            proposal = Proposal.of_one_task(finished.watching(watch, columns), opened, layers)
            proposal = proposal.following(run.find(), run.statistics(run.default_version), stream)
            if dry_run:
                return DryRun(self.path, proposal.explain())
            with storage.atomic(run.pending) as pending:
                plan, learner = prepare(run, proposal, pending)
                run.write_plan(finished)  # so that a discarded task never meets the new images
            discard(run.path / REPLACEMENT)
            run.write_plan(plan)
            finish(run, learner)
        return train_result(run, newest + 1, len(plan.tasks))

    @on_rank_zero
    def experiment(
        self,
        recipe: PathLike | None,
        data: ExperimentData,
        *,
        devices: int | None = None,
        overwrite: bool = False,
        dry_run: bool = False,
        **options: Any,
    ) -> ExperimentResult | SweepResult | DryRun:
        """Create the run, or a sweep of runs, as `everlearn.experiment` does."""
        if len(grid := combinations(given(**options))) > 1:
            return start_sweep(self.path, recipe, grid, data, overwrite, dry_run)
        return run_experiment(self.path, recipe, grid[0], data, overwrite, dry_run)

    @on_rank_zero
    def resume(self, *, devices: int | None = None) -> TrainResult | ExperimentResult | SweepResult:
        """Finish interrupted work, exactly as it would have ended."""
        if SWEEP_FORMAT.holds(self.path):
            return resume_sweep(self.path)
        RunFolder.open(self.path)
        with finishing(self.path) as path:
            plan = (run := RunFolder(path)).plan
            first = min(run.newest + 1, len(plan.tasks))
            if run.is_finished(plan):
                log.info(f"{self.path} is already finished.")
            finish(run)
        if plan.experiment and plan.experiment.versions == len(plan.tasks):
            return experiment_result(RunFolder(self.path))
        return train_result(RunFolder(self.path), first, len(plan.tasks))

    def drift(self, data: Data, *, columns: Columns = Columns()) -> DriftResult:
        """Say whether `data` differs from all that the run has learnt from."""
        return measure_drift(RunFolder.open(self.path), data, columns)


@contextmanager
def _named(model: "Model | None") -> Iterator[str | None]:
    """Give a backbone a name that settings can hold, by storing it for now if it has none."""
    if model is None:
        yield None
        return
    if storage.is_path(model) and not BOOSTED_FORMAT.holds(as_path(model)):
        folder = version_folder(model) or as_path(model)
        is_model = any((folder / name).is_file() for name in ("config.json", "encoder.json"))
        yield str(folder.resolve()) if is_model else os.fspath(model)
        return
    network = load(model).network
    if not network.is_storable:
        log.info("The module counts as pretrained. To train one from scratch, register it.")
    with TemporaryDirectory() as place:
        (network if network.is_storable else make_storable(network.build())).save(Path(place))
        yield place


def load_branch(model: object, branch: int) -> Encoder:
    """Load one side of a two-branch run. Its projector is a head, so this needs the learner."""
    folder = (find_version(os.fspath(model)) or as_path(model)) if storage.is_path(model) else None
    if folder is None or branch not in (1, 2) or not RUN_FORMAT.holds(folder.parent.parent):
        raise EverlearnError("--branch is 1 or 2, and needs a run.")
    learner = Learner(RunFolder(folder.parent.parent).plan.requested, folder)
    learner.load(folder, with_strategy=False)
    return learner.branch_encoder(branch - 1)


def _finished_plan(run: RunFolder, discard_unfinished: bool) -> Plan:
    """Give the plan that an update builds on, which has no unfinished work."""
    plan = run.plan
    if (run.path / REPLACEMENT).exists() and not discard_unfinished:
        raise EverlearnError(
            f"{run.path} holds an unfinished run that --overwrite began. Let it replace this one "
            f"with 'everlearn resume {run.path}', or drop it with --discard-unfinished."
        )
    if run.is_finished(plan):
        return plan
    is_update = (plan.experiment.versions if plan.experiment else 1) <= run.newest < len(plan.tasks)
    if is_update and discard_unfinished:
        return plan.model_copy(update={"tasks": plan.tasks[: run.newest]})
    raise EverlearnError(
        f"{run.path} has unfinished work. Finish it with 'everlearn resume {run.path}'"
        + (", or drop it with --discard-unfinished." if is_update else ".")
    )
