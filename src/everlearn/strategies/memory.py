"""A fixed number of past images, each equally likely to be among them."""

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.data.dataset import chunks
from everlearn.hardware import send
from everlearn.modalities.loader import Batch, Loader
from everlearn.ops.distributed.batches import shard
from everlearn.ops.distributed.ranks import active_ranks

IMAGES_PER_COPY = 256


class Reservoir(nn.Module):
    """Vitter's reservoir sampling. It keeps an image's centre, or the start of a text or clip."""

    pixels: Tensor
    labels: Tensor
    offered: Tensor

    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("pixels", torch.zeros(capacity, *shape, dtype=torch.uint8))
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
        items, aspects = loader.source.take(rows), loader.source.aspects[rows]
        kept = loader.augmentation.to_keep(items, aspects, self.pixels.shape[1:])
        self.pixels[slots] = kept.to(self.pixels.device)
        self.labels[slots] = send(loader.labels[rows], self.pixels.device)

    def draw(
        self, loader: Loader, count: int, offered: int, batch: Batch
    ) -> tuple[Tensor, list[Tensor]]:
        """Random slots, and fresh views of their images. None repeats unless too few are held."""
        held, count = min(offered, len(self.pixels)), count + -count % active_ranks()
        slots = send(batch.rng.choice(held, count, replace=count > held), self.pixels.device)
        augmentation = loader.augmentation_at(batch.step)
        return slots, augmentation(self.pixels[shard(slots)], np.ones(count), batch.rng)
