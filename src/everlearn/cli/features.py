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
    devices: o.Devices = None,
    text_column: o.TextColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Write a vector for each item."""
    result = everlearn.embed(
        model,
        data,
        out,
        branch=branch,
        devices=devices,
        text_column=text_column,
        overwrite=overwrite,
    )
    display.show(result, json, display.embedded)


@commands.command()
def export(
    model: o.Model,
    out: Annotated[str, Option(metavar="PATH", help="A folder, a .safetensors or an .onnx file.")],
    format: Annotated[str | None, Option(help="safetensors or onnx. Default: from --out.")] = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Write an image encoder for timm, transformers or ONNX."""
    result = everlearn.export(model, out, format=format, overwrite=overwrite)
    display.show(result, json, display.exported)


@commands.command()
def segment(
    model: o.Model,
    data: o.Data,
    examples: Annotated[
        str, Option(metavar="DATA", help="images/ beside masks/, or Pascal VOC or ADE20K.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder to create.")],
    features: Annotated[str, Option(help="plain or, for a ViT, gradient.")] = "plain",
    image_size: Annotated[int, Option(help="The side that images are resized to.")] = 512,
    bank_size: Annotated[int, Option(help="The most example patches to keep.")] = 409_600,
    passes: Annotated[int | None, Option(help="Views of each example. Default: 1 to 8.")] = None,
    shots: Annotated[int | None, Option(help="Use only N examples, drawn at random.")] = None,
    paper: Annotated[bool, Option("--paper", help="Vote exactly as the paper does.")] = False,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Give every pixel a class, from example images and masks. Nothing is trained."""
    result = everlearn.segment(
        model,
        data,
        examples,
        out,
        features=features,
        image_size=image_size,
        bank_size=bank_size,
        passes=passes,
        shots=shots,
        paper=paper,
        overwrite=overwrite,
    )
    display.show(result, json, display.segmented)
