"""From whatever a user calls MODEL to an encoder."""

import os
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT, Boosted, open_boosted
from everlearn.encoders.network import Network
from everlearn.encoders.run_layout import find_version
from everlearn.errors import EverlearnError
from everlearn.models.architecture import ENCODER_FORMAT
from everlearn.storage import PathLike, as_path, is_path

if TYPE_CHECKING:
    from torch import nn

    from everlearn.models.backbone import Backbone

Model: TypeAlias = "PathLike | nn.Module | Encoder"
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def load(
    model: Model,
    *,
    layer: str | None = None,
    preprocessing: Any = None,
    backbone: "Model | None" = None,
    truncate: bool = False,
    value_range: Any = None,
    role: str | None = None,
) -> Encoder:
    """Open any model. `everlearn.load` explains the arguments."""
    if isinstance(model, Encoder):
        if layer not in (None, model.network.layer):
            raise EverlearnError("Name the layer when loading: everlearn.load(model, layer=...).")
        encoder = model
    elif is_path(model) and BOOSTED_FORMAT.holds(folder := version_folder(model) or as_path(model)):
        encoder = _open_boosted(folder, backbone, preprocessing, layer)
    else:
        encoder = Encoder.plain(_network(model, layer, preprocessing))
    if role not in (None, "query", "document"):
        raise EverlearnError(f"--role must be query or document, not '{role}'.")
    encoder = encoder.reading(encoder.inputs.for_role(role)) if role else encoder
    changes: dict[str, Any] = {"truncate": True} if truncate else {}
    if value_range is not None:
        changes["value_range"] = (
            value_range.split(",") if isinstance(value_range, str) else value_range
        )
    return encoder.reading(encoder.inputs.changed(**changes)) if changes else encoder


def frozen_encoder(backbone: "Backbone") -> Encoder:
    """An encoder around a copy of a backbone, which training can go on changing."""
    return Encoder.plain(replace(Network.of(partial(deepcopy, backbone)), may_trace=False))


def version_folder(name: PathLike) -> Path | None:
    """The stored backbone that `name` stands for, if it is one, a run or a run's version."""
    return path if ENCODER_FORMAT.holds(path := as_path(name)) else find_version(os.fspath(name))


def _open_boosted(
    folder: Path, backbone: "Model | None", preprocessing: Any, layer: str | None
) -> Encoder:
    saved = Boosted.read(folder)
    if backbone is None:
        backbone = folder if ENCODER_FORMAT.holds(folder) else saved.backbone
        if backbone is None or (Path(backbone).is_absolute() and not Path(backbone).exists()):
            raise EverlearnError(
                f"{folder} was made from {backbone or 'a module in Python'}, which is not at hand. "
                f"Put its new place in {BOOSTED_FORMAT.filename}, or use load(..., backbone=...)."
            )
    if isinstance(backbone, Encoder):
        return open_boosted(folder, backbone.network)
    is_plain_module = not (hasattr(backbone, "main_input_name") or hasattr(backbone, "encode"))
    if preprocessing is None and is_plain_module:
        preprocessing = saved.preprocessing
    layer = saved.layer or layer
    return open_boosted(
        folder, _network(backbone, layer, preprocessing, saved.revision, saved.is_version_1)
    )


def open_version_1(folder: Path) -> Encoder:
    """The network of an index of format version 1."""
    return Encoder.plain(_network(folder, None, None, is_version_1=True))


def _network(
    model: Any,
    layer: str | None,
    preprocessing: Any,
    revision: str | None = None,
    is_version_1: bool = False,
) -> Network:
    if is_path(model) and (folder := version_folder(model)):
        return Network.stored(folder, layer)
    from everlearn.models import catalog, migration

    build: Callable[[], Backbone]
    if not is_path(model):
        if not hasattr(model, "state_dict"):
            raise EverlearnError(
                f"A {type(model).__name__} is not a model. Give a name or a module."
            )
        build = partial(catalog.wrap_module, model, preprocessing)
        return Network.of(
            (lambda: migration.as_version_1(build())) if is_version_1 else build, None, layer
        )
    name, path = os.fspath(model), as_path(model)
    if (path / "config.json").is_file():
        name = str(path.resolve())
    elif path.exists() or not HUB_NAME.fullmatch(name):
        raise EverlearnError(
            f"{name} {'is not a model' if path.exists() else 'does not exist'}. Give a run, a "
            "folder written by boost, or a Hugging Face name."
        )
    build = partial(catalog.pretrained_backbone, name, revision=revision)
    return Network.of(
        partial(migration.open_as_version_1, name) if is_version_1 else build, name, layer
    )
