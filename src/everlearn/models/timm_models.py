"""Networks from timm. It takes seconds to import, so only these functions do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from torch import nn

from everlearn.errors import EverlearnError, first_line, is_out_of_memory
from everlearn.models.convnet import SMALL_NETWORKS
from everlearn.models.preprocessing import Preprocessing

PREFIX = "timm/"
LARGEST_SMALL_IMAGE = 48
PATCH = re.compile(r"patch(\d+)")
TAKE_ANY_SIZE = ("vision_transformer", "eva")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's clients raise no common class
        if isinstance(error, EverlearnError) or is_out_of_memory(error):
            raise
        raise EverlearnError(
            f"The model '{name}' could not be loaded ({first_line(error)}). Check the name and the "
            "connection."
        ) from error


def _known(name: str) -> str:
    import timm

    name = name.removeprefix(PREFIX)
    # A colon would make timm fetch a configuration from wherever the name points.
    if ":" in name or not timm.is_model(name):
        guesses = get_close_matches(name, [*SMALL_NETWORKS, *timm.list_models()], n=3)
        hint = f" Did you mean {' or '.join(guesses)}?" if guesses else ""
        raise EverlearnError(
            f"Unknown backbone '{name}'.{hint} Use 'widenet', a timm model or a Hugging Face name."
        )
    return name


def published_preprocessing(name: str) -> Preprocessing:
    import timm

    with downloading(name):
        config = timm.get_pretrained_cfg(_known(name), allow_unregistered=False)
    return preprocessing_from(config.to_dict())


def preprocessing_from(config: dict[str, Any]) -> Preprocessing:
    size = config["input_size"][-1]
    return Preprocessing(
        size=size,
        resize=max(size, int(size / config["crop_pct"])),
        squash=config.get("crop_mode") == "squash",
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=config["mean"],
        std=config["std"],
    )


def timm_network(name: str, image_size: int, pretrained: bool) -> nn.Module:
    import timm

    known = _known(name)
    options = _size_options(known, image_size)
    if timm.models.is_model_in_modules(known, TAKE_ANY_SIZE):  # so that views may be smaller
        options["dynamic_img_size"] = True
    with downloading(name):
        return timm.create_model(known, pretrained=pretrained, num_classes=0, **options)


def _size_options(known: str, image_size: int) -> dict[str, Any]:
    import timm

    config = timm.get_pretrained_cfg(known.partition(".")[0])
    return {"img_size": image_size} if config and config.fixed_input_size else {}


def patch_and_freedom(name: str) -> tuple[int | None, bool]:
    """The patch size if it is a ViT that takes any image size, and whether it takes any."""
    import timm

    known = _known(name)
    if timm.models.is_model_in_modules(known, TAKE_ANY_SIZE) and (found := PATCH.search(known)):
        return int(found[1]), True
    return None, not _size_options(known, 0)


def hub_config(name: str, steps: Preprocessing) -> dict[str, Any]:
    """The config.json that `timm.create_model("local-dir:...")` reads."""
    known = _known(name)
    return {
        "architecture": known.partition(".")[0],
        "num_classes": 0,
        "model_args": _size_options(known, steps.size),
        "pretrained_cfg": {
            "input_size": (3, steps.size, steps.size),
            "crop_pct": steps.size / (steps.resize + 0.5),  # timm rounds the quotient down
            "crop_mode": "squash" if steps.squash else "center",
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
            "num_classes": 0,
        },
    }


def resnet18(image_size: int, stem_padding: int) -> nn.Module:
    """CaSSLe's ResNet-18: residuals not zeroed, and for small images a stem that keeps them."""
    import timm

    network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    if image_size <= LARGEST_SMALL_IMAGE:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=stem_padding, bias=False)
        network.maxpool = nn.Identity()
    return network
