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
    backbone: o.Backbone = None,
    recipe: Annotated[str | None, Option(help="A packaged recipe or a YAML file.")] = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    image_size: o.ImageSize = None,
    seed: o.Seed = None,
    settings: o.Settings = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Learn an encoder from unlabeled images."""
    result = everlearn.train(
        data,
        out,
        method=method,
        backbone=backbone,
        recipe=recipe,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        seed=seed,
        settings=o.parse_settings(settings),
        overwrite=overwrite,
    )
    display.show(result, json, display.trained)


@commands.command()
def update(
    run: o.RunFolder,
    data: o.Data,
    strategy: o.Strategy = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    seed: o.Seed = None,
    settings: o.Settings = None,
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
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        settings=o.parse_settings(settings),
        discard_unfinished=discard_unfinished,
    )
    display.show(result, json, display.trained)


@commands.command()
def resume(run: o.RunFolder, json: o.Json = False) -> None:
    """Finish an interrupted train, update or experiment."""
    display.show(everlearn.resume(run), json, display.resumed)


@commands.command()
def experiment(
    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="cifar100-quick, cifar100-paper or a YAML file.")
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
    protocol: Annotated[str | None, Option(help="linear (default) or knn.")] = None,
    seed: o.Seed = None,
    settings: o.Settings = None,
    label_column: o.LabelColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Learn tasks in turn, and score every task after each."""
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
        seed=seed,
        settings=o.parse_settings(settings),
        label_column=label_column,
        overwrite=overwrite,
    )
    display.show(result, json, display.experimented)


@commands.command()
def evaluate(
    model: o.Model,
    train: o.Train,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Leave it out for measures that need no labels.")
    ] = None,
    protocol: Annotated[str, Option(help="knn or linear.")] = "knn",
    shots: Annotated[int | None, Option(help="Use only the first N of each class.")] = None,
    k: Annotated[int | None, Option("-k", "--k", help="Neighbours that vote.")] = None,
    temperature: Annotated[float | None, Option(help="Weigh votes by similarity.")] = None,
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
        k=k,
        temperature=temperature,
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
