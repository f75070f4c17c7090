"""The steps that a sentence-transformers model adds after its transformer, read as data."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from everlearn.errors import EverlearnError
from everlearn.models.layers import Unit
from everlearn.models.texts import Readout
from everlearn.storage import read_tensors

POOLINGS: dict[str, Any] = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "lasttoken": "last",
}
ACTIVATIONS = {"Tanh": nn.Tanh, "Identity": nn.Identity}


def sentence_readout(name: str) -> Readout | None:
    """None if the model is not from sentence-transformers."""
    from transformers.utils import cached_file

    def fetch(*parts: str) -> Path | None:
        found = cached_file(name, "/".join(parts), _raise_exceptions_for_missing_entries=False)
        return Path(found) if found else None

    def read(*parts: str) -> Any:
        path = fetch(*parts)
        return json.loads(path.read_bytes()) if path else {}

    def unsupported(what: object) -> EverlearnError:
        return EverlearnError(f"{name} uses {what}, which is not supported. Choose another model.")

    if not (steps := read("modules.json")):
        return None
    pooling, head = "mean", nn.Sequential()
    for step in steps[1:]:
        kind = step["type"].rpartition(".")[2]
        if kind == "Normalize":
            head.append(Unit())
            continue
        config = read(step["path"], "config.json")
        activation = ACTIVATIONS.get(config.get("activation_function", "").rpartition(".")[2])
        if kind == "Pooling":
            flags = [
                key.removeprefix("pooling_mode_")
                for key in config
                if key.startswith("pooling_mode_") and config[key]
            ]
            pooling = str(config.get("pooling_mode") or "+".join(flags))
            if pooling not in POOLINGS:
                raise unsupported(f"{pooling} pooling")
        elif kind == "Dense" and activation and (file := fetch(step["path"], "model.safetensors")):
            linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
            linear.load_state_dict(
                {key.removeprefix("linear."): t for key, t in read_tensors(file).items()}
            )
            head.extend([linear, activation()])
        else:
            raise unsupported(f"a {kind} step")
    general = read("sentence_bert_config.json")
    return Readout(
        POOLINGS[pooling], head, general.get("max_seq_length"), general.get("do_lower_case", False)
    )
