"""Commands that use a frozen encoder."""

from typing import Annotated

from typer import Option, Typer

import everlearn
from everlearn.cli import display
from everlearn.cli import options as o

commands = Typer()


@commands.command()
def boost(
    model: o.Model,
    data: o.Data,
    out: Annotated[str, Option(metavar="ENCODER", help="The folder to create.")],
    features: Annotated[str, Option(help="auto, plain, paper, or gradients as kl+dino.")] = "auto",
    layer: Annotated[str | None, Option(help="Whose gradient to take. Default: found.")] = None,
    sample: Annotated[int, Option(help="The most items to fit and choose on.")] = 5000,
    trial_passes: Annotated[
        int, Option(help="Forward passes that auto may spend trying each many-view gradient.")
    ] = 1500,
    seed: Annotated[int, Option(help="Fixes the heads, the sketch and the sample.")] = 0,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Get better vectors from a frozen image, text or audio encoder."""
    result = everlearn.boost(
        model,
        data,
        out,
        features=features,
        layer=layer,
        sample=sample,
        trial_passes=trial_passes,
        seed=seed,
        text_column=text_column,
        label_column=label_column,
        overwrite=overwrite,
    )
    display.show(result, json, display.boosted)


@commands.command()
def embed(
    model: o.Model,
    data: o.Data,
    out: Annotated[str, Option(metavar="FILE", help="A .npy or .parquet file.")],
    branch: Annotated[int | None, Option(help="1 or 2, of a two-branch run.")] = None,
    text_column: o.TextColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Write a vector for each item."""
    result = everlearn.embed(
        model, data, out, branch=branch, text_column=text_column, overwrite=overwrite
    )
    display.show(result, json, display.embedded)
