"""A method and a strategy, built from settings and carried from one version to the next."""

from pathlib import Path

from torch import nn

from everlearn.hardware import seeded
from everlearn.methods import METHODS
from everlearn.modalities.loader import Loader
from everlearn.models.backbone import WEIGHTS, Architecture, Backbone
from everlearn.models.layers import set_rate
from everlearn.models.preprocessing import Preprocessing
from everlearn.settings import Settings
from everlearn.storage import read_tensors, under, write_tensors
from everlearn.strategies import STRATEGIES
from everlearn.training.online_probe import OnlineProbe

HEADS = "heads.safetensors"
METHOD_SEED, STRATEGY_SEED = range(2)


def architecture_of(settings: Settings) -> Architecture:
    """`settings` must have been resolved against the data."""
    preprocessing = {
        "size": settings.image_size,
        "resize": settings.test_resize,
        "mean": settings.mean,
        "std": settings.std,
        **settings.resizing,
    }
    assert settings.backbone is not None
    return Architecture(
        name=settings.backbone,
        config=settings.backbone_config,
        stem_padding=settings.stem_padding,
        preprocessing=Preprocessing.parse(preprocessing),
    )


class Learner(nn.Module):
    """Everything that a version stores."""

    def __init__(self, settings: Settings, start: Path | None = None, classes: int = 0) -> None:
        """Its backbone is the encoder at `start`. With `classes`, it has an online probe."""
        super().__init__()
        method_type, strategy_type = METHODS[settings.method], STRATEGIES[settings.strategy]
        with seeded(settings.seed, METHOD_SEED):
            backbone = Backbone.load(start) if start else Backbone(architecture_of(settings))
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
        """Returns whether the strategy's state carried over. New options may have reshaped it."""
        heads, weights = read_tensors(folder / HEADS), read_tensors(folder / WEIGHTS)
        backbone = {f"backbone.network.{key}": tensor for key, tensor in weights.items()}
        self.method.load_state_dict(under("method.", heads) | backbone)
        if self.probe is not None:
            self.probe.load_state_dict(under("probe.", heads))
        saved, own = under("strategy.", heads), self.strategy.state_dict()
        shapes = [{key: tensor.shape for key, tensor in state.items()} for state in (saved, own)]
        if fits := with_strategy and shapes[0] == shapes[1]:
            self.strategy.load_state_dict(saved)
        return fits
