"""Sweeps: one experiment for each combination of settings, and their table."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.data.opening import locate
from everlearn.encoders.run_layout import REPLACEMENT, REPLACEMENTS, RUN_FORMAT, standing
from everlearn.errors import Diverged, EverlearnError
from everlearn.methods import METHODS
from everlearn.modalities.augmentation import VIEWS
from everlearn.models.catalog import BACKBONES
from everlearn.progress import log
from everlearn.runs.defaults import Layers
from everlearn.runs.experiments import Benchmark, ExperimentData, is_paths
from everlearn.runs.fingerprint import PYTHON, fingerprint
from everlearn.runs.folder import RunFolder, creating, finishing, locked
from everlearn.runs.grids import resolve_members
from everlearn.runs.making import finish
from everlearn.runs.results import DryRun, ExperimentResult, experiment_result
from everlearn.runs.tables import Cell, render_tables
from everlearn.settings import SCORING, Section, Settings
from everlearn.storage import Format, PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.learner import Learner

SWEEP_FORMAT = Format(
    "everlearn sweep",
    "sweep.json",
    version=2,
    entries=(
        *("table.*", "report.html", *REPLACEMENTS),
        *(
            f"{place}/*/{entry}"
            for place in ("runs", "outdated")
            for entry in (RUN_FORMAT.filename, *RUN_FORMAT.entries)
        ),
    ),
)


class Grid(Section):
    """The content of sweep.json."""

    recipe: str | None
    inputs: dict[str, str | list[str] | None] | None
    """None if some of the data was in memory."""
    runs: dict[str, Settings]
    code: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """The fingerprint of the method and strategy that each run began with. Version 1 has none."""
    variants: dict[str, str] = {}  # noqa: RUF012
    """Each run's values of the swept settings, but for method, strategy and seed."""

    def cells(self, names: Iterable[str]) -> dict[tuple[str, str, str], list[str]]:
        """Group runs that differ only in their seed, by method, strategy and variant."""
        groups: dict[tuple[str, str, str], list[str]] = {}
        for name in names:
            key = self.runs[name].method, self.runs[name].strategy, self.variants.get(name, "")
            groups.setdefault(key, []).append(name)
        return groups


@dataclass(frozen=True)
class SweepResult:
    run: Path
    protocol: str
    protocol_description: str
    cells: list[Cell]
    table: str
    """In Markdown."""
    files: list[Path]
    diverged: list[str]
    """Runs that are missing from the table."""
    reused: list[str]
    """Runs that were finished already, and were not trained again."""


def start_sweep(
    out: Path,
    recipe: PathLike | None,
    options: list[dict[str, Any]],
    data: ExperimentData,
    overwrite: bool,
    dry_run: bool,
) -> SweepResult | DryRun:
    """Run a new sweep, or go on with the one in `out`."""
    runs = resolve_members(recipe, options)
    grid = Grid(
        recipe=None if recipe is None else str(recipe),
        inputs=_located(data),
        runs={name: member.layers.settings for name, member in runs.items()},
        variants={name: member.variant for name, member in runs.items()},
    )
    if is_new := overwrite or not SWEEP_FORMAT.holds(out):
        storage.check_output(out, overwrite, SWEEP_FORMAT)
    proposals, cuts = {}, {}
    for name, settings in grid.runs.items():
        if (cut := settings.model_dump_json(include={"scenario", "tasks", "domains"})) not in cuts:
            cuts[cut] = Benchmark(data, settings)
        proposals[name] = cuts[cut].propose(grid.recipe, runs[name].layers)
    if dry_run:
        explained = [(name, *each) for name in runs for each in proposals[name].explain().items()]
        return DryRun(out, {f"{name}, {version}": found for name, version, found in explained})
    for name, *_ in grid.cells(runs).values():  # before anything is trained or replaced
        settings = proposals[name].layers.settings
        Learner(settings).check(settings, len(proposals[name].before.classes))
    if is_new:
        with creating(out, overwrite, SWEEP_FORMAT) as draft:
            SWEEP_FORMAT.write(draft, grid.model_dump(mode="json"))
    return _sweep(out, grid, data)


def resume_sweep(out: Path) -> SweepResult:
    folder = out / REPLACEMENT if (out / REPLACEMENT).exists() else standing(out)
    grid = Grid.parse(SWEEP_FORMAT.read(folder))
    if grid.inputs is None:
        raise EverlearnError("This sweep's data was in memory. Call experiment again as before.")
    return _sweep(out, grid, ExperimentData(**grid.inputs))  # type: ignore[arg-type]


def runs_by_cell(sweep: Path) -> dict[str, list[RunFolder]]:
    """Give the runs that a sweep has begun, under a name for each cell of its table."""
    grid, home = Grid.parse(SWEEP_FORMAT.read(standing(sweep))), standing(sweep) / "runs"
    cells = grid.cells(name for name in grid.runs if RUN_FORMAT.holds(home / name))
    return {
        ", ".join(filter(None, cell)): [RunFolder(home / name) for name in names]
        for cell, names in cells.items()
    }


def _located(data: ExperimentData) -> dict[str, Any] | None:
    located = vars(data).copy()
    for name, value in vars(data).items():
        if name != "label_column" and value is not None:
            if not (storage.is_path(value) or is_paths(value)):
                return None
            located[name] = locate(value) if storage.is_path(value) else list(map(locate, value))
    return located


def _sweep(out: Path, grid: Grid, data: ExperimentData) -> SweepResult:
    results: dict[str, ExperimentResult] = {}
    twins: dict[str, RunFolder] = {}
    with finishing(out, SWEEP_FORMAT) as folder:
        unchecked, reused = _record(folder, grid), []
        for number, (name, settings) in enumerate(grid.runs.items(), start=1):
            run = RunFolder(folder / "runs" / name)
            if RUN_FORMAT.holds(run.path) and run.is_finished(run.plan):
                reused.append(name)
            how = ", reused as it was finished earlier" * (name in reused)
            log.info(f"Run {number} of {len(grid.runs)}: {name}{how}")
            if not RUN_FORMAT.holds(run.path):
                benchmark = Benchmark(data, settings)
                layers = Layers().override("the sweep", settings.model_dump())
                with creating(run.path, overwrite=False) as draft:
                    benchmark.stage(benchmark.propose(grid.recipe, layers), RunFolder(draft))
            # From random weights, most strategies have no past and train the same first task.
            idle = set() if settings.protocol == "online" else SCORING
            first_task = settings.model_dump_json(exclude={"strategy", "strategy_options", *idle})
            shares = not (STRATEGIES[settings.strategy].changes_first_task or run.start_of(1))
            try:
                with locked(run.path):
                    finish(run, twin=twins.get(first_task) if shares else None)
            except Diverged as reason:
                log.warning(f"{name} is left out of the table. {reason}")
                continue
            if shares and name not in unchecked:
                twins.setdefault(first_task, run)
            results[name] = experiment_result(run)
        if not results:
            raise Diverged("Every run of the sweep diverged. Lower optimizer.lr.")

        cells = [
            Cell.of(*cell, [results[name] for name in names])
            for cell, names in grid.cells(results).items()
        ]
        protocol = ", ".join(dict.fromkeys(each.protocol for each in results.values()))
        description = " or ".join(dict.fromkeys(r.protocol_description for r in results.values()))
        tables = render_tables(cells, description)
        for suffix, text in tables.items():
            storage.write_text(folder / f"table.{suffix}", text)
    files = [out / f"table.{suffix}" for suffix in tables]
    diverged = [name for name in grid.runs if name not in results]
    return SweepResult(out, protocol, description, cells, tables["md"], files, diverged, reused)


def _components(settings: Settings) -> list[Any]:
    own: list[Any] = [VIEWS[name] for name in settings.views.extra]
    own += [BACKBONES[name] for name in BACKBONES if name == settings.backbone]
    return [METHODS[settings.method], STRATEGIES[settings.strategy], *own]


def _record(folder: Path, grid: Grid) -> list[str]:
    """Store the grid. A sweep may gain runs, but one that exists must mean what it meant.

    Runs whose code has changed are set aside. Return those whose code cannot be compared.
    """
    before = Grid.parse(SWEEP_FORMAT.read(folder))
    begun = [name for name in before.runs if (folder / "runs" / name).exists()]
    if any(grid.runs.get(n) != before.runs[n] or before.inputs != grid.inputs for n in begun):
        raise EverlearnError(
            f"{folder} holds a sweep with other data, settings or runs. To go on, repeat "
            "its command, to which you may add. Or choose another --out, or pass --overwrite."
        )
    code = {name: fingerprint(*_components(settings)) for name, settings in grid.runs.items()}
    if unchecked := [name for name in begun if not before.code.get(name, "").startswith(PYTHON)]:
        log.warning(
            f"Another version of everlearn or Python began {', '.join(unchecked)}, so changes to "
            "their code cannot be seen. They are kept; delete their folders to train them again."
        )
    for name in begun:
        if name in unchecked:
            code[name] = before.code.get(name, "")
        elif before.code[name] != code[name]:
            (outdated := folder / "outdated").mkdir(exist_ok=True)
            aside = outdated / f"{name}-{uuid.uuid4().hex[:8]}"
            (folder / "runs" / name).rename(aside)
            log.warning(
                f"The code of {name} has changed, so it runs again. It was moved to {aside}."
            )
    SWEEP_FORMAT.write(folder, grid.model_dump(mode="json") | {"code": code})
    return unchecked
