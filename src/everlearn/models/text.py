"""Text backbones from transformers and sentence-transformers."""

from typing import Any

import torch
from torch import Tensor, nn

from everlearn.errors import EverlearnError
from everlearn.modalities.text import PADDING, UNPOOLED, TextModality, Tokenizing
from everlearn.models.architecture import MEAN, TOKENS, Architecture, HeadStep
from everlearn.models.backbone import Backbone, Output, mean_of
from everlearn.models.layers import Unit
from everlearn.models.sentence_models import SentenceModel
from everlearn.models.transformers_models import TransformersBackbone, unsupported

USUAL_TOKENS = 512
UNSET_LIMIT = 10**6  # a tokenizer without a limit gives a far larger number
PLAIN_STAGES = ("bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "t5")


class TextBackbone(TransformersBackbone):
    """A text model from transformers. A batch is N×L token ids, padded with -1."""

    inputs: TextModality
    processor_class = "AutoTokenizer"
    stage_poolings = (MEAN, TOKENS)

    def __init__(self, network: Any, inputs: TextModality, architecture: Architecture) -> None:
        super().__init__(network, inputs, architecture)
        self.head = nn.Sequential(*(layer for step in architecture.head for layer in _layers(step)))
        self.has_other_mean = architecture.pooling != "mean"
        is_plain = network.config.model_type in PLAIN_STAGES and inputs.settings.pool_prompt
        self.reads_first_token = architecture.pooling == "first" and is_plain
        self._padding = getattr(network.config, "pad_token_id", None) or 0

    def token_mask(self, batch: Tensor) -> Tensor:
        return batch >= 0

    def compute(self, batch: Tensor) -> Output:
        is_real, mask = batch != PADDING, self.token_mask(batch)
        ids = torch.where(mask, batch, torch.where(is_real, UNPOOLED - batch, self._padding))
        tokens = self.core(input_ids=ids, attention_mask=is_real.long())[0]
        if self.architecture.pooling == "mean":
            pooled = mean_of(tokens, mask)
        else:
            is_first = self.architecture.pooling == "first"
            place = mask.int().argmax(1) if is_first else is_real.sum(1) - 1
            pooled = tokens.gather(1, place[:, None, None].expand(-1, 1, tokens.shape[2]))[:, 0]
        return Output(pooled, tokens)

    @classmethod
    def describe(
        cls, model: Any, processor: Any, architecture: Architecture
    ) -> tuple[TextModality, Architecture]:
        if not hasattr(processor, "backend_tokenizer"):
            raise unsupported(architecture.name, "it has no fast tokenizer (tokenizer.json)")
        positions = getattr(model.config, "max_position_embeddings", -1)
        if positions > 0:  # RoBERTa and its kin number positions from after the padding's
            embeddings = getattr(model, "embeddings", None)
            positions -= getattr(embeddings, "padding_idx", -1) + 1
        limits = [n for n in (processor.model_max_length, positions) if 0 < n < UNSET_LIMIT]
        # T5 has no class token, but the FUNGI paper reads its first token all the same.
        has_first = processor.cls_token is not None or model.config.model_type == "t5"
        reading: dict[str, Any] = {"max_tokens": min(limits, default=USUAL_TOKENS)}
        readout: dict[str, Any] = {"pooling": "first" if has_first else "mean"}
        if sentence_model := SentenceModel.find(architecture):
            reading, readout = reading | sentence_model.reading(), sentence_model.readout()
        inputs = TextModality(Tokenizing(**reading), processor.backend_tokenizer.to_str())
        return inputs, architecture.model_copy(update=readout)


def mean_pooled(backbone: Backbone, max_tokens: int) -> Backbone:
    """The same network, giving the plain mean of at most so many tokens."""
    if not isinstance(backbone, TextBackbone):
        raise EverlearnError("Pairs of an image and a text need a text model.")
    limit = min(max_tokens, backbone.inputs.settings.max_tokens)
    inputs = backbone.inputs.changed(max_tokens=limit, prompt="", role_prompts={})
    plain = backbone.architecture.model_copy(
        update={"pooling": "mean", "head": (), "kept_width": None}
    )
    return TextBackbone(backbone.network, inputs, plain).surveyed()


def _layers(step: HeadStep) -> list[nn.Module]:
    if step.kind == "normalize":
        return [Unit()]
    return [
        nn.Linear(step.inputs, step.outputs, step.bias),
        nn.Tanh() if step.tanh else nn.Identity(),
    ]
