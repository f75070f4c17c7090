"""Networks from timm. It takes seconds to import, so only these functions do."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from everlearn.errors import EverlearnError
from everlearn.modalities.image import Preprocessing
from everlearn.models.architecture import Architecture
from everlearn.models.convnet import SMALL_NETWORKS
from everlearn.models.hub import cached_commit, downloading

PREFIX = "timm/"
LARGEST_SMALL_IMAGE = 48
PATCH = re.compile(r"patch(\d+)")
TAKE_ANY_SIZE = ("vision_transformer", "eva")


def is_shape(name: str) -> bool:
    """Whether a name has no weights: `resnet18` is a shape, `resnet18.a1_in1k` is not."""
    return bool(re.fullmatch(r"\w+", name)) and not Path(name, "config.json").is_file()


def is_timm(name: str) -> bool:
    is_tagged = bool(re.fullmatch(r"\w+\.[\w-]+", name))
    return (name.startswith(PREFIX) or is_tagged) and not Path(name, "config.json").is_file()


def _known(name: str) -> str:
    import timm

    name = name.removeprefix(PREFIX)
    # A colon would make timm fetch a configuration from wherever the name points.
    if ":" in name or not timm.is_model(name):
        guesses = get_close_matches(name, [*SMALL_NETWORKS, *timm.list_models()], n=3)
        hint = f" Did you mean {' or '.join(guesses)}?" if guesses else ""
        raise EverlearnError(
            f"Unknown backbone '{name}'.{hint} Use 'widenet', a timm model or a Hugging Face "
            "name. For one of your own, pass --plugin FILE."
        )
    return name


def _published(name: str) -> dict[str, Any]:
    import timm

    with downloading(name):
        return timm.get_pretrained_cfg(_known(name), allow_unregistered=False).to_dict()


def published_preprocessing(name: str) -> Preprocessing:
    return preprocessing_from(_published(name))


def preprocessing_from(config: dict[str, Any]) -> Preprocessing:
    channels, size, width = config["input_size"]
    if (channels, width) != (3, size) or config.get("crop_mode") == "border":
        raise EverlearnError("This timm model pads its images, or they are not square RGB ones.")
    return Preprocessing(
        size=size,
        resize=max(size, int(size / config["crop_pct"])),
        squash=config.get("crop_mode") == "squash",
        interpolation=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
    )


def is_projected(name: str) -> bool:
    return _ends_in_projection(_published(name) | {"architecture": name})


def _ends_in_projection(config: dict[str, Any]) -> bool:
    """Whether the classifier's place holds a projection, as in a CLIP that was never fine-tuned."""
    name = f"{config.get('architecture')}.{config.get('tag')}"
    return "clip" in name and not re.search(r"[._]ft_", name) and bool(config.get("num_classes"))


def drop_classifier(network: Any) -> None:
    if not _ends_in_projection(network.pretrained_cfg):
        network.reset_classifier(0)


def build(
    architecture: Architecture, size: int, pretrained: bool
) -> tuple[nn.Module, Architecture]:
    """The network, and its architecture with the commit of any weights that it was given."""
    import timm

    if architecture.name == "resnet18":
        return _cassle_resnet18(size, architecture.stem_padding), architecture
    known = _known(architecture.name)
    options = _size_options(known, size) | ({} if architecture.projected else {"num_classes": 0})
    if timm.models.is_model_in_modules(known, TAKE_ANY_SIZE):  # so that views may be smaller
        options["dynamic_img_size"] = True
    repository = _published(known).get("hf_hub_id") if pretrained else None
    if repository and architecture.revision:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{architecture.revision}"}
    with downloading(architecture.name):
        network = timm.create_model(known, pretrained=pretrained, **options)
    revision = architecture.revision or (
        repository and cached_commit(repository, "model.safetensors")
    )
    return network, architecture.model_copy(update={"revision": revision})


def _cassle_resnet18(size: int, stem_padding: int) -> nn.Module:
    """CaSSLe's ResNet-18: no zeroed residuals, and for small images a stem that keeps them."""
    import timm

    network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    if size <= LARGEST_SMALL_IMAGE:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=stem_padding, bias=False)
        network.maxpool = nn.Identity()
    return network


def has_stock_shape(name: str, size: int) -> bool:
    return name not in SMALL_NETWORKS and not (name == "resnet18" and size <= LARGEST_SMALL_IMAGE)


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


def hub_config(architecture: Architecture, steps: Preprocessing, width: int) -> dict[str, Any]:
    """The config.json that `timm.create_model("local-dir:...")` reads."""
    known, outputs = _known(architecture.name), width * architecture.projected
    return {
        "architecture": known.partition(".")[0],
        "num_classes": outputs,
        "model_args": _size_options(known, steps.size),
        "pretrained_cfg": {
            "input_size": (3, steps.size, steps.size),
            "crop_pct": steps.size / (steps.resize + 0.5),  # timm rounds the quotient down
            "crop_mode": "squash" if steps.squash else "center",
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
            "num_classes": outputs,
        },
    }
