"""Build a backbone, a method and a strategy from settings, and carry them between versions."""

import math
from pathlib import Path

from torch import nn

from everlearn.encoders.encoder import Encoder
from everlearn.encoders.loading import frozen_encoder
from everlearn.errors import EverlearnError, require
from everlearn.hardware import seeded
from everlearn.methods import METHODS
from everlearn.modalities.augmentation import LARGE_VIEWS, Augmentation
from everlearn.modalities.image import Preprocessing
from everlearn.modalities.loader import Loader
from everlearn.models.backbone import Backbone
from everlearn.models.catalog import is_pretrained, load_backbone, new_backbone
from everlearn.models.image import ImageBackbone
from everlearn.models.layers import set_rate
from everlearn.progress import log
from everlearn.settings import Settings, ViewSettings
from everlearn.storage import read_tensors, under, write_tensors
from everlearn.strategies import STRATEGIES
from everlearn.training.online_probe import OnlineProbe

HEADS = "heads.safetensors"
METHOD_SEED, STRATEGY_SEED = range(2)


def preprocessing_of(settings: Settings) -> Preprocessing:
    """How a run reads images. Its network must have been chosen."""
    preprocessing = {
        "size": settings.image_size,
        "resize": settings.test_resize,
        "mean": settings.mean,
        "std": settings.std,
        **settings.resizing,
    }
    return Preprocessing.parse(preprocessing)


def _new_backbone(settings: Settings) -> Backbone:
    preprocessing = preprocessing_of(settings) if settings.modality == "image" else None
    return new_backbone(str(settings.backbone), preprocessing, settings.stem_padding)


def save_pretrained(settings: Settings, folder: Path) -> None:
    """Store the weights that a run starts from, if any, so that it never needs the hub again."""
    if is_pretrained(str(settings.backbone)):
        with seeded(settings.seed, METHOD_SEED):
            _new_backbone(settings).save(folder)


class Learner(nn.Module):
    """Everything that trains, and that a version stores: a method, a strategy and a probe."""

    def __init__(self, settings: Settings, start: Path | None = None, classes: int = 0) -> None:
        """Start from the encoder at `start`, if any. With `classes`, add an online probe."""
        super().__init__()
        method_type, strategy_type = METHODS[settings.method], STRATEGIES[settings.strategy]
        with seeded(settings.seed, METHOD_SEED):
            backbone = load_backbone(start) if start else _new_backbone(settings)
            if is_pretrained(str(settings.backbone)):
                backbone.adapt_rate()
            backbone.freeze_statistics = bool(settings.freeze_statistics)
            backbone.train_only(settings.trained_blocks or 0)
            if settings.optimizer.backbone_lr_scale is not None:
                set_rate(backbone, settings.optimizer.backbone_lr_scale)
            self.method = method_type(backbone, method_type.Options.parse(settings.method_options))
            self.probe = OnlineProbe(backbone.width, classes) if classes else None
        if self.probe is not None:
            set_rate(self.probe, settings.probe.lr / settings.optimizer.lr, decays=False)
        with seeded(settings.seed, STRATEGY_SEED):
            options = strategy_type.Options.parse(settings.strategy_options)
            self.strategy = strategy_type(self.method, options)

    def check(self, settings: Settings, classes: int) -> None:
        """Refuse what would fail later, and warn of what the user may not expect."""
        if settings.tensorboard:
            require("tensorboard", "tensorboard")
        if reason := self.method.objection_to_classes(classes):
            raise EverlearnError(reason)
        if settings.modality == "image":
            self._check_sizes(settings)
        elif settings.views != ViewSettings() or self.method.takes_pairs(settings.method_options):
            raise EverlearnError(f"views and pairs are for images, not for {settings.modality}.")
        if self.strategy.keeps_images:
            log.warning(
                f"--strategy {settings.strategy} keeps up to {self.strategy.options.memory} of "
                "your items in each version of the run, even after you delete the originals."
            )
        if (settings.optimizer.warmup_epochs or 0) > (settings.epochs or math.inf):
            log.warning("Training ends inside the warm-up. Lower optimizer.warmup_epochs.")

    def _check_sizes(self, settings: Settings) -> None:
        views = Augmentation.of(settings)
        sizes = {settings.image_size or 0, *(stage.size for stage in (*views.stages, views))}
        if settings.views.small_crops:
            sizes |= {stage.small_size for stage in (*views.stages, views)}
        for backbone in {self.method.branch(view)[0] for view in range(LARGE_VIEWS)}:
            for size in sizes if isinstance(backbone, ImageBackbone) else ():
                backbone.check_trainable(size)

    def encoder(self) -> Encoder:
        """Copy the backbone as it is now, to embed with."""
        return frozen_encoder(self.method.backbone)

    def branch_encoder(self, view: int) -> Encoder:
        """Give the backbone of one view with its projector, to embed in the shared space."""
        backbone, projector = self.method.branch(view)
        backbone.head = nn.Sequential(*backbone.head, projector)
        encoder = frozen_encoder(backbone.surveyed())
        encoder.network.is_storable = False
        return encoder

    def begin_task(self, loader: Loader, has_past: bool) -> None:
        self.to(loader.source.device).train()
        self.method.begin_task()
        self.strategy.begin_task(self.method, loader, has_past)

    def save(self, folder: Path) -> None:
        self.method.backbone.save(folder)
        state = self.state_dict()
        heads = {key: state[key] for key in state if not key.startswith("method.backbone.")}
        write_tensors(folder / HEADS, heads)

    def load(self, folder: Path, with_strategy: bool) -> bool:
        """Load a version. Say whether its strategy's state fitted, as new options may not."""
        self.method.backbone.load_weights(folder)
        heads = read_tensors(folder / HEADS)
        backbone = self.method.backbone.state_dict(prefix="backbone.")
        self.method.load_state_dict(under("method.", heads) | backbone)
        if self.probe is not None:
            self.probe.load_state_dict(under("probe.", heads))
        saved, own = under("strategy.", heads), self.strategy.state_dict()
        shapes = [{key: tensor.shape for key, tensor in state.items()} for state in (saved, own)]
        if fits := with_strategy and shapes[0] == shapes[1]:
            self.strategy.load_state_dict(saved)
        return fits
