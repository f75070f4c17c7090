"""Turn a backbone into a graph, and keep it only if it gives the same vectors."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn import storage
from everlearn.encoders.graph import (
    MODEL,
    NOTE,
    GraphRuntime,
    native_precision,
    openvino,
    prune_cache,
)
from everlearn.errors import is_out_of_memory
from everlearn.modalities.base import Modality
from everlearn.models.backbone import Backbone
from everlearn.models.freezing import freeze
from everlearn.models.transformers_models import quiet
from everlearn.ops.projection import unit

FAKE_QUANTIZE = "aten::fake_quantize_per_tensor_affine"
LONG_TEXT_REPEATS = 150
LEAST_COSINE = 0.999
LEAST_COSINE_IN_INT8 = 0.98
"""Two runs of a quantised network round differently. What it keeps is judged where it is made."""


class _Pooler(nn.Module):
    def __init__(self, backbone: Backbone, poolings: Sequence[str]) -> None:
        super().__init__()
        self.backbone, self.poolings = freeze(backbone.eval(), torch.float32), poolings

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        pooled = self.backbone.pool(batch, self.poolings)
        return tuple(pooled[name] for name in self.poolings)


def convert(backbone: Backbone, poolings: Sequence[str], example: np.ndarray) -> Any:
    """An OpenVINO model that takes batches of any size and, if they are N×L, any length."""
    library = openvino()
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch import ConversionExtension
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    with warnings.catch_warnings(action="ignore"), quiet(), torch.inference_mode(False):
        inputs = (torch.from_numpy(example),)
        traced = TorchScriptPythonDecoder(_Pooler(backbone, poolings), example_input=inputs)
        frontend = FrontEndManager().load_by_framework("pytorch")
        frontend.add_extension(ConversionExtension(FAKE_QUANTIZE, _fake_quantize))
        model = frontend.load(traced)
        (place,) = model.get_inputs()
        shape = [-1, -1] if example.ndim == 2 else [-1, *example.shape[1:]]
        model.set_partial_shape(place, library.PartialShape(shape))
        model.set_element_type(place, library.Type(example.dtype))
        return frontend.convert(model)


def _fake_quantize(context: Any) -> Any:
    """With constant bounds. The stock conversion computes them, which stops int8 kernels."""
    step, zero, least, most = (context.get_values_from_const_input(n) for n in range(1, 5))
    operations = import_module("openvino.opset13")
    bounds = [operations.constant(np.float32(step * (end - zero))) for end in (least, most)]
    return operations.fake_quantize(context.get_input(0), *bounds, *bounds, 256).outputs()


def prepare_graph(
    backbone: Backbone, poolings: Sequence[str], samples: Sequence[np.ndarray], folder: Path
) -> None:
    """Write the graph in `folder`, or a note that torch must be used. `samples` are the user's."""
    example, check = _example_and_check(backbone.inputs, samples)
    precision = None
    with storage.atomic(folder) as draft:
        try:
            model = convert(backbone, poolings, example)
            if precision := _sound_precision(model, backbone, poolings, check):
                draft.mkdir()
                openvino().save_model(model, draft / MODEL, compress_to_fp16=False)
        except Exception as error:  # tracing raises nearly anything, and torch can still run it
            if is_out_of_memory(error) or precision:  # that, or a full disk, may pass
                raise OSError(f"no room for a graph: {error}") from error
        storage.write_json(draft / NOTE, {"precision": precision, "longest": check.shape[1]})
    prune_cache(folder.parent)


def _example_and_check(inputs: Modality, samples: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """A trace can bake in a size or a mask, so it is checked on a batch of another shape."""
    first = samples[0]
    if first.ndim > 1:
        return inputs.collate([first] * 2), inputs.collate([*samples[-2:], first[::-1]])
    short, long = inputs.preprocess(inputs.example), max(samples, key=len)
    if inputs.name == "text":  # padding may go wrong only past a window of attention
        long = max(long, inputs.preprocess(f"{inputs.example} " * LONG_TEXT_REPEATS), key=len)
    return inputs.collate([short, first]), inputs.collate([first, short, long])


def _sound_precision(
    model: Any, backbone: Backbone, poolings: Sequence[str], check: np.ndarray
) -> str | None:
    """The fastest in which the graph gives torch's vectors."""
    with torch.no_grad():
        expected = backbone.pool(torch.from_numpy(check), poolings)
    least = LEAST_COSINE_IN_INT8 if backbone.is_quantised else LEAST_COSINE
    for precision in dict.fromkeys(
        ["f32" if backbone.needs_float32 else native_precision(), "f32"]
    ):
        (found,) = GraphRuntime(model, precision)([check])
        if found and all(
            (unit(ours) * unit(expected[name].numpy())).sum(-1).mean() > least
            for name, ours in zip(poolings, found, strict=True)
        ):
            return precision
    return None
