"""A unit vector for each patch of an image: its token, or that and its gradient."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError, first_line
from everlearn.gradients.engine import Factors, Trace, gradient_layer
from everlearn.gradients.objectives.base import Head
from everlearn.gradients.objectives.simclr import contrast
from everlearn.gradients.sketch import Sketch
from everlearn.hardware import seeded, send
from everlearn.models.architecture import PATCHES
from everlearn.ops.knn import Bank

HEAD_WIDTH = 96
LEAST_NORM = 1e-20  # gradients can be far below normalize's own floor
NEGATIVES_PER_TOKEN, SHARE_KEPT = 2, 0.5


class PatchTokens:
    def __init__(self, encoder: Encoder, size: int) -> None:
        self.network, self.runtime = encoder.network, encoder.network.eager
        backbone: Any = self.runtime.backbone
        stem = next((m for m in backbone.modules() if isinstance(m, nn.Conv2d)), None)
        patch = stem.stride[0] if stem else 1
        self.size = max(1, round(size / patch)) * patch
        try:
            tokens = self._tokens([np.zeros((self.size, self.size, 3), np.uint8)])
            if tokens.ndim != 3 or not backbone.has_readable_stages:
                raise ValueError("it has no grid of patches that can be read")
        except (RuntimeError, AssertionError, ValueError, KeyError) as error:
            raise EverlearnError(
                f"The model cannot segment {self.size} px images ({first_line(error)}). Use its "
                "own --image-size, or a ViT such as timm/vit_small_patch16_224.dino."
            ) from error
        self.side = math.isqrt(tokens.shape[1])  # class and register tokens come first
        self.has_gradients = backbone.is_vit and isinstance(self.runtime.layer, nn.Linear)

    def __call__(self, samples: Sequence[np.ndarray]) -> Tensor:
        """N×patches×D, row by row."""
        return self.patches(self._tokens(samples))

    def patches(self, tokens: Tensor) -> Tensor:
        return F.normalize(tokens[:, -(self.side**2) :], dim=2, eps=LEAST_NORM)

    def _tokens(self, samples: Sequence[np.ndarray]) -> Tensor:
        return send(self.network.pool(samples, [PATCHES])[PATCHES], self.runtime.device)


class PatchGradients:
    """FUNGI's: an image's tokens attract each other, against like patches of the examples."""

    def __init__(self, plain: PatchTokens, support: Tensor) -> None:
        self.plain, self.bank = plain, Bank(support)
        layer, device = gradient_layer(plain.runtime), plain.runtime.device
        with seeded(0):
            self.head = Head(support.shape[1], HEAD_WIDTH).to(device)
            self.sketch = Sketch(layer.out_features, layer.in_features, layer.bias is not None).to(
                device
            )

    def __call__(self, samples: Sequence[np.ndarray]) -> Tensor:
        return torch.cat([self._of(sample) for sample in samples])

    def _of(self, sample: np.ndarray) -> Tensor:
        trace = Trace(self.plain.runtime, [sample], [PATCHES])
        tokens = trace.pooled[PATCHES]
        near = self.bank.nearest(tokens[0].detach(), NEGATIVES_PER_TOKEN)[1].flatten()
        kept = np.random.default_rng(zlib.crc32(sample.tobytes())).random(len(near)) < SHARE_KEPT
        with torch.enable_grad():
            negatives = self.bank.vectors[near[kept.tolist()]] + self.bank.centre
            loss = contrast(self.head(tokens), self.head(negatives), 1.0)
        (factors,) = trace.factors(loss)
        # Each token's own term of the gradient, as if it were a sample of one token.
        each = Factors([], factors.deltas.transpose(0, 1), factors.inputs.transpose(0, 1))
        gradients = self.sketch(each)[None, :, : tokens.shape[2]]
        both = [self.plain.patches(tokens.detach()), self.plain.patches(gradients)]
        return F.normalize(torch.cat(both, dim=2), dim=2)
