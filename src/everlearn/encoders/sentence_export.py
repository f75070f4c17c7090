"""A text encoder, projection included, as a folder that sentence-transformers loads.

Only that library's own modules are used, so loading runs no code of ours. It has none that joins
two vectors, but its pooling can put the vector named KEPT before the mean of the tokens.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.encoders.encoder import Encoder, is_scaled
from everlearn.encoders.stock import WEIGHTS, stock_network
from everlearn.errors import EverlearnError
from everlearn.models.architecture import OWN
from everlearn.models.sentence_models import GENERAL, TRANSFORMER
from everlearn.models.transformers_models import quiet

KEPT = "cls_token_embeddings"
POOLINGS = {"first": "cls", "mean": "mean", "last": "lasttoken"}
ACTIVATIONS = {False: "torch.nn.modules.linear.Identity", True: "torch.nn.modules.activation.Tanh"}

Step = tuple[str, dict[str, Any], dict[str, np.ndarray]]
"""A module's class, configuration and weights."""


def write_sentence_model(encoder: Encoder, backbone: Any, folder: Path) -> None:
    import transformers

    if any(name != OWN and not is_scaled(name) for name in encoder.blocks):
        raise EverlearnError("sentence-transformers cannot pool as this encoder does. Use ONNX.")
    inputs: Any = encoder.inputs
    settings, model = inputs.settings, stock_network(backbone)
    model.config.output_hidden_states = bool(set(encoder.blocks) - {OWN})
    padding = inputs.tokenizer.id_to_token(getattr(model.config, "pad_token_id", None) or 0)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inputs.tokenizer,
        pad_token=padding,
        model_max_length=settings.max_tokens,
        extra_special_tokens=inputs.tokenizer.encode("").tokens,
    )
    with quiet():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    reading = {"max_seq_length": settings.max_tokens, "do_lower_case": settings.lower_case}
    storage.write_json(folder / TRANSFORMER, reading)
    prompts = settings.role_prompts | ({"default": settings.prompt} if settings.prompt else {})
    default = "default" if settings.prompt else None
    storage.write_json(folder / GENERAL, {"prompts": prompts, "default_prompt_name": default})

    modules = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    ]
    for number, (kind, config, weights) in enumerate(_steps(encoder, backbone), start=1):
        path, name = f"{number}_{kind}", f"sentence_transformers.models.{kind}"
        modules.append({"idx": number, "name": str(number), "path": path, "type": name})
        storage.write_json(folder / path / "config.json", config)
        if weights:
            storage.write_arrays(folder / path / WEIGHTS, weights)
    storage.write_text(folder / "modules.json", json.dumps(modules, indent=1))


def _steps(encoder: Encoder, backbone: Any) -> list[Step]:
    hidden, stages = backbone.network.config.hidden_size, len(backbone.stages)

    def pooling(*modes: str) -> Step:
        config = {"embedding_dimension": hidden, "pooling_mode": modes if modes[1:] else modes[0]}
        return "Pooling", config | {"include_prompt": encoder.inputs.settings.pool_prompt}, {}

    steps, width = [], 0
    if OWN in (encoder.blocks or [OWN]):
        steps += [pooling(POOLINGS[backbone.architecture.pooling]), *_head(backbone)]
        steps += [("Normalize", {}, {})] * bool(encoder.blocks)
        width = backbone.width
    for name in (name for name in encoder.blocks if name != OWN):
        chosen = np.eye(stages + 1, dtype=np.float32)[int(name.partition("@")[2])]
        layers = {"embedding_dimension": hidden, "layer_start": 0, "num_hidden_layers": stages}
        steps += [_dense(np.eye(width), None, module_output_name=KEPT)] if width else []
        steps += [
            ("WeightedLayerPooling", layers, {"layer_weights": chosen}),
            ("Normalize", {"module_input_name": "token_embeddings"}, {}),
            pooling("cls", "mean") if width else pooling("mean"),
        ]
        width += hidden
    if projection := encoder.projection:
        offset = 0 if projection.offset is None else projection.offset
        steps.append(_dense(projection.matrix.T, offset - projection.mean @ projection.matrix))
        steps += [("Normalize", {}, {})] * bool(projection.normalise)
    return steps


def _head(backbone: Any) -> list[Step]:
    """The model's own steps after its pooling."""
    linears = (layer for layer in backbone.head if hasattr(layer, "weight"))
    steps, width = list[Step](), backbone.network.config.hidden_size
    for step in backbone.architecture.head:
        if step.kind == "normalize":
            steps.append(("Normalize", {}, {}))
            continue
        weights, width = next(linears).state_dict(), step.outputs
        steps.append(_dense(weights["weight"].numpy(), weights.get("bias"), step.tanh))
    return steps + ([_dense(np.eye(backbone.width, width), None)] if backbone.width < width else [])


def _dense(weight: np.ndarray, bias: Any, tanh: bool = False, **options: str) -> Step:
    shape = {"out_features": weight.shape[0], "in_features": weight.shape[1]}
    config = {
        **shape,
        "bias": bias is not None,
        "activation_function": ACTIVATIONS[tanh],
        **options,
    }
    weights = {"linear.weight": weight} | ({} if bias is None else {"linear.bias": bias})
    return "Dense", config, {name: np.asarray(array, np.float32) for name, array in weights.items()}
