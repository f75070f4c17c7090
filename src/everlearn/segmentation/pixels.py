"""From the classes' scores on a grid of patches to the class of each pixel."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CELLS_PER_PATCH = 4
REACH, ROUNDS, SOFTNESS = 2, 5, 0.2
STEPS = [(y * n, x * n) for n, y, x in product((1, REACH), (-1, 0, 1), (-1, 0, 1)) if y or x]


def half_a_patch_on(pixels: np.ndarray, side: int) -> np.ndarray:
    """The picture moved down and right, so that its patches straddle the usual ones."""
    step = len(pixels) // side // 2
    return np.pad(pixels, ((step, 0), (step, 0), (0, 0)), "edge")[: len(pixels), : len(pixels)]


def interleaved(scores: Tensor, shifted: Tensor) -> Tensor:
    """The scores of a picture and of its `half_a_patch_on`, added on one finer grid."""
    both = torch.stack([scores, shifted])
    scores, shifted = F.interpolate(both, scale_factor=CELLS_PER_PATCH, mode="bilinear")
    return scores + F.pad(shifted, (-CELLS_PER_PATCH // 2, CELLS_PER_PATCH // 2) * 2, "replicate")


def follow_edges(scores: Tensor, pixels: np.ndarray) -> Tensor:
    """Let scores spread between nearby cells of like colour (Araslanov and Roth 2020)."""
    side = scores.shape[-1]
    colours = torch.from_numpy(pixels).permute(2, 0, 1) / 255  # MPS pools only by whole factors
    colours = F.interpolate(colours[None], side, mode="area")[0].to(scores.device)
    distances = torch.stack([(near - colours).abs().mean(0) for near in _shifted(colours)])
    weights = (-distances / (SOFTNESS * distances.mean(0) + 1e-4)).softmax(0)
    for _ in range(ROUNDS):
        spread = torch.zeros_like(scores)
        for weight, near in zip(weights, _shifted(scores), strict=True):
            spread.addcmul_(weight, near)
        scores = spread
    return scores


def _shifted(maps: Tensor) -> list[Tensor]:
    side, padded = maps.shape[-1], F.pad(maps, (REACH,) * 4, mode="replicate")
    return [padded.narrow(1, REACH + y, side).narrow(2, REACH + x, side) for y, x in STEPS]


def best_classes(scores: Tensor, height: int, width: int) -> np.ndarray:
    """The best class's place at each pixel. One class at a time, so a large image fits."""
    best = scores.new_full((height, width), -1)
    places = torch.zeros_like(best, dtype=torch.uint8)
    for place in scores.flatten(1).any(1).nonzero()[:, 0].tolist():
        enlarged = F.interpolate(scores[None, None, place], (height, width), mode="bilinear")[0, 0]
        places.masked_fill_(enlarged > best, place)
        torch.maximum(best, enlarged, out=best)
    return places.cpu().numpy()
