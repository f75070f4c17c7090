"""Crops, flips, rotations and blur for a whole batch.

All but rotation are separable, so they are two small matrix products per image: rows and columns.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ASPECT_RANGE = (3 / 4, 4 / 3)
LOG_ASPECT_RANGE = (math.log(3 / 4), math.log(4 / 3))
CROP_ATTEMPTS = 10
BLUR_RADIUS = 6  # three times the largest sigma


def draw_boxes(
    rng: np.random.Generator, aspects: np.ndarray, area: tuple[float, float]
) -> np.ndarray:
    """Random resized crops, N×(left, top, width, height), as fractions of each image's sides."""
    count, aspects = len(aspects), aspects[:, None]
    areas = rng.uniform(*area, (count, CROP_ATTEMPTS))
    ratios = np.exp(rng.uniform(*LOG_ASPECT_RANGE, (count, CROP_ATTEMPTS))) / aspects
    attempts = np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))
    # When no attempt fits, take the largest central box of an allowed shape.
    ratio = np.clip(aspects, *ASPECT_RANGE) / aspects
    largest = np.minimum(np.stack([ratio, 1 / ratio], axis=2), 1)
    attempts = np.concatenate([attempts, largest], axis=1)
    first = (attempts <= 1).all(axis=2).argmax(axis=1)
    sizes = attempts[np.arange(count), first]
    place = np.where((first == CROP_ATTEMPTS)[:, None], 0.5, rng.random((count, 2)))
    return np.concatenate([place * (1 - sizes), sizes], axis=1)


def to_pixels(boxes: np.ndarray, sides: int | np.ndarray) -> np.ndarray:
    """Fractional boxes as whole pixels of a picture whose (width, height) is `sides`."""
    sizes = np.maximum(np.round(boxes[:, 2:] * sides), 1)
    corners = np.minimum(np.round(boxes[:, :2] * sides), sides - sizes)
    return np.concatenate([corners, sizes], axis=1)


def resized_crop(pixels: Tensor, boxes: Tensor, flip: Tensor, size: int) -> Tensor:
    """uint8 N×H×W×3 to float N×3×size×size in 0..1, by antialiased bicubic resampling."""
    count, height, width, _ = pixels.shape
    left, top, box_width, box_height = boxes.unbind(1)
    steps = torch.arange(size, device=pixels.device) + 0.5
    down = _bicubic_weights(top, box_height, steps.expand(count, -1), height)
    across = _bicubic_weights(left, box_width, steps + flip[:, None] * (size - 2 * steps), width)
    # Each product moves the axis that it resamples to the end, so no transpose is ever copied.
    images = pixels.float().view(count, height, width * 3).mT @ down.div_(255)
    images = images.view(count, width, 3 * size).mT @ across
    return images.view(count, 3, size, size).clamp_(0, 1)


def _bicubic_weights(start: Tensor, length: Tensor, steps: Tensor, extent: int) -> Tensor:
    """N×extent×size: what each source pixel gives to each output pixel. Keys' kernel, a = −½."""
    scale = (length / steps.shape[1])[:, None]
    stretch = scale.clamp(min=1)
    centres = torch.arange(extent, device=start.device) + 0.5 - start[:, None]
    inside = (centres > 0) & (centres < length[:, None])
    sources = torch.where(inside, centres / stretch, -2.0)
    distance = (sources[:, :, None] - (steps * scale / stretch)[:, None, :]).abs_()
    # The kernel as truncated powers, which needs no branch.
    far, near = (2 - distance).relu_(), (1 - distance).relu_()
    weights = far.square().mul_(far.sub_(1)).sub_(near.square().mul_(near.mul_(4).sub_(2)))
    return weights.div_(weights.sum(1, keepdim=True))


def orientations(degrees: np.ndarray, upside_down: np.ndarray) -> np.ndarray:
    """N×2×3 matrices for `reorient`: a vertical flip if chosen, then an anticlockwise turn."""
    cos, sin, sign = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 1 - 2 * upside_down
    return np.array([[cos, -sin, 0 * cos], [sign * sin, sign * cos, 0 * cos]]).transpose(2, 0, 1)


def reorient(images: Tensor, matrices: Tensor) -> Tensor:
    """Turn square images. Corners are mirrored in, since blank ones would tell the angle."""
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur square images, reflecting at the edges. A sigma of 0 changes nothing."""
    count, _, size, _ = images.shape
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
    kernel = (-0.5 * (offsets / sigma[:, None].clamp(min=1e-3)) ** 2).softmax(1)
    sources = torch.arange(size, device=images.device)[:, None] + offsets
    reflected = size - 1 - (size - 1 - sources.abs()).abs()
    weights = images.new_zeros(count, size, size).scatter_add_(
        2, reflected.expand(count, -1, -1), kernel[:, None].expand(-1, size, -1)
    )[:, None]
    return weights @ images @ weights.mT
