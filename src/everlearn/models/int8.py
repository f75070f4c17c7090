"""8-bit products, which give nearly the same vectors for less work."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.models.backbone import Backbone

SMOOTHING = 0.8
"""How much of each input's range is moved into its weights (SmoothQuant, Xiao et al. 2023)."""


def input_ranges(backbone: Backbone, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """The least and greatest value of each input of each product in the backbone's stages."""
    ranges: dict[str, Tensor] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen = torch.stack(inputs[0].flatten(0, -2).float().aminmax(dim=0))
        ranges[name] = torch.stack(torch.cat([ranges.get(name, seen), seen]).aminmax(dim=0))

    with ExitStack() as hooks, torch.no_grad():
        for name, (parent, child) in _products(backbone).items():
            hooks.enter_context(
                getattr(parent, child).register_forward_pre_hook(partial(note, name))
            )
        for batch in batches:
            backbone.eval().run(torch.from_numpy(batch))
    return {name: values.numpy() for name, values in ranges.items()}


def quantise(backbone: Backbone, ranges: Mapping[str, np.ndarray]) -> None:
    """Round those products to 8 bits. torch only imitates that; a graph runs it faster."""
    products = {name: place for name, place in _products(backbone).items() if name in ranges}
    heaviest: dict[bytes, Tensor] = {}  # layers with one input scale it alike, and so only once
    for name, place in products.items():
        own = getattr(*place).weight.detach().abs().amax(0)
        key = ranges[name].tobytes()
        heaviest[key] = heaviest.get(key, own).maximum(own)
    for name, place in products.items():
        extremes = ranges[name]
        setattr(
            *place,
            Int8Linear(getattr(*place), torch.tensor(extremes), heaviest[extremes.tobytes()]),
        )
    backbone.is_quantised = bool(products)


def _products(backbone: Backbone) -> dict[str, tuple[nn.Module, str]]:
    """By place, since their names change from one version of a library to the next."""
    found: dict[str, tuple[nn.Module, str]] = {}
    for depth, stage in enumerate(backbone.stages):
        places = [
            (parent, name)
            for parent in stage.modules()
            for name, child in parent.named_children()
            if type(child) is nn.Linear
        ]
        found |= {f"{depth}.{number}": place for number, place in enumerate(places)}
    return found


class Int8Linear(nn.Module):
    """A linear layer whose weights and inputs are rounded to 8 bits."""

    smoothing: Tensor
    codes: Tensor
    steps: Tensor

    def __init__(self, linear: nn.Linear, extremes: Tensor, heaviest: Tensor) -> None:
        """For each input: its least and greatest value, and the largest weight that meets it."""
        super().__init__()
        self.in_features = linear.in_features
        weight, self.bias = linear.weight.detach(), linear.bias
        reach, heaviest = extremes.abs().amax(0).clamp(min=1e-4), heaviest.clamp(min=1e-4)
        self.register_buffer("smoothing", heaviest ** (1 - SMOOTHING) / reach**SMOOTHING)
        weight = weight / self.smoothing
        self.register_buffer("steps", weight.abs().amax(1, keepdim=True).clamp(min=1e-8) / 127)
        self.register_buffer("codes", (weight / self.steps).round().to(torch.int8))
        least, most = (extremes * self.smoothing).aminmax()
        low, high = min(float(least), 0), max(float(most), 1e-6)
        self.step, self.zero = (high - low) / 255, round(-low * 255 / (high - low))

    def forward(self, input: Tensor) -> Tensor:
        smoothed = input * self.smoothing
        rounded = torch.fake_quantize_per_tensor_affine(smoothed, self.step, self.zero, 0, 255)
        return F.linear(rounded, self.codes.float() * self.steps, self.bias)
