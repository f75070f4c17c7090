"""A whole encoder as one ONNX graph."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.encoders.encoder import Encoder, is_scaled
from everlearn.errors import EverlearnError, first_line, require
from everlearn.models.architecture import OWN
from everlearn.models.freezing import freeze
from everlearn.progress import log

TOLERANCE = 1e-3
EXAMPLE_TEXTS = ("a short text", "and one that is longer than the first, by a good many words", "a")


class WholeEncoder(nn.Module):
    """From the inputs that a model's own library makes to an encoder's vectors."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        if encoder.gradients:
            raise EverlearnError("This encoder takes gradients, which only everlearn can do.")
        if encoder.network.int8_ranges:
            log.warning(
                "The file holds the full model, so its vectors differ a little from --fast's."
            )
        self.backbone = freeze(encoder.network.build().eval(), torch.float32)
        self.inputs = encoder.inputs
        self.blocks = encoder.blocks
        self.projection = encoder.projection
        if self.projection:
            self.projection = self.projection.converted(torch.tensor)

    def forward(self, first: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is not None:
            first = torch.where(attention_mask > 0, first, -1)
        elif getattr(self.inputs.settings, "frequency_first", False):
            first = first.mT
        pooled = self.backbone.pool(first, self.blocks or [OWN])
        if not self.blocks:
            return pooled[OWN]
        blocks = [pooled[n] if is_scaled(n) else F.normalize(pooled[n]) for n in self.blocks]
        features = torch.cat(blocks, dim=1)
        return self.projection(features, torch) if self.projection else features

    def example(self, count: int) -> dict[str, Tensor]:
        """Inputs by their names in the graph. Their length grows with `count`, where it may."""
        inputs, rng = self.inputs, np.random.default_rng(count)
        if inputs.name == "image":
            size = inputs.settings.size
            return {"images": torch.from_numpy(rng.random((count, 3, size, size), np.float32))}
        if inputs.name == "text":
            if inputs.settings.prompt and not inputs.settings.pool_prompt:
                raise EverlearnError(
                    "This model leaves its prompt out of its pooling, which a graph cannot."
                )
            texts = [text * count for text in EXAMPLE_TEXTS[:count]]
            ids = torch.from_numpy(inputs.collate(list(map(inputs.preprocess, texts))))
            return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}
        clips = rng.normal(0, 0.1, (count, count * len(inputs.example))).astype(np.float32)
        batch = torch.from_numpy(inputs.collate(list(map(inputs.preprocess, clips))))
        if not inputs.settings.frames:
            return {"input_values": batch}
        return {
            "input_features": batch.mT.contiguous() if inputs.settings.frequency_first else batch
        }


def trace(module: nn.Module, example: dict[str, Tensor], outputs: list[str]) -> Any:
    """Export a module whose inputs may have any batch size, and any length or size of raw image."""
    require("onnx", "onnx", "onnxscript")
    logging.getLogger("torch.onnx").setLevel("ERROR")
    free = torch.export.Dim.AUTO
    axes = [(1, 2) if t.dtype == torch.uint8 else (1,) * (t.ndim == 2) for t in example.values()]
    shapes = [{0: "batch"} | dict.fromkeys(own, free) for own in axes]
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module.eval(),
                tuple(example.values()),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=tuple(shapes),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise EverlearnError(
            f"The model cannot be written as ONNX ({first_line(error)})."
        ) from error
    graph = program.model.graph
    for value in [*graph.initializers.values(), *(v for node in graph for v in node.outputs)]:
        if value.name in outputs and value not in graph.outputs:  # such as a token embedding
            value.name += "_inside"
    return program


def write_onnx(encoder: Encoder, path: Path, description: dict[str, Any]) -> float:
    """Write the graph, and give how far its vectors are from ours, as a share of their length."""
    require("onnx", "onnxruntime")
    import onnxruntime

    module = WholeEncoder(encoder)
    program = trace(module, module.example(2), ["embedding"])
    program.model.metadata_props["everlearn"] = json.dumps(description)
    if encoder.modality == "text":
        program.model.metadata_props["tokenizer"] = encoder.inputs.tokenizer.to_str()  # type: ignore[attr-defined]
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    check = module.example(3)
    (theirs,) = session.run(None, {name: tensor.numpy() for name, tensor in check.items()})
    ours = module(*check.values()).numpy()
    error = float(np.linalg.norm(theirs - ours) / np.linalg.norm(ours))
    if not error < TOLERANCE:
        raise EverlearnError(
            f"In onnxruntime the vectors are off by {error:.1%}, so nothing was written."
        )
    return error
