"""What a strategy is."""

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
        """Why it makes no sense with a method, if it does not."""
        fits = method.shares_weights or cls.suits_branches
        return None if fits else "it is defined for one network, not two branches"

    @classmethod
    def schedule(cls, tasks: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str], int]:
        """The version that trains on each item (0: none), their names, and a factor on epochs."""
        return tasks + 1, names, 1

    def __init__(self, method: Method, options: Any) -> None:
        super().__init__()
        self.options = options

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        """Called with the weights that the task starts from, and again on every resume."""

    def prepare(self, batch: Batch) -> Batch:
        """The place for random draws and other work on the host, so that `loss` can compile."""
        return batch

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        """Terms to add to the method's own."""
        return {}

    def after_step(self) -> None:
        """Change state that the backward pass had to see unchanged."""

    def end_task(self, method: Method, loader: Loader) -> None:
        """The last look at the task's data."""


STRATEGIES = Registry[type[Strategy]]("strategy")
