"""Arguments that several commands share."""

from typing import Annotated, Any

import yaml
from typer import Argument, Option

from everlearn.errors import EverlearnError

DATA_HELP = "A folder, Parquet files or a quoted glob, a table, or 'cifar100'."

Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A folder made by train or experiment.")]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A run, RUN@VERSION, a boosted encoder or a Hugging Face name."),
]
Train = Annotated[str, Option(metavar="DATA", help=DATA_HELP)]
OutRun = Annotated[str, Option(metavar="RUN", help="The run folder to create.")]

Method = Annotated[
    str | None,
    Option(
        help="simclr (default), vicreg, barlow, byol, mocov2plus, swav, simsiam, dino, nnclr, "
        "vicreg-branches, supcon or supervised."
    ),
]
Strategy = Annotated[
    str | None,
    Option(
        help="cassle (default), cassle-features (from pretrained weights), pnr, finetune, ewc, "
        "less-forget, pod; er, der or lump, which "
        "keep images; joint or first-task, in experiments."
    ),
]
Backbone = Annotated[
    str | None,
    Option(
        help="widenet (default on a CPU), resnet18 (on a GPU), a timm model, or pretrained "
        "weights such as facebook/dinov2-small."
    ),
]
Epochs = Annotated[int | None, Option(help="Passes over each task. Default: from the data.")]
BatchSize = Annotated[int | None, Option(help="Images in a step. Default: from the data.")]
ImageSize = Annotated[int | None, Option(help="Side in pixels. Default: from the data.")]
Seed = Annotated[int | None, Option(help="Fixes every random draw. Default: 0.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", "--settings", metavar="NAME=VALUE", help="Any setting, as optimizer.lr=0.001."),
]
Watch = Annotated[
    list[str] | None, Option(metavar="DATA", help="A labelled set to score each version on.")
]
Devices = Annotated[int | None, Option(help="Share the work between N GPUs of this machine.")]
TextColumn = Annotated[str | None, Option(help="A table's column of texts.")]
LabelColumn = Annotated[str | None, Option(help="A table's column of labels.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing --out.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    settings = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        try:
            settings[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise EverlearnError(f"--set takes NAME=VALUE, as in optimizer.lr=0.001, not '{pair}'.")
    return settings
