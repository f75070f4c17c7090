"""A fixed number of past images, each equally likely to be among them."""

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.data.dataset import chunks
from everlearn.hardware import send
from everlearn.modalities.geometry import resized_crop, to_pixels
from everlearn.modalities.loader import Batch, Loader
from everlearn.ops.distributed.batches import shard
from everlearn.ops.distributed.ranks import active_ranks

IMAGES_PER_COPY = 256


class Reservoir(nn.Module):
    """Vitter's reservoir sampling. It keeps each image's central square, at the training size."""

    pixels: Tensor
    labels: Tensor
    offered: Tensor

    def __init__(self, capacity: int, side: int) -> None:
        super().__init__()
        self.register_buffer("pixels", torch.zeros(capacity, side, side, 3, dtype=torch.uint8))
        self.register_buffer("labels", torch.zeros(capacity, dtype=torch.long))
        self.register_buffer("offered", torch.tensor(0))

    def offer(
        self, loader: Loader, rows: np.ndarray, before: int, rng: np.random.Generator
    ) -> Tensor:
        """Offer images after `before` others, and return the slots that changed.

        The caller keeps that count, since reading it from a GPU would stall the step.
        """
        capacity, places = len(self.pixels), before + np.arange(len(rows))
        slots = np.where(places < capacity, places, rng.integers(places + 1))
        winners = {slot: row for slot, row in zip(slots, rows, strict=True) if slot < capacity}
        for chunk in chunks(winners.items(), IMAGES_PER_COPY):
            where, chosen = np.array(chunk).T
            self._store(loader, send(where, self.pixels.device), chosen)
        self.offered.fill_(before + len(rows))
        return send(np.array(list(winners), dtype=np.int64), self.pixels.device)

    def _store(self, loader: Loader, slots: Tensor, rows: np.ndarray) -> None:
        pixels, aspects = loader.source.take(rows), loader.source.aspects[rows]
        sizes = np.minimum(np.stack([1 / aspects, aspects], axis=1), 1)
        boxes = to_pixels(np.concatenate([(1 - sizes) / 2, sizes], axis=1), pixels.shape[1])
        boxes_there = send(boxes.astype(np.float32), pixels.device)
        squares = resized_crop(pixels, boxes_there, torch.zeros_like(slots), self.pixels.shape[1])
        self.pixels[slots] = (squares * 255).round().permute(0, 2, 3, 1).to(torch.uint8)
        self.labels[slots] = send(loader.labels[rows], pixels.device)

    def draw(
        self, loader: Loader, count: int, offered: int, batch: Batch
    ) -> tuple[Tensor, list[Tensor]]:
        """Random slots, and fresh views of their images. None repeats unless too few are held."""
        held, count = min(offered, len(self.pixels)), count + -count % active_ranks()
        slots = send(batch.rng.choice(held, count, replace=count > held), self.pixels.device)
        augmentation = loader.augmentation_at(batch.step)
        return slots, augmentation(self.pixels[shard(slots)], np.ones(count), batch.rng)
