"""experiment: learn tasks in turn, and score every task after each."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from everlearn import storage
from everlearn.data.opening import Data
from everlearn.errors import EverlearnError
from everlearn.ops.distributed.ranks import on_rank_zero
from everlearn.runs.planning import Inputs, Survey, create_experiment, finished_experiment
from everlearn.runs.recipe_files import given, load_settings
from everlearn.runs.results import ExperimentResult
from everlearn.runs.sweeps import SweepResult, start_sweep
from everlearn.storage import PathLike, as_path
from everlearn.training.run import RUN_FORMAT


@on_rank_zero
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
    devices: int | None = None,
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
    inputs = Inputs(train, test, transfer_train, transfer_test, label_column)
    folder = as_path(out)
    combinations = [
        given(changes, method=m, strategy=s, seed=n)
        for m, s, n in product(*map(_listed, (method, strategy, seed)))
    ]
    if len(combinations) > 1:
        return start_sweep(recipe, combinations, inputs, folder, overwrite)
    if not combinations:
        raise EverlearnError("The list of methods, strategies or seeds is empty.")
    requested = load_settings(recipe, combinations[0])
    storage.check_output(folder, overwrite, RUN_FORMAT)
    survey = Survey.of(inputs, requested)
    return finished_experiment(create_experiment(survey, requested, str(recipe), folder, overwrite))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    return list(dict.fromkeys(value)) if isinstance(value, Sequence) else [value]
