"""From whatever a user calls MODEL to an encoder."""

import os
import re
from pathlib import Path
from typing import Any

from torch import nn

from everlearn.encoders.boosted import BOOSTED_FORMAT, BoostedEncoder, Description
from everlearn.encoders.versions import find_version
from everlearn.errors import EverlearnError
from everlearn.models.backbone import ENCODER_FORMAT, Architecture, Backbone, describe_pretrained
from everlearn.models.base import Encoder
from everlearn.models.hub import open_pretrained, wrap_module
from everlearn.models.images import image_encoder
from everlearn.models.network import NetworkEncoder
from everlearn.storage import PathLike, as_path

Model = PathLike | nn.Module | Encoder

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def load(
    model: Model,
    *,
    layer: str | None = None,
    preprocessing: Any = None,
    backbone: Model | None = None,
) -> Encoder:
    """Open a run, `RUN@2`, a boosted encoder, a Hugging Face name or folder, or a module.

    `layer` is the one whose gradient `boost` takes. `preprocessing` goes with a module. `backbone`
    stands in for the one that a boosted encoder names, if that has moved or was a module.
    """
    if isinstance(model, Encoder):
        return model
    if isinstance(model, nn.Module) or not BOOSTED_FORMAT.holds(folder := as_path(model)):
        return load_network(model, layer, preprocessing)
    saved = Description.read(folder)
    if backbone is None:
        backbone = saved.backbone
        if backbone is None or (Path(backbone).is_absolute() and not Path(backbone).exists()):
            raise EverlearnError(
                f"{folder} was made from {backbone or 'a module in Python'}, which is not at hand. "
                f"Put its new place in {BOOSTED_FORMAT.filename}, or use load(..., backbone=...)."
            )
    if preprocessing is None and not hasattr(backbone, "main_input_name"):
        preprocessing = saved.preprocessing
    return BoostedEncoder.load(folder, load_network(backbone, saved.layer, preprocessing))


def load_network(
    model: Model, layer: str | None = None, preprocessing: Any = None
) -> NetworkEncoder:
    """Any model but a boosted one."""
    if isinstance(model, NetworkEncoder):
        if layer not in (None, model.named_layer):
            raise EverlearnError("Name the layer when loading: everlearn.load(model, layer=...).")
        return model
    if isinstance(model, nn.Module):
        return wrap_module(model, preprocessing, layer)
    if isinstance(model, Encoder) or BOOSTED_FORMAT.holds(as_path(model)):
        raise EverlearnError("That encoder is already boosted. Give the model it was made from.")

    name = os.fspath(model)
    path, encoder = as_path(name), None
    if folder := _version_folder(name):
        name = str(folder.resolve())
        stored = Backbone.load(folder)
        encoder = image_encoder(stored.network, stored.architecture.preprocessing, layer)
    elif (path / "config.json").is_file():
        name = str(path.resolve())
    elif path.exists() or not HUB_NAME.fullmatch(name):
        raise EverlearnError(
            f"{name} {'is not a model' if path.exists() else 'does not exist'}. Give a run, a "
            "folder written by boost, or a Hugging Face name."
        )
    opened = encoder or open_pretrained(name, layer)
    opened.source = name
    return opened


def load_backbone(model: PathLike) -> Backbone:
    """A run's image network, or a pretrained one, with its weights as they are stored."""
    name = os.fspath(model)
    if folder := _version_folder(name):
        return Backbone.load(folder)
    if BOOSTED_FORMAT.holds(path := as_path(name)):
        raise EverlearnError("A boosted encoder takes gradients, which only everlearn can do.")
    if not (path / "config.json").is_file() and not (HUB_NAME.fullmatch(name) and "/" in name):
        raise EverlearnError(f"{name} is not a run or an image model. Check the path.")
    config, preprocessing, *_ = describe_pretrained(name)
    return Backbone(Architecture(name=name, config=config, preprocessing=preprocessing))


def _version_folder(name: str) -> Path | None:
    return path if ENCODER_FORMAT.holds(path := as_path(name)) else find_version(name)
