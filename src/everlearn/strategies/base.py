"""What a strategy is."""

from typing import Any, ClassVar

from torch import nn

from everlearn.methods.base import Method, Outputs, Terms
from everlearn.registry import Registry
from everlearn.settings import Section
from everlearn.views.feed import Batch, Feed


class Strategy(nn.Module):
    """Hooks around a method's step. It never steps the optimiser.

    Its parameters are trained, and with its buffers they carry over to the next task.
    """

    Options: ClassVar[type[Section]] = Section
    needs_all_data: ClassVar[bool] = False

    def __init__(self, method: Method, options: Any) -> None:
        super().__init__()
        self.options = options

    def begin_task(self, method: Method, feed: Feed, has_past: bool) -> None:
        """Called with the weights that the task starts from, and again on every resume."""

    def prepare(self, batch: Batch) -> Batch:
        return batch

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        """Terms to add to the method's own."""
        return {}

    def end_task(self, method: Method, feed: Feed) -> None:
        """The last look at the task's data."""


STRATEGIES = Registry[type[Strategy]]("strategy")
