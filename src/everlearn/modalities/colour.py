"""Colour changes for a whole batch of N×3×pixels images in 0..1, each with its own amounts."""

import numpy as np
import torch
from torch import Tensor

LUMA = np.array([0.2989, 0.587, 0.114], dtype=np.float32)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
SLOTS = 6


def plan_jitter(factors: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Lay each image's own order of changes onto one sequence that suits them all.

    Hue is the only change that is not linear. Up to three linear ones come before it and up to
    three after, so six slots around one hue turn hold any order; unused slots change nothing.
    `factors` is N×3 and `order` N×4. Returns 6×N×3×4: a colour matrix, and a last column that
    weighs the image's mean colour into an offset.
    """
    count = len(order)
    place = np.argsort(order, axis=1)
    slot = place[:, :HUE] + 2 * (place[:, :HUE] > place[:, HUE:])
    plan = np.zeros((SLOTS, count, 3, 4), dtype=np.float32)
    plan[..., :3] = np.eye(3)
    rows = np.arange(count)
    for change in (BRIGHTNESS, CONTRAST, SATURATION):
        factor = factors[:, change, None, None]
        plan[slot[:, change], rows, :, :3] = factor * np.eye(3)
        if change == SATURATION:
            plan[slot[:, change], rows, :, :3] += (1 - factor) * LUMA
        if change == CONTRAST:
            plan[slot[:, change], rows, :, 3] = (1 - factor[:, 0]) * LUMA
    return plan


def jitter(images: Tensor, plan: Tensor, turns: Tensor) -> Tensor:
    for slot, step in enumerate(plan):
        if slot == SLOTS // 2:
            images = turn_hue(images, turns)
        offset = (images.mean(2, keepdim=True) * step[..., 3:]).sum(1, keepdim=True)
        images = (step[..., :3] @ images).add_(offset).clamp_(0, 1)
    return images


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """The HSV hue turn. It keeps each pixel's largest and smallest channel values."""
    red, green, blue = images.unbind(1)
    top = torch.maximum(torch.maximum(red, green), blue)
    chroma = top - torch.minimum(torch.minimum(red, green), blue)
    # On the colour hexagon, the distance from red is ((top−r) + (g−low) + (b−low)) / chroma.
    from_red = (green + blue).sub_(red).sub_(top).div_(chroma + 1e-12).add_(2).clamp_(0, 3)
    hue = from_red.copysign_(green - blue).div_(6).add_(turns[:, None])
    away = hue[:, None] - torch.arange(3, device=images.device)[:, None] / 3
    fading = away.sub_(away.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(top[:, None], fading, chroma[:, None], value=-1)


def grey_matrices(chosen: np.ndarray) -> np.ndarray:
    return np.where(chosen[:, None, None], LUMA, np.eye(3, dtype=np.float32))


def solarise(images: Tensor, chosen: Tensor) -> Tensor:
    return torch.where((images >= 128 / 255) & chosen[:, None, None, None], 1 - images, images)
