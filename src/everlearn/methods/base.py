"""What a method is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from everlearn.encoders.backbone import Backbone
from everlearn.registry import Registry
from everlearn.settings import Section
from everlearn.views.feed import Batch

Terms = dict[str, Tensor]
"""Named, already weighted parts of a loss. Their sum is minimised."""


@dataclass(frozen=True)
class Outputs:
    """One tensor for each view."""

    features: list[Tensor]
    projections: list[Tensor]


class Method(nn.Module, ABC):
    """A backbone with the heads and state that one objective needs."""

    Options: ClassVar[type[Section]]
    defaults: ClassVar[dict[str, Any]] = {}
    """Settings in which this method differs from the general defaults."""
    projector: nn.Module

    def __init__(self, backbone: Backbone, options: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.options = options
        self.width: int = options.width

    def forward(self, views: Sequence[Tensor]) -> Outputs:
        # A pass for each view, so that each has its own BatchNorm statistics.
        features = [self.backbone(view) for view in views]
        return Outputs(features, [self.projector(feature) for feature in features])

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Terms: ...

    @abstractmethod
    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        """The distillation term: how far predictions are from a frozen model's projections."""

    def begin_task(self) -> None:
        """Reset whatever does not carry over from the task before."""

    def after_step(self, fraction_done: float) -> None:
        """Move whatever follows the optimiser, such as a moving average."""


METHODS = Registry[type[Method]]("method")


def view_mean(
    loss: Callable[[Tensor, Tensor], Tensor], first: Sequence[Tensor], second: Sequence[Tensor]
) -> Tensor:
    return torch.stack([loss(a, b) for a, b in zip(first, second, strict=True)]).mean()


def total(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()
