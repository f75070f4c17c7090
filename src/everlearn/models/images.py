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
from everlearn.errors import EverlearnError
from everlearn.hardware import mixed_precision, send
from everlearn.models.attention import fastest_attention
from everlearn.models.backbone import Backbone
from everlearn.models.network import NetworkEncoder, Output
from everlearn.models.preprocessing import Normalise, Preprocessing
from everlearn.models.vision_tower import VisionTower

BATCHES_PER_CHUNK = 4
MOST_IMAGES = 128  # in a CPU's batch; with more, wide maps outgrow its cache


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
        self.preprocessing = steps = preprocessing
        self.reading = f"{steps.size} {steps.resize} {steps.squash} {steps.mean} {steps.std}"
        self.normalise = Normalise(preprocessing.mean, preprocessing.std).to(self.device)
        self.example = Image.new("RGB", (preprocessing.size,) * 2)
        if self.device.type == "cpu":
            self.batch_budget = min(self.batch_budget, MOST_IMAGES * preprocessing.size**2)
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
        with mixed_precision(self.device, self.dtype), fastest_attention(self.device, self.dtype):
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
    def __init__(self, model: Any, preprocessing: Preprocessing, layer: str | None = None) -> None:
        self.has_other_mean = self.reads_first_token = model.has_class_token
        super().__init__(model.tower, preprocessing, layer)
        self.model = model.requires_grad_(False).to(self.device)

    def run(self, images: Tensor) -> Output:
        return Output(*self.model.with_tokens(images))


def image_encoder(
    network: nn.Module, preprocessing: Preprocessing, layer: str | None
) -> ImageEncoder:
    if isinstance(network, VisionTower):
        return TransformersImageEncoder(network, preprocessing, layer)
    kind = f"{type(network).__module__}.{type(network).__name__}"
    is_vit = kind == "timm.models.vision_transformer.VisionTransformer"
    return (TimmTransformerEncoder if is_vit else ImageEncoder)(network, preprocessing, layer)


def backbone_encoder(backbone: Backbone) -> ImageEncoder:
    """It runs a copy, so what it embeds can never reach the backbone's BatchNorm."""
    return image_encoder(deepcopy(backbone.network), backbone.architecture.preprocessing, None)
