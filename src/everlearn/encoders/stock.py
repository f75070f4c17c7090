"""An image network in the forms that timm and transformers load."""

import json
from pathlib import Path
from typing import Any

from PIL import Image

from everlearn import storage
from everlearn.models import timm_models
from everlearn.models.transformers_models import blank_model, quiet

WEIGHTS = "model.safetensors"
TOWERS = {"clip": "CLIPVisionModelWithProjection", "siglip": "SiglipVisionModel"}


def library_of(backbone: Any) -> str | None:
    """The one whose stock model takes these weights."""
    if backbone.architecture.config is not None:
        return "transformers"
    is_stock = timm_models.has_stock_shape(
        backbone.architecture.name, backbone.inputs.settings.size
    )
    return "timm" if is_stock and not backbone.architecture.plugin else None


def stock_network(backbone: Any) -> Any:
    """The library's own model, whole, with the backbone's weights."""
    if (config := backbone.architecture.config) is None:
        return backbone.network
    weights = backbone.network.state_dict()
    if tower := TOWERS.get(config["model_type"]):
        projection = {key: config[key] for key in config if key == "projection_dim"}
        config = config["vision_config"] | projection | {"architectures": [tower]}
    model = blank_model(config)
    if not hasattr(model, backbone.core_name or "config"):
        weights = backbone.core.state_dict()
    # Strict loading asks for parts that give no vector, such as a ViT's pooler.
    unused = {key: tensor.zero_() for key, tensor in model.state_dict().items()}
    model.load_state_dict(unused | weights)
    return model


def write_weights(backbone: Any, path: Path, description: dict[str, Any]) -> None:
    """One file, for the stock model's `load_state_dict`."""
    metadata = {"format": "pt", "everlearn": json.dumps(description)}
    weights = {key: tensor.clone() for key, tensor in stock_network(backbone).state_dict().items()}
    storage.write_tensors(path, weights, metadata)


def write_folder(backbone: Any, folder: Path, description: dict[str, Any]) -> None:
    """Write a model as its stock library keeps one on the hub."""
    architecture, steps = backbone.architecture, backbone.inputs.settings
    if architecture.config is None:
        write_weights(backbone, folder / WEIGHTS, description)
        if library_of(backbone):
            config = timm_models.hub_config(architecture, steps, backbone.width)
            storage.write_json(folder / "config.json", config)
        return
    with quiet():
        stock_network(backbone).save_pretrained(folder)
    storage.write_json(folder / "preprocessor_config.json", _processor(backbone.inputs))


def _processor(inputs: Any) -> dict[str, Any]:
    steps = inputs.settings
    if inputs.name == "audio":
        return steps.extractor
    sides = ("height", "width") if steps.squash else ("shortest_edge",)
    common = {
        "size": dict.fromkeys(sides, steps.resize),
        "crop_size": {"height": steps.size, "width": steps.size},
        "resample": Image.Resampling[steps.interpolation.upper()].value,
    }
    if steps.bgr:
        return common | {"image_processor_type": "MobileViTImageProcessor"}
    colours = {"image_mean": steps.mean, "image_std": steps.std}
    # This one resizes, crops and normalises, and no more.
    return common | colours | {"image_processor_type": "BitImageProcessor"}
