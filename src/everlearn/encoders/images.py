"""Image encoders."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from everlearn.data.images import decode_image
from everlearn.data.source import Source
from everlearn.encoders.backbone import Backbone
from everlearn.encoders.base import Encoder
from everlearn.encoders.freezing import frozen_copy
from everlearn.hardware import choose_device, choose_dtype, keep_freed_memory, mixed_precision, send

# On a CPU, batches this small keep their activations in cache.
PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}


class ImageEncoder(Encoder):
    modality = "image"

    def __init__(self, backbone: Backbone) -> None:
        keep_freed_memory()
        self.device = choose_device()
        self.dtype = choose_dtype(self.device)
        self.preprocessing = backbone.architecture.preprocessing
        self.network = frozen_copy(backbone, self.dtype).to(self.device)
        pixels = PIXELS_PER_BATCH.get(self.device.type, PIXELS_PER_BATCH["cpu"])
        self.chunk_size = max(1, pixels // self.preprocessing.size**2)

    def prepare(self, item: Any) -> np.ndarray:
        image = decode_image(item, 2 * self.preprocessing.resize)
        return np.asarray(self.preprocessing.fit(image))

    def embed(self, samples: Sequence[np.ndarray]) -> Tensor:
        return self.embed_pixels(send(np.stack(samples), self.device))

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        with torch.no_grad(), mixed_precision(self.device, self.dtype):
            return self.network(pixels.permute(0, 3, 1, 2) / 255).float()

    def embed_source(self, source: Source, rows: np.ndarray) -> Tensor:
        parts = np.split(rows, range(self.chunk_size, len(rows), self.chunk_size))
        return torch.cat([self.embed_pixels(source.take(part)) for part in parts])
