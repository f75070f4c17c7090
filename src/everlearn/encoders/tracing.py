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
from everlearn.models.backbone import Backbone
from everlearn.models.freezing import freeze
from everlearn.models.transformers_models import quiet
from everlearn.ops.projection import unit

FAKE_QUANTIZE = "aten::fake_quantize_per_tensor_affine"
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
    inputs = backbone.inputs
    # A trace can bake in a size or the lack of padding, so it is checked on another batch.
    others = samples[:1] if inputs.name == "image" else [inputs.preprocess(inputs.example)]
    example, check = inputs.collate([*others, samples[0]]), inputs.collate([*samples[-2:], *others])
    precision = None
    with storage.atomic(folder) as draft:
        try:
            model = convert(backbone, poolings, example)
            with torch.no_grad():
                expected = backbone.pool(torch.from_numpy(check), poolings)
            least = LEAST_COSINE_IN_INT8 if backbone.is_quantised else LEAST_COSINE
            for tried in dict.fromkeys(
                [*[native_precision()] * (not backbone.needs_float32), "f32"]
            ):
                (found,) = GraphRuntime(model, tried)([check])
                pairs = zip(found, (expected[name].numpy() for name in poolings), strict=True)
                if all(
                    (unit(ours) * unit(theirs)).sum(-1).mean() > least for ours, theirs in pairs
                ):
                    draft.mkdir()
                    openvino().save_model(model, draft / MODEL, compress_to_fp16=False)
                    precision = tried
                    break
        except Exception as error:  # tracing raises nearly anything, and torch can still run it
            if is_out_of_memory(error):
                raise
        storage.write_json(draft / NOTE, {"precision": precision})
    prune_cache(folder.parent)
