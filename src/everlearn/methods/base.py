"""The base class of methods, and helpers that combine a loss over views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.registry import Registry
from everlearn.settings import Section

Terms = dict[str, Tensor]
"""Named, already weighted parts of a loss. Their sum is minimised."""
PairLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Outputs:
    """What the network made of each view: the two large ones, then any small crops."""

    features: list[Tensor]
    projections: list[Tensor]
    stages: list[list[Tensor]] = field(default_factory=list)


class Method(nn.Module):
    """A backbone with the heads and state that one objective needs."""

    Options: ClassVar[type[Section]]
    defaults: ClassVar[dict[str, Any]] = {}
    """Settings in which this method differs from the general defaults."""
    pretrained_defaults: ClassVar[dict[str, Any]] = {"strategy": "cassle-features"}
    """And those in which it differs again when it starts from pretrained weights."""
    transformer_defaults: ClassVar[dict[str, Any]] = {"trained_blocks": 1}
    """And again, if those are a transformer's."""
    needs_labels: ClassVar[bool] = False
    shares_weights: ClassVar[bool] = True
    projector: nn.Module

    def __init__(self, backbone: Backbone, options: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.options = options
        self.width: int = getattr(options, "width", backbone.width)

    @classmethod
    def takes_pairs(cls, options: Mapping[str, Any]) -> bool:
        """Say whether each image comes with a text, which `tokenize` makes its second view."""
        return False

    def tokenize(self, texts: Sequence[str]) -> np.ndarray:
        raise NotImplementedError

    def objection_to_classes(self, count: int) -> str | None:
        """Say why it cannot learn so many classes, if it cannot."""
        return None

    def branch(self, view: int) -> tuple[Any, nn.Module]:
        """The backbone and projector that a view goes through."""
        return self.backbone, self.projector

    def forward(self, views: Sequence[Tensor]) -> Outputs:
        return run_branches(self.branch, views)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        """Compute the loss terms. Change no state here: queues move in `after_step`."""
        raise NotImplementedError

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        """The distillation term: how far predictions are from a frozen model's projections."""
        raise NotImplementedError

    def begin_task(self) -> None:
        """Reset whatever does not carry over from the task before."""

    def before_step(self, epoch: int) -> None:
        """Follow a schedule. A number that `loss` reads goes in a buffer, or it would recompile."""

    def after_step(self, fraction_done: float) -> None:
        """Move whatever follows the optimiser."""


METHODS = Registry[type[Method]]("method")


def run_branches(
    branch: Callable[[int], tuple[Any, nn.Module]], views: Sequence[Tensor]
) -> Outputs:
    """Embed and project each view in a pass of its own, so with its own BatchNorm statistics."""
    outputs = Outputs([], [], [])
    for number, view in enumerate(views):
        backbone, projector = branch(number)
        features, stages = backbone.with_stages(view)
        outputs.features.append(features)
        outputs.projections.append(projector(features))
        outputs.stages.append(stages)
    return outputs


def mean(losses: Sequence[Tensor]) -> Tensor:
    return torch.stack([*losses]).mean()


def total(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()


def same_views(loss: PairLoss, first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return mean([loss(a, b) for a, b in zip(first, second, strict=True)])


def other_views(
    loss: Callable[[Tensor, Any], Tensor], students: Sequence[Tensor], targets: Sequence[Any]
) -> Tensor:
    """Average a loss of each view against each large view's target but its own."""
    large = list(enumerate(targets[:LARGE_VIEWS]))
    return mean([loss(s, t) for i, s in enumerate(students) for j, t in large if i != j])


def pairs(views: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """List each pair of views that has a large one, for a symmetric loss."""
    return [(views[i], view) for i in range(LARGE_VIEWS) for view in views[i + 1 :]]
