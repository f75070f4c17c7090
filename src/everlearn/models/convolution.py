"""A convolution whose weight gradient is one matrix product."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SmallMapConv2d(nn.Conv2d):
    """A convolution whose weight gradient takes half of oneDNN's time on maps of a few pixels."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training and self.weight.requires_grad and self.bias is None):
            return super().forward(input)
        return _Convolution.apply(input, self.weight.to(input.dtype), self.stride, self.padding)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.geometry = (stride, padding)
        return F.conv2d(maps, weight, None, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (maps, weight), (stride, padding) = ctx.saved_tensors, ctx.geometry
        outputs, inputs, side, _ = weight.shape
        to_maps = torch.ops.aten.convolution_backward(
            gradient, maps, weight, None, stride, padding, (1, 1), False, (0, 0), 1, (1, 0, 0)
        )[0]
        padded = F.pad(maps, padding * 2) if any(padding) else maps
        windows = padded.unfold(2, side, stride[0]).unfold(3, side, stride[1])
        patches = windows.permute(0, 2, 3, 4, 5, 1).reshape(-1, side * side * inputs)
        to_weight = gradient.permute(0, 2, 3, 1).reshape(-1, outputs).T @ patches
        return to_maps, to_weight.view(outputs, side, side, inputs).permute(0, 3, 1, 2), None, None


PLAIN_CONVOLUTIONS = (nn.Conv2d, SmallMapConv2d)
"""Other subclasses may pad or standardise in ways of their own."""
