"""The model as it stood when the task began, and strategies that learn from it."""

from functools import cache

import torch

from everlearn.encoders.freezing import frozen_copy
from everlearn.hardware import choose_dtype
from everlearn.methods.base import Method, Outputs, Terms, run_branches
from everlearn.settings import Section
from everlearn.strategies.base import Strategy
from everlearn.views.feed import Batch, Feed
from everlearn.views.images import LARGE_VIEWS


class Distilling(Strategy):
    """From the second task on, `distil` compares outputs with a frozen copy's.

    The copy is rebuilt from the previous version, so it is never trained or saved.
    """

    class Options(Section):
        batch_statistics: bool = False
        """Run the copy's BatchNorm in training mode, as CaSSLe's authors do. It is slower."""

    def begin_task(self, method: Method, feed: Feed, has_past: bool) -> None:
        dtype = choose_dtype(feed.source.device)
        frozen = cache(lambda part: frozen_copy(part, dtype, self.options.batch_statistics))
        views = range(LARGE_VIEWS) if has_past else ()
        self._branches = [tuple(map(frozen, method.branch(view))) for view in views]

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        if not self._branches:
            return {}
        # Small crops are left out: they would cost more passes, and say less about the past.
        with torch.no_grad():
            past = run_branches(self._branches.__getitem__, batch.large_views)
        return self.distil(method, outputs, past)

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        raise NotImplementedError
