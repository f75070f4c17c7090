"""What a gradient objective is."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.data.dataset import ModalityName
from everlearn.registry import Registry


class Head(nn.Module):
    """A random linear layer that is never trained. float16 halves it, and is as random."""

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.register_buffer("weight", torch.empty(outputs, inputs).uniform_(-bound, bound).half())
        self.register_buffer("bias", torch.empty(outputs).uniform_(-bound, bound).half())

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight.to(inputs.dtype), self.bias.to(inputs.dtype))


class Objective(nn.Module, ABC):
    """Views of an input, and a loss on their embeddings. Its buffers are saved with the encoder."""

    modalities: ClassVar[tuple[ModalityName, ...]] = ("image", "text", "audio")
    view_count = 0
    """0 means that the loss takes the plain embedding, and costs no further pass."""
    negative_count = 0
    """How many of the user's items `remember` wants."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def views(self, content: Any, sample: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """`view_count` samples, from the decoded item or from its preprocessed `sample`."""
        return [sample]

    def views_of(self, content: Any, sample: np.ndarray) -> list[np.ndarray]:
        """The views, drawn from the sample itself so that its batch and place do not matter."""
        return self.views(content, sample, np.random.default_rng(zlib.crc32(sample.tobytes())))

    def remember(self, views: Iterable[list[np.ndarray]]) -> None:
        """Take what the loss needs from the views of `negative_count` items."""

    @abstractmethod
    def loss(self, embeddings: Tensor) -> Tensor:
        """N×views×E to N. Inputs must not interact."""


OBJECTIVES = Registry[type[Objective]]("gradient")
