"""An image backbone in forms that other libraries load."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn import storage
from everlearn.errors import EverlearnError, first_line
from everlearn.hardware import seeded
from everlearn.models import timm_models
from everlearn.models.backbone import Backbone
from everlearn.models.convnet import SMALL_NETWORKS
from everlearn.models.transformers_models import stock_model

WEIGHTS = "model.safetensors"
ONNX_TOLERANCE = 1e-3


def description(backbone: Backbone) -> dict[str, Any]:
    architecture = backbone.architecture
    return {
        "backbone": architecture.name,
        "library": _library(backbone),
        "width": backbone.width,
        "preprocessing": architecture.preprocessing.model_dump(mode="json"),
    }


def _library(backbone: Backbone) -> str | None:
    """The one whose stock model takes these weights."""
    architecture = backbone.architecture
    if architecture.config is not None:
        return "transformers"
    is_small = architecture.preprocessing.size <= timm_models.LARGEST_SMALL_IMAGE
    is_ours = architecture.name in SMALL_NETWORKS or (architecture.name == "resnet18" and is_small)
    return None if is_ours else "timm"


def write_weights(backbone: Backbone, path: Path) -> None:
    """One file, for the stock model's `load_state_dict`."""
    config = backbone.architecture.config
    network = backbone.network if config is None else stock_model(config, backbone.network)
    metadata = {"format": "pt", "everlearn": json.dumps(description(backbone))}
    storage.write_tensors(path, network.state_dict(), metadata)


def write_folder(backbone: Backbone, folder: Path) -> None:
    """As the stock library keeps a model on the hub."""
    architecture = backbone.architecture
    steps, library = architecture.preprocessing, _library(backbone)
    if architecture.config is not None:
        stock_model(architecture.config, backbone.network).save_pretrained(folder)
        processor = {
            "image_processor_type": "BitImageProcessor",  # resizes, crops and normalises, no more
            "size": dict.fromkeys(
                ("height", "width") if steps.squash else ("shortest_edge",), steps.resize
            ),
            "crop_size": {"height": steps.size, "width": steps.size},
            "resample": Image.Resampling[steps.interpolation.upper()].value,
            "image_mean": steps.mean,
            "image_std": steps.std,
        }
        storage.write_json(folder / "preprocessor_config.json", processor)
        return
    write_weights(backbone, folder / WEIGHTS)
    if library == "timm":
        storage.write_json(folder / "config.json", timm_models.hub_config(architecture.name, steps))


def write_onnx(backbone: Backbone, path: Path) -> float:
    """Returns how far onnxruntime's vectors are from ours, as a share of their length."""
    import onnxruntime

    size = backbone.architecture.preprocessing.size
    backbone.eval().requires_grad_(False)
    with seeded(0):
        example, check = torch.rand(2, 3, size, size), torch.rand(3, 3, size, size)
    program = _trace(backbone, example)
    program.model.metadata_props["everlearn"] = json.dumps(description(backbone))
    program.save(path, external_data=False)

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (theirs,), ours = session.run(None, {"images": check.numpy()}), backbone(check).numpy()
    error = float(np.linalg.norm(theirs - ours) / np.linalg.norm(ours))
    if not error < ONNX_TOLERANCE:
        raise EverlearnError(
            f"In onnxruntime the vectors are off by {error:.1%}, so nothing was written. Use "
            "--format safetensors."
        )
    return error


def _trace(backbone: Backbone, example: Tensor) -> Any:
    logging.getLogger("torch.onnx").setLevel("ERROR")
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                backbone,
                (example,),
                input_names=["images"],
                output_names=["embedding"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise EverlearnError(
            f"{backbone.architecture.name} cannot be written as ONNX ({first_line(error)}). Use "
            "--format safetensors."
        ) from error
