"""Choose the settings that the user left open, from the data and the device."""

import torch

from everlearn.encoders.backbone import is_pretrained
from everlearn.encoders.timm_models import published_preprocessing
from everlearn.errors import EverlearnError
from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD, Settings, merge

IMAGES_TO_SEE = {"cpu": 300_000, "cuda": 20_000_000}
LARGEST_SIZE = {"cpu": 64, "cuda": 224}
MOST_EPOCHS = {"cpu": 100, "cuda": 500}
LEAST_STEPS_PER_EPOCH = 8
NETWORK_SETTINGS = ("backbone", "image_size", "test_resize", "mean", "std", "stem_padding")


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "cuda"


def _filled(settings: Settings, **chosen: object) -> Settings:
    open_ones = {name: value for name, value in chosen.items() if getattr(settings, name) is None}
    return Settings.parse(merge(settings.model_dump(), open_ones))


def choose_network(settings: Settings, typical_side: int, device: torch.device) -> Settings:
    """What is fixed for the life of a run."""
    backbone = settings.backbone or ("convnet" if device.type == "cpu" else "resnet18")
    size = min(LARGEST_SIZE[_kind(device)], max(32, typical_side // 32 * 32))
    mean, std, margin = IMAGENET_MEAN, IMAGENET_STD, 1.0
    pretrained = is_pretrained(backbone)
    if pretrained:
        published = published_preprocessing(backbone)
        size, mean, std = published.size, published.mean, published.std
        margin = published.resize / published.size
    size = settings.image_size or size
    if (settings.test_resize or size) < size:
        raise EverlearnError(f"test_resize must be at least the image size, {size}.")
    return _filled(
        settings,
        backbone=backbone,
        image_size=size,
        test_resize=round(size * margin),
        mean=mean,
        std=std,
        freeze_statistics=pretrained,
    )


def choose_length(
    settings: Settings, images: int, device: torch.device, factor: int = 1
) -> Settings:
    """What each task chooses for itself. A task smaller than a batch gets a smaller batch."""
    if images < 2:
        raise EverlearnError(
            f"A task has {images} readable image(s), and training needs at least 2. Add more data."
        )
    fitting = next((size for size in (256, 128, 64) if size * LEAST_STEPS_PER_EPOCH <= images), 32)
    epochs = min(MOST_EPOCHS[_kind(device)], max(1, round(IMAGES_TO_SEE[_kind(device)] / images)))
    batch_size = min(settings.batch_size or fitting, images)
    epochs = factor * (settings.epochs or epochs)
    return settings.model_copy(update={"batch_size": batch_size, "epochs": epochs})
