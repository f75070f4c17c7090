"""The augmentation of training: drawn on the host, applied to the batch on its device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn.errors import EverlearnError
from everlearn.hardware import send
from everlearn.modalities import colour, geometry
from everlearn.ops.distributed.batches import shard
from everlearn.registry import Registry
from everlearn.settings import Settings, ViewSettings

LARGE_VIEWS = 2
LEAST_SIZE = 16
SIGMA_RANGE = (0.1, 2.0)
VIEWS = Registry[Callable[[Tensor, np.random.Generator], Tensor]]("view")
"""Users' own changes to a batch of N×3×size×size views in 0..1."""


@dataclass(frozen=True)
class Draw:
    """Everything random about one view of each of N images."""

    size: int
    boxes: np.ndarray
    flip: np.ndarray
    factors: np.ndarray
    turns: np.ndarray
    order: np.ndarray
    grey: np.ndarray
    sigma: np.ndarray
    solarise: np.ndarray
    degrees: np.ndarray
    upside_down: np.ndarray
    seeds: np.ndarray
    """For the users' own changes."""

    def shard(self) -> "Draw":
        arrays = {name: shard(values) for name, values in vars(self).items() if name != "size"}
        return Draw(self.size, **arrays)


@dataclass(frozen=True)
class Augmentation:
    settings: ViewSettings
    size: int
    only: int | None = None
    """Make this one view, not all of them."""
    compiled: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Augmentation":
        assert settings.image_size is not None
        size = settings.views.size or settings.image_size
        return cls(settings.views, size, compiled=settings.compile)

    @property
    def stages(self) -> list["Augmentation"]:
        """One for each equal part of a task, at that part's size."""
        sizes = (max(LEAST_SIZE, round(self.size * share)) for share in self.settings.growth)
        return [replace(self, size=size) for size in sizes]

    @property
    def full_size(self) -> "Augmentation":
        """At one size throughout."""
        return replace(self, settings=self.settings.model_copy(update={"growth": (1.0,)}))

    @property
    def small_size(self) -> int:
        return max(LEAST_SIZE, round(self.size * self.settings.small_crop_side))

    def __call__(
        self, pixels: Tensor, aspects: np.ndarray, rng: np.random.Generator
    ) -> list[Tensor]:
        """Views of uint8 N×side×side×3 pictures, each N×3×size×size in 0..1.

        `aspects` are the whole batch's, and `pixels` this process's share of it.
        """
        views = range(LARGE_VIEWS + self.settings.small_crops) if self.only is None else [self.only]
        draws = [self.draw(aspects, pixels.shape[1], view, rng) for view in views]
        return [self.apply(pixels, draw.shard()) for draw in draws]

    def to_keep(self, pixels: Tensor, aspects: np.ndarray, shape: torch.Size) -> Tensor:
        """Each picture's central square, as bytes of that shape."""
        sizes = np.minimum(np.stack([1 / aspects, aspects], axis=1), 1)
        boxes = geometry.to_pixels(
            np.concatenate([(1 - sizes) / 2, sizes], axis=1), pixels.shape[1]
        )
        there = send(boxes.astype(np.float32), pixels.device)
        squares = geometry.resized_crop(pixels, there, torch.zeros_like(there[:, 0]), shape[0])
        return (squares * 255).round().permute(0, 2, 3, 1).to(torch.uint8)

    def unvaried(self, pixels: Tensor) -> Tensor:
        """Kept pictures as a batch for the network."""
        return pixels

    def of_picture(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """One view of one picture."""
        side = min(max(image.size), self.size * 5 // 4)
        pixels = torch.from_numpy(np.array(image.resize((side, side))))[None]
        view = self.apply(pixels, self.draw(np.array([image.width / image.height]), side, 0, rng))
        return Image.fromarray((view[0] * 255).round().byte().permute(1, 2, 0).numpy())

    def draw(self, aspects: np.ndarray, side: int, view: int, rng: np.random.Generator) -> Draw:
        settings, count = self.settings, len(aspects)

        def chance(probability: float) -> np.ndarray:
            return rng.random(count) < probability

        # A change that is off draws nothing, so that it leaves the others' draws as they are.
        unused, most = np.zeros(count, int), settings.rotate_degrees
        limits = [settings.brightness, settings.contrast, settings.saturation, settings.hue]
        amounts = rng.uniform(-1, 1, (count, 4)) * limits * chance(settings.jitter)[:, None]
        is_small, view = view >= LARGE_VIEWS, view % LARGE_VIEWS
        area = settings.small_crop_area if is_small else settings.crop_area
        return Draw(
            size=self.small_size if is_small else self.size,
            boxes=geometry.to_pixels(geometry.draw_boxes(rng, aspects, area), side),
            flip=chance(settings.flip),
            factors=1 + amounts[:, :3],
            turns=amounts[:, 3],
            order=rng.random((count, 4)).argsort(axis=1),
            grey=chance(settings.grey),
            sigma=rng.uniform(*SIGMA_RANGE, count) * chance(settings.blur[view]),
            solarise=chance(settings.solarise[view]),
            degrees=rng.uniform(-most, most, count) * chance(settings.rotate)
            if settings.rotate
            else unused,
            upside_down=chance(settings.vertical_flip) if settings.vertical_flip else unused,
            seeds=rng.integers(2**32, size=count) if settings.extra else unused,
        )

    @torch.no_grad()
    def apply(self, pixels: Tensor, draw: Draw) -> Tensor:
        def put(values: np.ndarray) -> Tensor:
            return send(values.astype(np.float32), pixels.device)

        settings = self.settings
        plan = colour.plan_jitter(draw.factors, draw.order) if settings.jitter else None
        is_turned = settings.rotate or settings.vertical_flip
        images = (_compiled_render() if self.compiled else _render)(
            pixels,
            draw.size,
            put(draw.boxes),
            put(draw.flip),
            orientations=put(geometry.orientations(draw.degrees, draw.upside_down))
            if is_turned
            else None,
            jitter=None if plan is None else (put(plan), put(draw.turns)),
            grey=put(colour.grey_matrices(draw.grey)) if settings.grey else None,
            sigma=put(draw.sigma) if draw.sigma.any() else None,
            solarise=send(draw.solarise, pixels.device) if draw.solarise.any() else None,
        )
        return _with_extras(images, settings.extra, draw.seeds) if settings.extra else images


def _with_extras(images: Tensor, names: tuple[str, ...], seeds: np.ndarray) -> Tensor:
    rng, shape = np.random.default_rng(seeds), images.shape
    for name in names:
        images = VIEWS[name](images, rng)
        if not isinstance(images, Tensor) or images.shape != shape:
            raise EverlearnError(f"The view '{name}' must return a tensor of the shape it gets.")
    return images.float().clamp(0, 1)


def _render(
    pixels: Tensor,
    size: int,
    boxes: Tensor,
    flip: Tensor,
    orientations: Tensor | None,
    jitter: tuple[Tensor, Tensor] | None,
    grey: Tensor | None,
    sigma: Tensor | None,
    solarise: Tensor | None,
) -> Tensor:
    images = geometry.resized_crop(pixels, boxes, flip, size)
    if orientations is not None:
        images = geometry.reorient(images, orientations)
    flat = images.flatten(2)
    if jitter is not None:
        flat = colour.jitter(flat, *jitter)
    if grey is not None:
        flat = grey @ flat
    images = flat.view_as(images)
    if sigma is not None:
        images = geometry.gaussian_blur(images, sigma)
    return images if solarise is None else colour.solarise(images, solarise)


@cache
def _compiled_render() -> Callable[..., Tensor]:
    return torch.compile(_render, dynamic=False)
