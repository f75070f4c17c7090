"""A sweep of methods × strategies × seeds, and its table."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from everlearn import storage
from everlearn.data.opening import locate
from everlearn.errors import Diverged, EverlearnError, UnsuitablePair
from everlearn.progress import log
from everlearn.runs.planning import Inputs, Survey, create_experiment, finished_experiment
from everlearn.runs.recipe_files import load_settings
from everlearn.runs.results import ExperimentResult
from everlearn.settings import Section, Settings
from everlearn.storage import Format, PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.run import RUN_FORMAT, Run
from everlearn.web.tables import Cell, Spread, render_tables

SWEEP_FORMAT = Format(
    "everlearn sweep", "sweep.json", version=1, entries=("runs", "table.*", "report.html")
)
OPTIONS = ("method_options", "strategy_options")


class Grid(Section):
    recipe: str
    inputs: dict[str, str | None] | None
    """None if some of the data was in memory."""
    runs: dict[str, Settings]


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


def start_sweep(
    recipe: PathLike,
    combinations: list[dict[str, Any]],
    inputs: Inputs,
    folder: Path,
    overwrite: bool,
) -> SweepResult:
    grid = Grid(recipe=str(recipe), inputs=_located(inputs), runs=_runs(recipe, combinations))
    is_new = overwrite or not SWEEP_FORMAT.holds(folder)
    if is_new:
        storage.check_output(folder, overwrite, SWEEP_FORMAT)
    survey = Survey.of(inputs, next(iter(grid.runs.values())))
    for cell in {(s.method, s.strategy): s for s in grid.runs.values()}.values():
        survey.checked(cell)  # before anything is trained or replaced
    if is_new:
        with storage.replacing(folder, overwrite, SWEEP_FORMAT) as draft:
            SWEEP_FORMAT.write(draft, grid.model_dump(mode="json"))
    return _sweep(folder, grid, inputs)


def _runs(recipe: PathLike, combinations: list[dict[str, Any]]) -> dict[str, Settings]:
    """Each suitable combination's settings. An option goes to the components that have it."""
    runs, used = {}, set()
    for changes in combinations:
        try:
            plain = load_settings(recipe, {k: v for k, v in changes.items() if k not in OPTIONS})
        except UnsuitablePair as reason:
            log.warning(f"Left out of the sweep: {reason}")
            continue
        options = Settings.parse({kind: changes.get(kind, {}) for kind in OPTIONS})
        own = {
            kind: {k: v for k, v in getattr(options, kind).items() if k in getattr(plain, kind)}
            for kind in OPTIONS
        }
        used |= {(kind, name) for kind in OPTIONS for name in own[kind]}
        runs[f"{plain.method}-{plain.strategy}-{plain.seed}"] = load_settings(recipe, changes | own)
    if not runs:
        raise EverlearnError("None of those methods suits any of those strategies.")
    asked = {(kind, name) for kind in OPTIONS for name in combinations[0].get(kind, {})}
    if unused := asked - used:
        raise EverlearnError(f"Nothing in the sweep has the setting '{'.'.join(min(unused))}'.")
    return runs


def resume_sweep(folder: Path) -> SweepResult:
    grid = Grid.parse(SWEEP_FORMAT.read(folder))
    if grid.inputs is None:
        raise EverlearnError("This sweep's data was in memory. Call experiment again as before.")
    return _sweep(folder, grid, Inputs(**grid.inputs))


def _located(inputs: Inputs) -> dict[str, str | None] | None:
    data = {name: value for name, value in vars(inputs).items() if name != "label_column"}
    if not all(isinstance(value, str | os.PathLike | None) for value in data.values()):
        return None
    located = {name: None if value is None else locate(value) for name, value in data.items()}
    return located | {"label_column": inputs.label_column}


def _sweep(folder: Path, grid: Grid, inputs: Inputs) -> SweepResult:
    results: dict[tuple[str, str], list[ExperimentResult]] = {}
    first_tasks: dict[str, Run] = {}
    diverged = []
    with storage.locked(folder):
        _record(folder, grid)
        for number, (name, settings) in enumerate(grid.runs.items(), start=1):
            log.info(f"Run {number} of {len(grid.runs)}: {name}")
            run = Run(folder / "runs" / name)
            if not RUN_FORMAT.holds(run.folder):
                create_experiment(
                    Survey.of(inputs, settings), settings, grid.recipe, run.folder, overwrite=False
                )
            key = settings.model_dump_json(exclude={"strategy", "strategy_options"})
            is_plain = not STRATEGIES[settings.strategy].changes_first_task
            shares = is_plain and not run.version_folder(0).exists()  # or there is a past to keep
            try:
                result = finished_experiment(run, first_tasks.get(key) if shares else None)
            except Diverged as reason:
                log.warning(f"{name} is left out of the table. {reason}")
                diverged.append(name)
                continue
            if shares:
                first_tasks.setdefault(key, run)
            results.setdefault((settings.method, settings.strategy), []).append(result)
        if not results:
            raise Diverged("Every run of the sweep diverged. Lower optimizer.lr.")

        cells = [_cell(*pair, own) for pair, own in results.items()]
        first = next(iter(results.values()))[0]
        tables = render_tables(cells, first.protocol_description)
        for suffix, text in tables.items():
            storage.write_text(folder / f"table.{suffix}", text)
    files = [folder / f"table.{suffix}" for suffix in tables]
    return SweepResult(
        folder, first.protocol, first.protocol_description, cells, tables["md"], files, diverged
    )


def _record(folder: Path, grid: Grid) -> None:
    """A sweep may go on, and gain runs, but a run that exists must mean what it meant."""
    before = Grid.parse(SWEEP_FORMAT.read(folder))
    begun = {
        name: settings
        for name, settings in before.runs.items()
        if (folder / "runs" / name).exists()
    }
    changed = [name for name in begun if grid.runs.get(name, begun[name]) != begun[name]]
    leftover = begun.keys() - grid.runs.keys()
    if begun and (changed or leftover or before.inputs != grid.inputs):
        raise EverlearnError(
            f"{folder} holds a sweep with other data, settings or runs. To go on, repeat "
            "its command, to which you may add. Or choose another --out, or pass --overwrite."
        )
    SWEEP_FORMAT.write(folder, grid.model_dump(mode="json"))


def _cell(method: str, strategy: str, results: list[ExperimentResult]) -> Cell:
    def spread(name: str) -> Spread | None:
        values = [getattr(result, name) for result in results]
        return (
            None if None in values else Spread(mean(values), stdev(values) if values[1:] else None)
        )

    measures = {name: spread(name) for name in Cell.MEASURES}
    return Cell(method, strategy, len(results), results[0].published_accuracy, **measures)
