"""experiment: one run, or a sweep of methods × strategies × seeds with its table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from everlearn import storage
from everlearn.data.opening import Data, locate
from everlearn.errors import EverlearnError
from everlearn.progress import log
from everlearn.recipes.loading import UnsuitablePair, given, load_settings, published_figures
from everlearn.settings import Section, Settings
from everlearn.storage import Format, PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.run import RUN_FORMAT, Run
from everlearn.web.tables import Cell, Spread, render_tables
from everlearn.workflows.execution import finish
from everlearn.workflows.experiments import Inputs, create_experiment
from everlearn.workflows.results import ExperimentResult, experiment_result

SWEEP_FORMAT = Format("everlearn sweep", "sweep.json", version=1, entries=("runs", "table.*"))


class Grid(Section):
    recipe: str
    inputs: dict[str, str | None] | None
    """None if some of the data was in memory."""
    runs: dict[str, Settings]
    published: dict[str, dict[str, float]]


@dataclass(frozen=True)
class SweepResult:
    run: Path
    protocol: str
    protocol_description: str
    cells: list[Cell]
    table: str
    """In Markdown."""
    files: list[Path]


def experiment(
    recipe: PathLike,
    train: Data,
    test: Data,
    out: PathLike,
    *,
    method: str | Sequence[str] | None = None,
    strategy: str | Sequence[str] | None = None,
    scenario: str | None = None,
    tasks: int | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    protocol: str | None = None,
    label_fraction: float | None = None,
    transfer_train: Data | None = None,
    transfer_test: Data | None = None,
    seed: int | str | Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> ExperimentResult | SweepResult:
    """Labels cut the tasks and fit the probe. A self-supervised method never sees them.

    Several methods, strategies or seeds, as a list or with commas, make it a sweep.
    """
    changes = given(
        settings,
        scenario=scenario,
        tasks=tasks,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        protocol=protocol,
        label_fraction=label_fraction,
    )
    inputs, folder = (
        Inputs(train, test, transfer_train, transfer_test, label_column),
        Path(out).expanduser(),
    )
    combinations = [
        given(changes, method=m, strategy=s, seed=n)
        for m, s, n in product(*map(_listed, (method, strategy, seed)))
    ]
    if len(combinations) == 1:
        requested = load_settings(recipe, combinations[0])
        storage.check_output(folder, overwrite, RUN_FORMAT)
        return _finished(create_experiment(inputs, requested, str(recipe), folder, overwrite))

    runs = {}
    for combination in combinations:
        try:
            chosen = load_settings(recipe, combination)
            runs[f"{chosen.method}-{chosen.strategy}-{chosen.seed}"] = chosen
        except UnsuitablePair as reason:
            log.warning(f"Left out of the sweep: {reason}")
    if not runs:
        raise EverlearnError("None of those methods suits any of those strategies.")
    grid = Grid(
        recipe=str(recipe),
        inputs=_located(inputs),
        runs=runs,
        published=published_figures(recipe, changes),
    )
    if overwrite or not SWEEP_FORMAT.holds(folder):
        storage.check_output(folder, overwrite, SWEEP_FORMAT)
        with storage.replacing(folder, overwrite, SWEEP_FORMAT) as draft:
            SWEEP_FORMAT.write(draft, grid.model_dump(mode="json"))
    return _sweep(folder, grid, inputs)


def resume_sweep(folder: Path) -> SweepResult:
    grid = Grid.parse(SWEEP_FORMAT.read(folder))
    if grid.inputs is None:
        raise EverlearnError("This sweep's data was in memory. Call experiment again as before.")
    return _sweep(folder, grid, Inputs(**grid.inputs))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    return list(dict.fromkeys(value)) if isinstance(value, Sequence) else [value]


def _located(inputs: Inputs) -> dict[str, str | None] | None:
    data = {name: value for name, value in vars(inputs).items() if name != "label_column"}
    if not all(isinstance(value, str | os.PathLike | None) for value in data.values()):
        return None
    located = {name: None if value is None else locate(value) for name, value in data.items()}
    return located | {"label_column": inputs.label_column}


def _finished(run: Run, twin: Run | None = None) -> ExperimentResult:
    with run.locked():
        finish(run, twin)
    return experiment_result(run)


def _sweep(folder: Path, grid: Grid, inputs: Inputs) -> SweepResult:
    results: dict[tuple[str, str], list[ExperimentResult]] = {}
    first_tasks: dict[str, Run] = {}
    with storage.locked(folder):
        _record(folder, grid)
        for number, (name, settings) in enumerate(grid.runs.items(), start=1):
            log.info(f"Run {number} of {len(grid.runs)}: {name}")
            run = Run(folder / "runs" / name)
            if not RUN_FORMAT.holds(run.folder):
                create_experiment(inputs, settings, grid.recipe, run.folder, overwrite=False)
            twin = None
            if not STRATEGIES[settings.strategy].changes_first_task:
                key = settings.model_dump_json(exclude={"strategy", "strategy_options"})
                twin = first_tasks.get(key)
                first_tasks.setdefault(key, run)
            results.setdefault((settings.method, settings.strategy), []).append(
                _finished(run, twin)
            )

        cells = [_cell(*pair, own, grid.published) for pair, own in results.items()]
        first = next(iter(results.values()))[0]
        tables = render_tables(cells, first.protocol_description)
        for suffix, text in tables.items():
            storage.write_text(folder / f"table.{suffix}", text)
    files = [folder / f"table.{suffix}" for suffix in tables]
    return SweepResult(
        folder, first.protocol, first.protocol_description, cells, tables["md"], files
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


def _cell(
    method: str,
    strategy: str,
    results: list[ExperimentResult],
    published: dict[str, dict[str, float]],
) -> Cell:
    def spread(name: str) -> Spread | None:
        values = [getattr(result, name) for result in results]
        return (
            None if None in values else Spread(mean(values), stdev(values) if values[1:] else None)
        )

    measures = {name: spread(name) for name in Cell.MEASURES}
    return Cell(method, strategy, len(results), published.get(method, {}).get(strategy), **measures)
