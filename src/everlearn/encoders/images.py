"""Image encoders."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from everlearn.data.images import decode_image
from everlearn.data.source import Source
from everlearn.encoders.backbone import Backbone
from everlearn.encoders.network import NetworkEncoder, Output, masked_mean
from everlearn.encoders.preprocessing import Normalise, Preprocessing
from everlearn.errors import EverlearnError
from everlearn.hardware import mixed_precision, send

BATCHES_PER_CHUNK = 4


def _scaled(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 255


class ImageEncoder(NetworkEncoder):
    """For any module from normalised N×3×H×W images to N×E."""

    modality = "image"
    batch_budget = 2**19

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, layer: str | None = None
    ) -> None:
        super().__init__(network.to(memory_format=torch.channels_last), layer)
        self.preprocessing = preprocessing
        self.normalise = Normalise(preprocessing.mean, preprocessing.std).to(self.device)
        self.example = Image.new("RGB", (preprocessing.size,) * 2)
        self.batch_size = max(1, self.batch_budget // preprocessing.size**2)
        self.chunk_size = BATCHES_PER_CHUNK * self.batch_size

    def decode(self, item: Any) -> Image.Image:
        return decode_image(item, 2 * self.preprocessing.resize)

    def preprocess(self, content: Image.Image) -> np.ndarray:
        return np.asarray(self.preprocessing.fit(content))

    def length(self, sample: np.ndarray) -> int:
        return sample.shape[0] * sample.shape[1]

    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        return self.run(self.normalise(_scaled(send(np.stack(samples), self.device))))

    def run(self, images: Tensor) -> Output:
        embedding = self.network(images)
        if not isinstance(embedding, Tensor):
            raise EverlearnError(
                f"The module returned a {type(embedding).__name__}. Wrap it to return a tensor."
            )
        return Output(embedding.flatten(1))

    @torch.no_grad()
    def embed_images(self, images: Tensor) -> Tensor:
        """For N×3×H×W in 0..1, already on the device."""
        with mixed_precision(self.device, self.dtype):
            return self.run(self.normalise(images)).embedding.float()

    def embed_source(self, source: Source, rows: np.ndarray) -> Tensor:
        parts = np.split(rows, range(self.batch_size, len(rows), self.batch_size))
        return torch.cat([self.embed_images(_scaled(source.take(part))) for part in parts])


class TimmTransformerEncoder(ImageEncoder):
    """timm's VisionTransformer, whose tokens can be read before they are pooled."""

    def __init__(
        self, network: Any, preprocessing: Preprocessing, layer: str | None = None
    ) -> None:
        super().__init__(network, preprocessing, layer)
        self.has_other_mean = network.global_pool == "token"
        self.reads_first_token = self.has_other_mean and type(self.blocks[-1]).__name__ == "Block"

    def run(self, images: Tensor) -> Output:
        network: Any = self.network
        tokens = network.forward_features(images)
        return Output(network.forward_head(tokens, pre_logits=True), tokens)


class TransformersImageEncoder(ImageEncoder):
    """A vision model from transformers. For CLIP, the image tower with its projection."""

    CLASS_TOKEN_MODELS = ("vit", "deit", "dinov2", "dinov2_with_registers", "clip_vision_model")

    def __init__(self, model: Any, preprocessing: Preprocessing, layer: str | None = None) -> None:
        self.projection = getattr(model, "visual_projection", nn.Identity())
        tower = model if isinstance(self.projection, nn.Identity) else model.vision_model
        kind = getattr(model.config, "vision_config", model.config).model_type
        self.has_other_mean = self.reads_first_token = kind in self.CLASS_TOKEN_MODELS
        if kind in ("vit", "deit"):
            tower.pooler = None  # released checkpoints lack it, so it would be random
        super().__init__(tower, preprocessing, layer)
        self.projection.requires_grad_(False).to(self.device)

    def run(self, images: Tensor) -> Output:
        output = self.network(pixel_values=images)
        tokens, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if pooled is None:
            pooled = tokens[:, 0] if self.reads_first_token else masked_mean(tokens, None)
        return Output(self.projection(pooled.flatten(1)), tokens)


def image_encoder(
    network: nn.Module, preprocessing: Preprocessing, layer: str | None
) -> ImageEncoder:
    kind = f"{type(network).__module__}.{type(network).__name__}"
    is_vit = kind == "timm.models.vision_transformer.VisionTransformer"
    return (TimmTransformerEncoder if is_vit else ImageEncoder)(network, preprocessing, layer)


def backbone_encoder(backbone: Backbone, layer: str | None = None) -> ImageEncoder:
    """It runs a copy, so what it embeds can never reach the backbone's BatchNorm."""
    return image_encoder(deepcopy(backbone.network), backbone.architecture.preprocessing, layer)
