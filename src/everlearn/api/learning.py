"""Verbs that learn an encoder, keep it up to date, and report on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path

    from everlearn.data.columns import Columns
    from everlearn.data.opening import Data
    from everlearn.encoders.loading import Model
    from everlearn.runs.drift import DriftResult
    from everlearn.runs.results import DemoResult, DryRun, ExperimentResult, TrainResult
    from everlearn.runs.run import Run
    from everlearn.runs.sweeps import SweepResult
    from everlearn.storage import PathLike


def train(
    data: Data,
    out: PathLike,
    *,
    method: str | None = None,
    strategy: str | None = None,
    backbone: Model | None = None,
    recipe: PathLike | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    watch: PathLike | Sequence[PathLike] | None = None,
    devices: int | None = None,
    plugin: PathLike | Sequence[PathLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> TrainResult | DryRun:
    """Learn an encoder from unlabeled images, texts or clips, as version 1 of a new run.

    With a pretrained backbone, its network stays as it is and a projection is fitted in closed
    form, which takes about three passes over the data. Otherwise, or if a method or a setting
    such as epochs is given, the network itself is trained first.

    Args:
        data: A folder, Parquet files or a quoted glob, a table, or 'cifar100'.
        out: The run folder to create.
        method: closed-form (default for pretrained weights), simclr (otherwise), vicreg,
            barlow, byol, mocov2plus, swav, simsiam, dino, nnclr,
            vicreg-branches, supcon or supervised.
        strategy: How updates keep what was learnt: cassle (default), cassle-features (default from
            pretrained weights), pnr, finetune, ewc, less-forget, pod; or er, der or lump, which
            keep items.
        backbone: widenet (default on a CPU), resnet18 (on a GPU), a timm model, or any
            pretrained image, text or audio model, such as facebook/dinov2-small; or one
            that a plugin registers.
        recipe: A packaged recipe or a YAML file of settings.
        epochs: Passes over the data. Default: from its size.
        batch_size: Items in a step. Default: from the data.
        image_size: Side in pixels. Default: from the data.
        seed: Fixes every random draw. Default: 0.
        watch: A labelled set to score this and every later version on. There may be several.
        devices: Share the work between this many GPUs of this machine.
        plugin: A Python file that registers your own components. There may be several.
        settings: Any setting by its name, such as optimizer.lr=0.001.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        overwrite: Replace an existing run, which stays usable until the new one is finished.
        dry_run: Give each setting, its value and where it came from, and write nothing.
    """
    options = _without(locals(), "plugin", "out", "text_column", "label_column")
    return _run(out, plugin).create(columns=_columns(text_column, label_column), **options)


def update(
    run: PathLike,
    data: Data,
    *,
    strategy: str | None = None,
    stream: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    watch: PathLike | Sequence[PathLike] | None = None,
    devices: int | None = None,
    plugin: PathLike | Sequence[PathLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    discard_unfinished: bool = False,
    dry_run: bool = False,
) -> TrainResult | DryRun:
    """Add a version that has learnt from new items too. The old ones are not needed.

    Args:
        run: A folder made by train or experiment.
        data: The new items: a folder, Parquet files or a quoted glob, or a table.
        strategy: How this update keeps what was learnt. Default: the run's own.
        stream: Cut the data, in its order, wherever it changes, and add a version for each part.
        epochs: Passes over the data. Default: the run's own, or from the data's size.
        batch_size: Items in a step. Default: the run's own, or from the data.
        seed: Fixes every random draw. Default: the run's own.
        watch: One more labelled set to score this and every later version on.
        devices: Share the work between this many GPUs of this machine.
        plugin: A Python file that registers your own components. There may be several.
        settings: Any setting by its name, such as optimizer.lr=0.001, for this update only.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        discard_unfinished: Drop an update, or a replacement of the run, that was interrupted.
        dry_run: Give each setting, its value and where it came from, and write nothing.
    """
    options = _without(locals(), "plugin", "run", "text_column", "label_column")
    return _run(run, plugin).update(columns=_columns(text_column, label_column), **options)


def resume(
    run: PathLike,
    *,
    devices: int | None = None,
    plugin: PathLike | Sequence[PathLike] | None = None,
) -> TrainResult | ExperimentResult | SweepResult:
    """Finish an interrupted train, update or experiment, exactly as it would have ended.

    Args:
        run: The folder that the interrupted command was writing.
        devices: Share the work between this many GPUs of this machine.
        plugin: A Python file that registers your own components. There may be several.
    """
    return _run(run, plugin).resume(devices=devices)


def drift(run: PathLike, data: Data, *, text_column: str | None = None) -> DriftResult:
    """Say whether new items differ from all that a run has learnt from.

    Args:
        run: A folder made by train or experiment.
        data: The new items: a folder, Parquet files or a quoted glob, or a table.
        text_column: A table's column of texts.
    """
    return _run(run).drift(data, columns=_columns(text_column, None))


def experiment(
    recipe: PathLike | None = None,
    train: Data | Sequence[Data] | None = None,
    test: Data | Sequence[Data] | None = None,
    out: PathLike | None = None,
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
    plugin: PathLike | Sequence[PathLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> ExperimentResult | SweepResult | DryRun:
    """Learn tasks in turn, and score every task after each.

    Labels cut the tasks and fit the probe; a self-supervised method never sees them. Several
    methods, strategies or seeds, with commas, make a sweep, which ends in a table. So does a list
    of values for any setting.

    Args:
        recipe: cifar100-quick, cifar100-paper, another packaged name or a YAML file.
            Default: none, so that train's defaults hold.
        train: Required. Labelled images to learn from: a folder, Parquet files, a table, or
            'cifar100'. For domains, there may be one for each.
        test: Required. Labelled images to score on, likewise.
        out: Required. The run folder to create.
        method: As for train. Default: the recipe's.
        strategy: As for train, or the baselines joint and first-task. Default: the recipe's.
        scenario: What tasks differ in: class (default), data, domain or unlike-domains.
        tasks: How many tasks to cut the data into.
        backbone: As for train. Default: the recipe's.
        epochs: Passes over each task. Default: the recipe's, or from the data.
        batch_size: Images in a step. Default: the recipe's, or from the data.
        image_size: Side in pixels. Default: the recipe's, or from the data.
        protocol: The score: linear (default), knn, online, augmented or finetune, on the network's
            own features; or vectors, which is kNN on what embed gives, beside the linear probe.
        label_fraction: The probe's share of the labels.
        transfer_train: Another data set to probe at the end.
        transfer_test: Its test part.
        seed: Fixes every random draw. Default: 0.
        devices: Share the work between this many GPUs of this machine.
        plugin: A Python file that registers your own components. There may be several.
        settings: Any setting by its name, such as optimizer.lr=0.001.
        label_column: A table's column of labels.
        overwrite: Replace an existing run or sweep, once the new one is finished.
        dry_run: Give each setting, its value and where it came from, and write nothing.
    """
    options = _without(locals(), "plugin", "out")
    from everlearn.errors import EverlearnError
    from everlearn.runs.experiments import ExperimentData, is_paths

    if train is None or test is None or out is None:
        raise EverlearnError("An experiment needs --train, --test and --out. Give each by name.")
    for side in ("train", "test"):  # the shell gives a list, even of one
        if is_paths(options[side]) and len(options[side]) == 1:
            options[side] = options[side][0]
    data = ExperimentData(**{name: options.pop(name) for name in ExperimentData.__annotations__})
    return _run(out, plugin).experiment(data=data, **options)


def report(
    *runs: PathLike, out: PathLike | None = None, data: Data | None = None, overwrite: bool = False
) -> Path:
    """Write one self-contained HTML page about a run, or several side by side.

    Args:
        runs: Folders made by train or experiment.
        out: The file to write. Default: report.html in the first run. A .pdf, .png or .svg gets
            one chart instead, of the experiments' accuracy by version.
        data: Images to show, since a run keeps none. Default: from where its data was.
        overwrite: Replace an existing file.
    """
    from everlearn.storage import as_path
    from everlearn.web.reporting import write_report
    from everlearn.web.run_chart import SUFFIXES, write_chart

    if out is not None and as_path(out).suffix.lower() in SUFFIXES:
        return write_chart(runs, as_path(out), overwrite)
    return write_report(runs, out, data, overwrite)


def demo(out: PathLike = "runs/demo", *, overwrite: bool = False) -> DemoResult:
    """Learn handwritten digits two at a time, and write a report. Nothing is downloaded.

    Args:
        out: The run folder to create.
        overwrite: Replace an existing run.
    """
    from everlearn.runs.results import DemoResult

    result = experiment("demo", "digits", "digits", out, overwrite=overwrite)
    return DemoResult(**vars(result), report=report(out))


def _run(path: PathLike, plugin: PathLike | Sequence[PathLike] | None = None) -> Run:
    from everlearn.plugins.loading import load_plugins
    from everlearn.runs.run import Run

    load_plugins(plugin)
    return Run(path)


def _columns(text: str | None, label: str | None) -> Columns:
    from everlearn.data.columns import Columns

    return Columns(text, label)


def _without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """Pass a verb's other arguments on by name, so that a new option is written only once."""
    return {name: value for name, value in arguments.items() if name not in names}
