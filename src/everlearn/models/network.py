"""An encoder that runs one frozen network, whatever the modality."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.hardware import choose_device, choose_dtype, keep_freed_memory, mixed_precision
from everlearn.models.anatomy import (
    digest,
    find_blocks,
    find_layer,
    fingerprint,
    products_after_attention,
)
from everlearn.models.attention import fastest_attention
from everlearn.models.base import Encoder
from everlearn.models.freezing import fold_batch_norm, freeze

OWN, MEAN = "embedding", "mean"
"""Poolings: the model's own, and the mean of its last tokens. `mean@3` is that after block 3."""
TOKENS = "tokens"
"""No pooling: the last tokens, or the last block's maps as tokens."""

EARLIER_POOLINGS = 5
GPU_BATCH_FACTOR = 16


@dataclass(frozen=True)
class Output:
    embedding: Tensor
    tokens: Tensor | None = None
    mask: Tensor | None = None
    """N×T, true for tokens that are not padding."""


def masked_mean(hidden: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of N×T×E tokens, or of N×E×H×W maps."""
    if hidden.ndim == 4:
        return hidden.mean((2, 3), dtype=torch.float32)
    if hidden.ndim == 2:
        return hidden.float()
    if mask is None:
        return hidden.mean(1, dtype=torch.float32)
    return (hidden * mask[..., None]).sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)


def in_order(positions: Sequence[Sequence[int]], parts: Sequence[Tensor]) -> Tensor:
    """Undo the sorting of `batches`."""
    return torch.cat([*parts])[np.argsort(np.concatenate(positions))]


class NetworkEncoder(Encoder):
    """A sample is an array whose first axis is its length."""

    batch_budget: int
    """The summed length of a batch on a CPU: enough for fast products, and no more."""
    can_pad = True
    needs_float32 = False
    reading = ""
    """What decides the vectors, besides the weights."""
    reads_first_token = False
    """Whether the last block may skip every other token."""
    has_other_mean = False
    """Whether the mean of the last tokens is something other than the embedding."""

    def __init__(self, network: nn.Module, layer: str | None) -> None:
        """Takes `network` over, and changes it."""
        keep_freed_memory()
        self.device = choose_device()
        self.dtype = torch.float32 if self.needs_float32 else choose_dtype(self.device)
        self.fingerprint = fingerprint(network)
        self.named_layer = layer
        path = find_layer(network, layer)
        self.layer = None if path is None else network.get_submodule(path)
        fold_batch_norm(network.eval(), keep=self.layer)
        self.network = freeze(network, self.dtype).to(self.device)
        self.blocks = find_blocks(network)
        self._after_attention = products_after_attention(self.blocks[-1]) if self.blocks else []
        if self.device.type == "cuda":
            self.batch_budget *= GPU_BATCH_FACTOR

    @abstractmethod
    def decode(self, item: Any) -> Any:
        """An item's content: a picture, a string or a waveform."""

    @abstractmethod
    def preprocess(self, content: Any) -> np.ndarray: ...

    @abstractmethod
    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        """Run one batch."""

    @property
    def identity(self) -> str:
        return digest(self.fingerprint, self.reading)

    def length(self, sample: np.ndarray) -> int:
        """What a sample takes of `batch_budget`."""
        return len(sample)

    def prepare(self, item: Any) -> np.ndarray:
        return self.preprocess(self.decode(item))

    @property
    def poolings(self) -> list[str]:
        """All that one pass can give, with earlier blocks spread over the depth."""
        if getattr(self.network, "output_fmt", None) == "NHWC":  # such maps would be misread
            return [OWN]
        depths = np.linspace(0, len(self.blocks), EARLIER_POOLINGS + 2)[1:-1].round().astype(int)
        earlier = [f"{MEAN}@{depth}" for depth in np.unique(depths) if 0 < depth < len(self.blocks)]
        return [OWN, *[MEAN] * self.has_other_mean, *earlier]

    @torch.no_grad()
    def embed(self, samples: Sequence[np.ndarray]) -> Tensor:
        batches = list(self.batches(samples))
        return in_order(batches, [self.read([samples[n] for n in b], [OWN])[OWN] for b in batches])

    def batches(self, samples: Sequence[np.ndarray], scale: float = 1) -> Iterator[list[int]]:
        """Positions of samples of like length, so that little or nothing is padding."""
        lengths = [self.length(sample) for sample in samples]
        batch: list[int] = []
        for position in np.argsort(lengths, kind="stable").tolist():
            is_full = (len(batch) + 1) * lengths[position] > self.batch_budget * scale
            if batch and (is_full or (not self.can_pad and lengths[position] > lengths[batch[0]])):
                yield batch
                batch = []
            batch.append(position)
        yield batch

    def read(self, samples: Sequence[np.ndarray], poolings: Sequence[str]) -> dict[str, Tensor]:
        """The named poolings of one batch, in float32."""
        hidden: dict[str, Tensor] = {}

        def keep(name: str) -> Any:
            def hook(block: nn.Module, inputs: Any, output: Any) -> None:
                hidden[name] = output[0] if isinstance(output, tuple) else output

            return hook

        with ExitStack() as hooks, mixed_precision(self.device, self.dtype):
            hooks.enter_context(fastest_attention(self.device, self.dtype))
            for name in poolings:
                if depth := len(self.blocks) if name == TOKENS else name.partition("@")[2]:
                    hooks.enter_context(
                        self.blocks[int(depth) - 1].register_forward_hook(keep(name))
                    )
            if self.reads_first_token and not {MEAN, TOKENS} & set(poolings):
                # Each treats tokens alone, and residual sums broadcast the one row that is left.
                for product in self._after_attention:
                    hooks.enter_context(product.register_forward_pre_hook(_first_token))
            output = self.forward(samples)
        if TOKENS in poolings:
            last = hidden[TOKENS] if output.tokens is None else output.tokens
            return {TOKENS: (last.flatten(2).mT if last.ndim == 4 else last).float()}
        if MEAN in poolings and output.tokens is not None:
            hidden[MEAN] = output.tokens
        means = {name: masked_mean(tokens.detach(), output.mask) for name, tokens in hidden.items()}
        return {OWN: output.embedding.float(), **means}


def _first_token(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
    return (inputs[0][:, :1].contiguous(),)
