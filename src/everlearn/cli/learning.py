"""Commands that train and measure."""

from typing import Annotated

from typer import Argument, Option, Typer

import everlearn
from everlearn.cli import display
from everlearn.cli import options as o

commands = Typer()


@commands.command()
def demo(out: o.OutRun = "runs/demo", overwrite: o.Overwrite = False, json: o.Json = False) -> None:
    """Learn handwritten digits two at a time, and write a report. Nothing is downloaded."""
    display.show(everlearn.demo(out, overwrite=overwrite), json, display.demonstrated)


@commands.command()
def train(
    data: o.Data,
    out: o.OutRun,
    method: o.Method = None,
    strategy: o.Strategy = None,
    backbone: o.Backbone = None,
    recipe: Annotated[str | None, Option(help="A packaged recipe or a YAML file.")] = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    image_size: o.ImageSize = None,
    seed: o.Seed = None,
    watch: o.Watch = None,
    devices: o.Devices = None,
    settings: o.Settings = None,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Learn an encoder from unlabeled images."""
    result = everlearn.train(
        data,
        out,
        method=method,
        strategy=strategy,
        backbone=backbone,
        recipe=recipe,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        seed=seed,
        watch=watch,
        devices=devices,
        settings=o.parse_settings(settings),
        text_column=text_column,
        label_column=label_column,
        overwrite=overwrite,
    )
    display.show(result, json, display.trained)


@commands.command()
def update(
    run: o.RunFolder,
    data: o.Data,
    strategy: o.Strategy = None,
    stream: Annotated[
        bool, Option("--stream", help="Cut DATA, in its order, into a task wherever it changes.")
    ] = False,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    seed: o.Seed = None,
    watch: o.Watch = None,
    devices: o.Devices = None,
    settings: o.Settings = None,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    discard_unfinished: Annotated[
        bool, Option("--discard-unfinished", help="Drop an update that was interrupted.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Learn from new images too, without the old ones."""
    result = everlearn.update(
        run,
        data,
        strategy=strategy,
        stream=stream,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        watch=watch,
        devices=devices,
        settings=o.parse_settings(settings),
        text_column=text_column,
        label_column=label_column,
        discard_unfinished=discard_unfinished,
    )
    display.show(result, json, display.trained)


@commands.command()
def resume(run: o.RunFolder, devices: o.Devices = None, json: o.Json = False) -> None:
    """Finish an interrupted train, update or experiment."""
    display.show(everlearn.resume(run, devices=devices), json, display.any_run)


@commands.command()
def drift(run: o.RunFolder, data: o.Data, json: o.Json = False) -> None:
    """Say whether new images differ from all that a run has learnt from."""
    display.show(everlearn.drift(run, data), json, display.drifted)


@commands.command()
def experiment(
    recipe: Annotated[
        str,
        Argument(
            metavar="RECIPE",
            help="cifar100-quick, cifar100-paper, another packaged name or a YAML file.",
        ),
    ],
    train: o.Train,
    test: o.Train,
    out: o.OutRun,
    method: o.Method = None,
    strategy: o.Strategy = None,
    scenario: Annotated[str | None, Option(help="class (default), data or domain.")] = None,
    tasks: Annotated[int | None, Option(help="How many tasks to cut the data into.")] = None,
    backbone: o.Backbone = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    image_size: o.ImageSize = None,
    protocol: Annotated[
        str | None, Option(help="linear (default), knn, online or augmented.")
    ] = None,
    label_fraction: Annotated[float | None, Option(help="The probe's share of the labels.")] = None,
    transfer_train: Annotated[
        str | None, Option(help="Another data set to probe at the end.")
    ] = None,
    transfer_test: Annotated[str | None, Option(help="Its test part.")] = None,
    seed: Annotated[str | None, Option(help="Fixes every random draw. Default: 0.")] = None,
    devices: o.Devices = None,
    settings: o.Settings = None,
    label_column: o.LabelColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Learn tasks in turn, and score every task after each.

    Several values of --method, --strategy or --seed, with commas, sweep them into a table.
    """
    result = everlearn.experiment(
        recipe,
        train,
        test,
        out,
        method=method,
        strategy=strategy,
        scenario=scenario,
        tasks=tasks,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        protocol=protocol,
        label_fraction=label_fraction,
        transfer_train=transfer_train,
        transfer_test=transfer_test,
        seed=seed,
        devices=devices,
        settings=o.parse_settings(settings),
        label_column=label_column,
        overwrite=overwrite,
    )
    display.show(result, json, display.any_run)


@commands.command()
def evaluate(
    model: o.Model,
    train: o.Train,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Leave it out for measures that need no labels.")
    ] = None,
    protocol: Annotated[str, Option(help="knn, linear, retrieval or revisited.")] = "knn",
    shots: Annotated[int | None, Option(help="Use only the first N of each class.")] = None,
    label_fraction: Annotated[float, Option(help="Use only this share of the labels.")] = 1.0,
    k: Annotated[int | None, Option("-k", "--k", help="Neighbours that vote.")] = None,
    temperature: Annotated[float | None, Option(help="Weigh votes by similarity.")] = None,
    crop: Annotated[bool, Option(help="For revisited: cut each query to its box.")] = True,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    json: o.Json = False,
) -> None:
    """Measure an encoder."""
    result = everlearn.evaluate(
        model,
        train,
        test,
        protocol=protocol,
        shots=shots,
        label_fraction=label_fraction,
        k=k,
        temperature=temperature,
        crop=crop,
        text_column=text_column,
        label_column=label_column,
    )
    display.show(result, json, display.evaluated)


@commands.command()
def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="One run, or several to compare.")],
    out: Annotated[str | None, Option(help="Default: report.html in the first run.")] = None,
    data: Annotated[str | None, Option(help="Images to show. Default: the run's own.")] = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Write one self-contained HTML page."""
    path = everlearn.report(*runs, out=out, data=data, overwrite=overwrite)
    display.show({"report": path}, json, lambda _: print(f"Report: {path}"))
