"""A trainable text network, to pair with an image one."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from everlearn.models.layers import pretrained_rate, set_rate
from everlearn.models.network import masked_mean
from everlearn.models.texts import Readout, TextEncoder
from everlearn.models.transformers_models import load_model, load_tokenizer, without_decoder
from everlearn.ops.distributed.batches import all_gather

MOST_TOKENS = 64
PADDING = -1


class TextBackbone(nn.Module):
    """N×L token ids, padded with -1, to the mean of their last states."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.tokenizer, model = load_tokenizer(name), load_model(name)
        self.network = without_decoder(model)
        self.width: int = model.config.hidden_size
        self.most_tokens = min(MOST_TOKENS, self.tokenizer.model_max_length)
        set_rate(self, pretrained_rate(self))

    def tokenize(self, texts: Sequence[str]) -> np.ndarray:
        rows = self.tokenizer(list(texts), truncation=True, max_length=self.most_tokens).input_ids
        longest = max(map(len, rows))
        return np.array([row + [PADDING] * (longest - len(row)) for row in rows])

    def with_stages(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        mask = ids != PADDING
        ids = ids.masked_fill(~mask, self.tokenizer.pad_token_id or 0)
        states = self.network(input_ids=ids, attention_mask=mask.long())[0]
        return all_gather(masked_mean(states, mask)), []

    def encoder(self, projector: nn.Module) -> TextEncoder:
        readout = Readout("mean", projector.eval(), self.most_tokens)
        return TextEncoder(self.network, self.tokenizer, readout)
