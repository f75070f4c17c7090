"""A vision model from transformers, as a module from images to vectors."""

import inspect
from typing import Any

from torch import Tensor, nn

from everlearn.models.network import masked_mean

CLASS_TOKEN_MODELS = ("vit", "deit", "dinov2", "dinov2_with_registers", "clip_vision_model")
RESIZES = "interpolate_pos_encoding"


class VisionTower(nn.Module):
    """For CLIP, the image tower with its projection."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        is_projected = hasattr(model, "visual_projection")
        self.tower = model.vision_model if is_projected else model
        self.projection = model.visual_projection if is_projected else nn.Identity()
        kind = getattr(model.config, "vision_config", model.config).model_type
        self.has_class_token = kind in CLASS_TOKEN_MODELS
        if kind in ("vit", "deit"):
            self.tower.pooler = None  # pretrained checkpoints lack it, so it would be random
        takes = inspect.signature(self.tower.forward).parameters
        self._options = {RESIZES: True} if RESIZES in takes else {}

    def forward(self, images: Tensor) -> Tensor:
        return self.with_tokens(images)[0]

    def with_tokens(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.tower(pixel_values=images, **self._options)
        tokens, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if pooled is None:
            pooled = tokens[:, 0] if self.has_class_token else masked_mean(tokens, None)
        return self.projection(pooled.flatten(1)), tokens
