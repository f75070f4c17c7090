"""Strategies that keep some past images inside the run."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.encoders.loading import frozen_encoder
from everlearn.hardware import send
from everlearn.losses.redundancy import invariance
from everlearn.methods.base import Method, Outputs, Terms
from everlearn.modalities.loader import Batch, Loader
from everlearn.settings import NonNegative, Positive, Section, Width
from everlearn.strategies.base import STRATEGIES, Strategy
from everlearn.strategies.memory import IMAGES_PER_COPY, Reservoir


class Rehearsing(Strategy):
    keeps_images = remembers = True

    class Options(Section):
        memory: Width = 500
        replayed: Width = 64
        """Past images in each step."""

    def __init__(self, method: Method, options: Any) -> None:
        super().__init__(method, options)
        self.reservoir = Reservoir(options.memory, method.backbone.inputs.kept_shape)

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        self.loader, self.offered = loader, int(self.reservoir.offered)

    def recall(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        count = min(self.options.replayed, self.offered, self.options.memory)
        return self.reservoir.draw(self.loader, count, self.offered, batch)

    def remember(self, loader: Loader) -> Tensor:
        rng = np.random.default_rng([loader.seed, loader.task])
        return self.reservoir.offer(loader, loader.rows, self.offered, rng)


@STRATEGIES.register("er")
class ExperienceReplay(Rehearsing):
    """Robins 1995: past images join each batch."""

    def prepare(self, batch: Batch) -> Batch:
        if not self.offered:
            return batch
        slots, views = self.recall(batch)
        joined = [torch.cat(_of_one_length(*pair)) for pair in zip(batch.views, views, strict=True)]
        return replace(
            batch, views=joined, labels=torch.cat([batch.labels, self.reservoir.labels[slots]])
        )

    def end_task(self, method: Method, loader: Loader) -> None:
        self.remember(loader)


@STRATEGIES.register("der")
class DarkExperienceReplay(Rehearsing):
    """Buzzega et al. 2020, in LUMP's label-free form: past images keep the features they had."""

    features: Tensor

    class Options(Rehearsing.Options):
        weight: NonNegative = 0.4

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        self.register_buffer("features", torch.zeros(options.memory, method.backbone.width))

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        # The features were taken at full size.
        super().begin_task(
            method, replace(loader, augmentation=loader.augmentation.full_size), has_past
        )

    def prepare(self, batch: Batch) -> Batch:
        self._recalled = self.recall(batch) if self.offered else None
        return batch

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        if self._recalled is None:
            return {}
        slots, views = self._recalled
        drift = invariance(method.backbone(views[0]), self.features[slots])
        return {"replay": self.options.weight * drift}

    @torch.no_grad()
    def end_task(self, method: Method, loader: Loader) -> None:
        encoder = frozen_encoder(method.backbone).network.eager
        for slots in self.remember(loader).split(IMAGES_PER_COPY):
            self.features[slots] = encoder.embed(
                loader.augmentation.unvaried(self.reservoir.pixels[slots])
            )


@STRATEGIES.register("lump")
class LUMP(Rehearsing):
    """Madaan et al. 2022: each image is blended with a remembered one, from the first step on."""

    changes_first_task = True

    class Options(Section):
        memory: Width = 256
        alpha: Positive = 0.4

    @classmethod
    def objection(cls, method: type[Method]) -> str | None:
        return (
            "a blended image has no one label" if method.needs_labels else super().objection(method)
        )

    def prepare(self, batch: Batch) -> Batch:
        rows = self.loader.rows_at(batch.step)
        before, views = self.offered + batch.step * len(rows), batch.views
        if before:
            _, remembered = self.reservoir.draw(self.loader, len(rows), before, batch)
            share = batch.rng.beta(self.options.alpha, self.options.alpha)
            views = [
                _blend(*pair, share, batch.rng) for pair in zip(remembered, views, strict=True)
            ]
        self.reservoir.offer(self.loader, rows, before, batch.rng)
        return replace(batch, views=views)


def _of_one_length(first: Tensor, second: Tensor) -> list[Tensor]:
    """Pad the shorter of two batches of texts or waveforms. Pictures already agree."""
    longest = max(first.shape[-1], second.shape[-1])
    padding = 0 if first.is_floating_point() else -1
    return [
        F.pad(batch, (0, longest - batch.shape[-1]), value=padding) for batch in (first, second)
    ]


def _blend(old: Tensor, new: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Mix in `share` of the new. Tokens cannot be averaged, so each is drawn from one side."""
    old, new = _of_one_length(old, new)
    if new.is_floating_point():
        return old.lerp(new, share)
    is_old = send(rng.spawn(1)[0].random(new.shape[1]) >= share, new.device)
    return torch.where(is_old & (old >= 0) & (new >= 0), old, new)
