"""A method and a strategy, built from settings and carried from one version to the next."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from everlearn.encoders.backbone import WEIGHTS, Architecture, Backbone
from everlearn.encoders.preprocessing import Preprocessing
from everlearn.hardware import seeded
from everlearn.methods import METHODS, Method
from everlearn.settings import Settings
from everlearn.storage import read_tensors, write_tensors
from everlearn.strategies import STRATEGIES, Strategy
from everlearn.training.trainer import under

HEADS = "heads.safetensors"
METHOD_SEED, STRATEGY_SEED = range(2)


def architecture_of(settings: Settings) -> Architecture:
    """`settings` must have been resolved against the data."""
    preprocessing = {
        "size": settings.image_size,
        "resize": settings.test_resize,
        "mean": settings.mean,
        "std": settings.std,
    }
    assert settings.backbone is not None
    return Architecture(
        name=settings.backbone,
        stem_padding=settings.stem_padding,
        preprocessing=Preprocessing.parse(preprocessing),
    )


@dataclass(frozen=True)
class Learner:
    method: Method
    strategy: Strategy

    @classmethod
    def build(cls, settings: Settings, released_weights: bool = True) -> Self:
        method_type, strategy_type = METHODS[settings.method], STRATEGIES[settings.strategy]
        with seeded(settings.seed, METHOD_SEED):
            backbone = Backbone(architecture_of(settings), released_weights)
            backbone.freeze_statistics = bool(settings.freeze_statistics)
            method = method_type(backbone, method_type.Options.parse(settings.method_options))
        with seeded(settings.seed, STRATEGY_SEED):
            strategy = strategy_type(method, strategy_type.Options.parse(settings.strategy_options))
        return cls(method, strategy)

    def save(self, folder: Path) -> None:
        self.method.backbone.save(folder)
        state = dict(self.method.state_dict(prefix="method."))
        state |= self.strategy.state_dict(prefix="strategy.")
        heads = {key: state[key] for key in state if not key.startswith("method.backbone.")}
        write_tensors(folder / HEADS, heads)

    def load(self, folder: Path, with_strategy: bool) -> None:
        heads, weights = read_tensors(folder / HEADS), read_tensors(folder / WEIGHTS)
        backbone = {f"backbone.network.{key}": tensor for key, tensor in weights.items()}
        self.method.load_state_dict(under("method.", heads) | backbone)
        if with_strategy:
            self.strategy.load_state_dict(under("strategy.", heads))
