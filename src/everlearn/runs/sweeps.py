"""Sweeps: one experiment for each method, strategy and seed, and their table."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.data.opening import locate
from everlearn.encoders.versions import REPLACEMENT, REPLACEMENTS, RUN_FORMAT, standing
from everlearn.errors import Diverged, EverlearnError, UnsuitablePair
from everlearn.methods import METHODS
from everlearn.progress import log
from everlearn.runs.defaults import Layers, given, resolve
from everlearn.runs.experiments import Benchmark, ExperimentData
from everlearn.runs.fingerprint import PYTHON, fingerprint
from everlearn.runs.folder import RunFolder, creating, finishing, locked
from everlearn.runs.results import DryRun, ExperimentResult, experiment_result
from everlearn.runs.tables import Cell, render_tables
from everlearn.runs.versions import finish
from everlearn.settings import Section, Settings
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
SWEPT = ("method", "strategy", "seed")
OPTIONS = ("method_options", "strategy_options")


class Grid(Section):
    """The content of sweep.json."""

    recipe: str
    inputs: dict[str, str | None] | None
    """None if some of the data was in memory."""
    runs: dict[str, Settings]
    code: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """The fingerprint of the method and strategy that each run began with. Version 1 has none."""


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


def combinations(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Give the options of each run. Several values come as a list, or with commas."""

    def listed(value: Any) -> list[Any]:
        value = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        return list(dict.fromkeys(value)) if isinstance(value, Sequence) else [value]

    if not (grid := list(product(*(listed(options.get(name)) for name in SWEPT)))):
        raise EverlearnError("The list of methods, strategies or seeds is empty.")
    return [given(**{**options, **dict(zip(SWEPT, values, strict=True))}) for values in grid]


def start_sweep(
    out: Path,
    recipe: PathLike,
    options: list[dict[str, Any]],
    data: ExperimentData,
    overwrite: bool,
    dry_run: bool,
) -> SweepResult | DryRun:
    """Run a new sweep, or go on with the one in `out`."""
    runs = _resolve_runs(recipe, options)
    settings = {name: layers.settings for name, layers in runs.items()}
    grid = Grid(recipe=str(recipe), inputs=_located(data), runs=settings)
    if is_new := overwrite or not SWEEP_FORMAT.holds(out):
        storage.check_output(out, overwrite, SWEEP_FORMAT)
    benchmark = Benchmark(data, next(iter(settings.values())))
    proposals = {name: benchmark.propose(grid.recipe, layers) for name, layers in runs.items()}
    if dry_run:
        explained = [(name, *each) for name in runs for each in proposals[name].explain().items()]
        return DryRun(out, {f"{name}, {version}": found for name, version, found in explained})
    pairs = {(s.method, s.strategy): s for s in (p.layers.settings for p in proposals.values())}
    for each in pairs.values():  # before anything is trained or replaced
        Learner(each).check(each, len(benchmark.cut.classes))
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


def _resolve_runs(recipe: PathLike, grid: list[dict[str, Any]]) -> dict[str, Layers]:
    """Resolve each suitable combination. An option goes only to the components that have it."""
    runs, used = {}, set()
    for options in grid:
        try:
            plain = resolve(recipe, {k: v for k, v in options.items() if k not in OPTIONS}).settings
        except UnsuitablePair as reason:
            log.warning(f"Left out of the sweep: {reason}")
            continue
        asked = Settings.parse({kind: options.get(kind, {}) for kind in OPTIONS})
        own = {
            kind: {k: v for k, v in getattr(asked, kind).items() if k in getattr(plain, kind)}
            for kind in OPTIONS
        }
        used |= {(kind, name) for kind in OPTIONS for name in own[kind]}
        runs[f"{plain.method}-{plain.strategy}-{plain.seed}"] = resolve(recipe, options | own)
    if not runs:
        raise EverlearnError("None of those methods suits any of those strategies.")
    if unused := {(kind, name) for kind in OPTIONS for name in grid[0].get(kind, {})} - used:
        raise EverlearnError(f"Nothing in the sweep has the setting '{'.'.join(min(unused))}'.")
    return runs


def _located(data: ExperimentData) -> dict[str, str | None] | None:
    sets = {name: value for name, value in vars(data).items() if name != "label_column"}
    if not all(value is None or storage.is_path(value) for value in sets.values()):
        return None
    return vars(data) | {name: locate(value) for name, value in sets.items() if value is not None}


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
            first_task = settings.model_dump_json(exclude={"strategy", "strategy_options"})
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

        seeds: dict[tuple[str, str], list[ExperimentResult]] = {}
        for name, result in results.items():
            seeds.setdefault((grid.runs[name].method, grid.runs[name].strategy), []).append(result)
        cells = [Cell.of(*pair, own) for pair, own in seeds.items()]
        protocol, description = result.protocol, result.protocol_description
        tables = render_tables(cells, description)
        for suffix, text in tables.items():
            storage.write_text(folder / f"table.{suffix}", text)
    files = [out / f"table.{suffix}" for suffix in tables]
    diverged = [name for name in grid.runs if name not in results]
    return SweepResult(out, protocol, description, cells, tables["md"], files, diverged, reused)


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
    code = {n: fingerprint(METHODS[s.method], STRATEGIES[s.strategy]) for n, s in grid.runs.items()}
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
