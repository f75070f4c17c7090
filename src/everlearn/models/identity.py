"""Digests that tell whether two networks give the same vectors."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from everlearn.models.architecture import Architecture
from everlearn.storage import digest

DECISIVE = re.compile(r"(^|_)(act|activation|eps|epsilon|heads?|theta|window|strides?|causal)(_|$)")
DECISIVE_TOO = re.compile(r"rope|norm|scal|pool|position_embedding_type|relative|model_type")
"""Configuration keys that change the arithmetic without changing any weight's shape. Most others
are about tasks or files, and come and go with the version of transformers."""
SAMPLED_VALUES = 4096


def of_network(
    weights: Mapping[str, Tensor], architecture: Architecture | None, network: nn.Module
) -> str:
    if architecture is None:
        return digest(of_weights(weights), *(type(part).__name__ for part in network.modules()))
    readout = architecture.model_dump(include={"pooling", "head", "kept_width", "stem_padding"})
    if architecture.config is None:  # timm has networks that differ only in name and activation
        readout["kind"] = architecture.graph or architecture.name.split("/")[-1].split(".")[0]
    described = json.dumps([readout, _decisive(architecture.config or {})], sort_keys=True)
    return digest(of_weights(weights), described)


def of_weights(weights: Mapping[str, Tensor], sampled: bool = False) -> str:
    """Digest the values of weights. Names are left out, since libraries rename them."""
    digests = []
    for tensor in weights.values():
        if tensor.is_floating_point():
            values = tensor.flatten()[:: tensor.numel() // SAMPLED_VALUES | 1 if sampled else 1]
            found = hashlib.sha256(values.float().cpu().contiguous().numpy().data).digest()
            # A tied matrix may be listed once or twice. Version 1 counted nothing twice.
            if found not in digests or (tensor.ndim < 2 and not sampled):
                digests.append(found)
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:32]


def _decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _decisive(value) if key.endswith("_config") and isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_config") or DECISIVE.search(key) or DECISIVE_TOO.search(key)
    }


def as_in_version_1(backbone: Any) -> tuple[str, str]:
    """The digests of the weights and of the vectors that files of format version 1 name."""
    weights, reading = of_weights(backbone.core.state_dict(), sampled=True), ""
    if backbone.inputs.name == "image":
        steps = backbone.inputs.settings
        reading = f"{steps.size} {steps.resize} {steps.squash} {steps.mean} {steps.std}"
    elif backbone.inputs.name == "text":
        head = of_weights(backbone.head.state_dict(), sampled=True)
        reading = f"{backbone.architecture.pooling} {head}"
    return weights, digest(weights, reading)
