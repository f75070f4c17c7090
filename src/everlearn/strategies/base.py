"""The base class of strategies, which keep earlier tasks from being forgotten."""

from typing import Any, ClassVar

import numpy as np
from torch import nn

from everlearn.methods.base import Method, Outputs, Terms
from everlearn.modalities.loader import Batch, Loader
from everlearn.registry import Registry
from everlearn.settings import Section


class Strategy(nn.Module):
    """Hooks around a method's step. It never steps the optimiser.

    Its parameters are trained, and with its buffers they carry over to the next task.
    """

    Options: ClassVar[type[Section]] = Section
    needs_all_data: ClassVar[bool] = False
    changes_first_task: ClassVar[bool] = False
    """If not, a sweep trains that task once for all such strategies."""
    keeps_images: ClassVar[bool] = False
    remembers: ClassVar[bool] = False
    """It protects a task only if it was in use when that task ended."""
    suits_branches: ClassVar[bool] = False

    @classmethod
    def objection(cls, method: type[Method]) -> str | None:
        """Say why the strategy cannot be used with a method, if it cannot."""
        fits = method.shares_weights or cls.suits_branches
        return None if fits else "it is defined for one network, not two branches"

    @classmethod
    def schedule(cls, tasks: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str], int]:
        """Give each item's version (0: none), the versions' names, and a factor on epochs."""
        return tasks + 1, names, 1

    def __init__(self, method: Method, options: Any) -> None:
        super().__init__()
        self.options = options

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        """Set up for a task, from its starting weights. It runs again on every resume."""

    def prepare(self, batch: Batch) -> Batch:
        """Change a batch before its step. Make random draws here, so that `loss` can compile."""
        return batch

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        """Compute terms to add to the method's loss."""
        return {}

    def after_step(self) -> None:
        """Change state that the backward pass had to see unchanged."""

    def end_task(self, method: Method, loader: Loader) -> None:
        """Remember what later tasks will need, while this one's data is still at hand."""


STRATEGIES = Registry[type[Strategy]]("strategy")
