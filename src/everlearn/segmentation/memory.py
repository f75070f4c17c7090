"""The memory bank: patches of the examples, each with the share of every class in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn.data.masks import Scene
from everlearn.modalities.augmentation import Augmentation
from everlearn.progress import progress
from everlearn.settings import ViewSettings

JITTER = dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.1)
VIEWS = ViewSettings.parse({"crop_area": (0.5, 1), "jitter": 0.5, "grey": 0, "flip": 0, **JITTER})


@dataclass(frozen=True)
class Memory:
    keys: Tensor
    values: Tensor
    examples: Tensor
    """The example that each patch came from."""

    def where(self, chosen: Tensor) -> "Memory":
        return Memory(self.keys[chosen], self.values[chosen], self.examples[chosen])


@dataclass(frozen=True)
class Sampling:
    size: int
    side: int
    """In patches."""
    classes: np.ndarray
    passes: int
    patches: int
    """The most to keep of each image in each pass."""
    augment_first: bool


def fill_memory(
    scenes: Iterator[Scene], count: int, features: Callable[[Any], Tensor], sampling: Sampling
) -> Memory:
    keys, values, examples = [], [], []
    with progress("Examples", count, "images") as reach:
        for number, scene in enumerate(scenes):
            rng = np.random.default_rng(number)
            for pixels, mask in _views(scene, sampling, rng):
                shares = class_shares(mask, sampling.classes, sampling.side)
                kept = rarest(shares, sampling.patches, rng)
                keys.append(features([pixels])[0, kept])
                values.append(shares[kept].to(keys[-1].device))
                examples.append(torch.full((len(kept),), number))
            reach(number + 1)
    return Memory(torch.cat(keys), torch.cat(values), torch.cat(examples))


def squared(image: Image.Image, size: int) -> np.ndarray:
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC))


def _views(scene: Scene, sampling: Sampling, rng: np.random.Generator) -> Iterator[Any]:
    """Pixels and their mask. Both have the same crop."""
    assert scene.mask is not None
    size, augmentation = sampling.size, Augmentation(VIEWS, sampling.size)
    pixels, aspects = squared(scene.image, size), np.array([scene.image.width / scene.image.height])
    for number in range(sampling.passes):
        view, box = pixels, np.array([0, 0, size, size])
        if number or sampling.augment_first:
            draw = augmentation.draw(aspects, size, 0, rng)
            drawn = augmentation.apply(torch.from_numpy(pixels)[None], draw)[0]
            view, box = (drawn * 255).round().byte().permute(1, 2, 0).numpy(), draw.boxes[0]
        centres = (np.arange(size) + 0.5) / size
        rows, columns = (
            ((box[axis] + centres * box[axis + 2]) / size * extent).astype(int)
            for axis, extent in zip((1, 0), scene.mask.shape, strict=True)
        )
        yield view, scene.mask[rows][:, columns]


def class_shares(mask: np.ndarray, classes: np.ndarray, side: int) -> Tensor:
    """patches×classes. A row sums to 1, or to 0 if the patch is all void."""
    cells = np.arange(len(mask)) * side // len(mask)
    patches, is_known = cells[:, None] * side + cells, np.isin(mask, classes)
    slots = patches[is_known] * len(classes) + np.searchsorted(classes, mask[is_known])
    counts = np.bincount(slots, minlength=side**2 * len(classes)).reshape(side**2, -1)
    return torch.from_numpy(counts / counts.sum(1, keepdims=True).clip(1)).float()


def rarest(shares: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """At most `count` patches, favouring classes that few of this image's patches hold."""
    present = (shares > 0).float()
    scores = (present @ present.sum(0)) * torch.from_numpy(rng.random(len(shares)))
    order = scores.argsort()
    return order[present.any(1)[order]][:count]
