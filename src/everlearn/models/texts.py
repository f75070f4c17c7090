"""Text encoders."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from everlearn.data.texts import decode_text
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.hardware import send
from everlearn.models.anatomy import fingerprint
from everlearn.models.network import NetworkEncoder, Output, masked_mean
from everlearn.models.transformers_models import without_decoder

MOST_TOKENS = 512
CHARACTERS_PER_TOKEN = 32  # far above any real text; it only bounds the tokenizer's work
PLAIN_BLOCKS = ("bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "t5")


@dataclass(frozen=True)
class Readout:
    """How a model turns tokens into one vector."""

    pooling: Literal["first", "mean", "last"]
    head: nn.Module = field(default_factory=nn.Identity)
    most_tokens: int | None = None
    lower_case: bool = False


class TextEncoder(NetworkEncoder):
    modality = "text"
    batch_budget = 2048
    chunk_size = 4096
    example = "an example"

    def __init__(
        self, model: Any, tokenizer: Any, readout: Readout | None, layer: str | None = None
    ) -> None:
        kind = model.config.model_type
        model = without_decoder(model)
        if hasattr(model, "pooler"):
            model.pooler = None
        super().__init__(model, layer)
        # T5 has no class token, but the FUNGI paper reads its first token all the same.
        has_first = tokenizer.cls_token is not None or kind == "t5"
        self.readout = readout or Readout("first" if has_first else "mean")
        self.reading = f"{self.readout.pooling} {fingerprint(self.readout.head)}"
        self.readout.head.requires_grad_(False).to(self.device)
        self.has_other_mean = self.readout.pooling != "mean"
        self.reads_first_token = self.readout.pooling == "first" and kind in PLAIN_BLOCKS

        positions = getattr(model.config, "max_position_embeddings", MOST_TOKENS)
        limit = self.readout.most_tokens or min(tokenizer.model_max_length, positions, MOST_TOKENS)
        self.most_characters = limit * CHARACTERS_PER_TOKEN
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise EverlearnError(
                "This model has no fast tokenizer (tokenizer.json). Choose another."
            )
        self.tokenizer = deepcopy(tokenizer.backend_tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(limit)
        self.padding = tokenizer.pad_token_id or 0

    def decode(self, item: Any) -> str:
        return decode_text(item)[: self.most_characters]

    def preprocess(self, content: str) -> np.ndarray:
        ids = self.tokenizer.encode(content.lower() if self.readout.lower_case else content).ids
        if not ids:
            raise UnreadableItem("the text has no tokens")
        return np.array(ids)

    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        lengths = np.array([len(sample) for sample in samples])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_real.shape, self.padding)
        ids[is_real] = np.concatenate(samples)
        mask = send(is_real, self.device)
        tokens = self.network(input_ids=send(ids, self.device), attention_mask=mask.long())[0]
        if self.readout.pooling == "mean":
            pooled = masked_mean(tokens, mask)
        elif self.readout.pooling == "last":
            pooled = tokens[np.arange(len(samples)), lengths - 1]
        else:
            pooled = tokens[:, 0]
        with torch.autocast(self.device.type, enabled=False):
            return Output(self.readout.head(pooled.float()), tokens, mask)
