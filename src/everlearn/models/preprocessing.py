"""How an image becomes a network's input."""

from typing import Literal

import torch
from PIL import Image
from torch import Tensor, nn

from everlearn.settings import Colour, Section


class Preprocessing(Section):
    """Resize the shorter side to `resize`, then cut `size` from the centre."""

    size: int
    resize: int
    squash: bool = False
    """Resize both sides to `resize`, whatever the shape."""
    round_down: bool = False
    """Where the centre falls between pixels: transformers rounds down, torchvision to even."""
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    mean: Colour
    std: Colour

    def fit(self, image: Image.Image) -> Image.Image:
        if image.size == (self.size, self.size) and self.resize == self.size:
            return image
        # Only the part that is kept is resampled, so a panorama costs no more than a square.
        spans = []
        for side in image.size:
            resized = self.resize if self.squash else int(self.resize * side / min(image.size))
            start = (int if self.round_down else round)((resized - self.size) / 2)
            spans.append((start * side / resized, (start + self.size) * side / resized))
        (left, right), (top, bottom) = spans
        resampling = Image.Resampling[self.interpolation.upper()]
        return image.resize((self.size, self.size), resampling, (left, top, right, bottom))


class Normalise(nn.Module):
    """N×3×H×W in 0..1 to standard units, channels last."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Colour, std: Colour) -> None:
        super().__init__()
        scale = 1 / torch.tensor(std)[:, None, None]
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", -torch.tensor(mean)[:, None, None] * scale, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images * self.scale).add_(self.shift)
        return images.contiguous(memory_format=torch.channels_last)
