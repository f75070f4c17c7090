"""Choose the settings that the user left open, from the data and the device."""

from collections.abc import Mapping
from operator import attrgetter

import torch

from everlearn.errors import EverlearnError
from everlearn.models.backbone import Pretrained, describe_pretrained, is_pretrained
from everlearn.ops.distributed.ranks import world_size
from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD, Settings, merge

IMAGES_TO_SEE = {"cpu": 300_000, "cuda": 20_000_000}
LARGEST_SIZE = {"cpu": 64, "cuda": 224}
MOST_EPOCHS = {"cpu": 100, "cuda": 500}
LEAST_STEPS_PER_EPOCH = 8
WIDENET_BATCH = 128
GENTLE = {"freeze_statistics": True, "optimizer.backbone_lr_scale": 0.1}
# From pretrained weights.
ADAPTING_BATCH = {"cpu": 64, "cuda": 256}
ADAPTING_IMAGES = 24_000
ADAPTING_PIXELS = ADAPTING_IMAGES * 64**2  # on a CPU
ADAPTING_VIEW = 112
NETWORK_SETTINGS = (
    "backbone",
    "backbone_config",
    "image_size",
    "test_resize",
    "resizing",
    "mean",
    "std",
    "stem_padding",
)


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "cuda"


def default_backbone(device: torch.device) -> str:
    return "widenet" if device.type == "cpu" else "resnet18"


def _filled(settings: Settings, chosen: Mapping[str, object]) -> Settings:
    open_ones = {name: v for name, v in chosen.items() if attrgetter(name)(settings) is None}
    return Settings.parse(merge(settings.model_dump(), open_ones))


def choose_network(settings: Settings, typical_side: int, device: torch.device) -> Settings:
    """What holds for every task of a run."""
    backbone = settings.backbone or default_backbone(device)
    pretrained = describe_pretrained(backbone) if is_pretrained(backbone) else None
    if pretrained:
        own = pretrained.preprocessing
        size, mean, std = settings.image_size or own.size, own.mean, own.std
        resize = round(size * own.resize / own.size)
        resizing = own.model_dump(exclude={"size", "resize", "mean", "std"}) | settings.resizing
        settings = settings.model_copy(update={"resizing": resizing})
    else:
        fitting = min(LARGEST_SIZE[_kind(device)], max(32, typical_side // 32 * 32))
        size = resize = settings.image_size or fitting
        mean, std = IMAGENET_MEAN, IMAGENET_STD
    if (settings.test_resize or size) < size:
        raise EverlearnError(f"test_resize must be at least the image size, {size}.")
    chosen = {"backbone": backbone, "image_size": size, "test_resize": resize}
    return _filled(
        settings.model_copy(update={"backbone_config": pretrained and pretrained.config}),
        chosen
        | {"mean": mean, "std": std}
        | (_savings(pretrained, size, device) if pretrained else {}),
    )


def _savings(pretrained: Pretrained, size: int, device: torch.device) -> dict[str, int]:
    """What makes pretrained weights affordable on a CPU."""
    if device.type == "cpu" and pretrained.takes_any_size and size > ADAPTING_VIEW:
        return {"views.size": ADAPTING_VIEW + -ADAPTING_VIEW % (pretrained.patch or 1)}
    return {}


def shareable(batch_size: int) -> int:
    """The nearest size below that every process can have an equal share of."""
    if batch_size < world_size():
        raise EverlearnError(
            f"{world_size()} processes cannot share {batch_size} images. Use fewer."
        )
    return batch_size - batch_size % world_size()


def choose_for_task(
    settings: Settings, images: int, device: torch.device, factor: int = 1
) -> Settings:
    """What each task chooses for itself. A task smaller than a batch gets a smaller batch."""
    if images < 2:
        raise EverlearnError(
            f"A task has {images} readable image(s), and training needs at least 2. Add more data."
        )
    assert settings.backbone and settings.image_size
    starts_pretrained, kind = is_pretrained(settings.backbone), _kind(device)
    fitting = next((size for size in (256, 128, 64) if size * LEAST_STEPS_PER_EPOCH <= images), 32)
    to_see = IMAGES_TO_SEE[kind]
    if settings.backbone == "widenet":
        fitting = min(fitting, WIDENET_BATCH)
    if starts_pretrained:
        fitting = min(fitting, ADAPTING_BATCH[kind])
        pixels = (settings.views.size or settings.image_size) ** 2
        to_see = ADAPTING_IMAGES if kind == "cuda" else ADAPTING_PIXELS // pixels
    epochs = min(MOST_EPOCHS[kind], max(1, round(to_see / images)))
    lengths = {
        "batch_size": shareable(min(settings.batch_size or fitting, images)),
        "epochs": factor * (settings.epochs or epochs),
    }
    return _filled(settings, {"freeze_statistics": starts_pretrained}).model_copy(update=lengths)


def made_gentle(settings: Settings) -> Settings:
    """For an update that would otherwise overwrite a network that was trained from scratch."""
    assert settings.backbone
    if settings.freeze_statistics is not None or is_pretrained(settings.backbone):
        return settings
    return _filled(settings, GENTLE)
