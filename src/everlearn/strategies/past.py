"""The model as it stood when the task began, and strategies that learn from it."""

from functools import cache

import torch

from everlearn.methods.base import Method, Outputs, Terms, run_branches
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.loader import Batch, Loader
from everlearn.models.freezing import frozen_copy
from everlearn.settings import Section
from everlearn.strategies.base import Strategy


class Distilling(Strategy):
    """A strategy that compares outputs with a frozen copy's, from the second task on.

    The copy is rebuilt from the previous version, so it is never trained or saved.
    """

    views = LARGE_VIEWS
    """How many the copy sees. Small crops would cost more passes, and say less about the past."""

    class Options(Section):
        batch_statistics: bool | None = None
        """Run the copy's BatchNorm in training mode. Unset: as the backbone's runs, or the two
        would differ even with the same weights."""

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        dtype = method.backbone.precision(loader.source.device)
        chosen = self.options.batch_statistics
        batch_statistics = not method.backbone.freeze_statistics if chosen is None else chosen
        frozen = cache(lambda part: frozen_copy(part, dtype, batch_statistics))
        views = range(self.views) if has_past else ()
        self._branches = [tuple(map(frozen, method.branch(view))) for view in views]

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        if not self._branches:
            return {}
        with torch.no_grad():
            past = run_branches(self._branches.__getitem__, batch.views[: self.views])
        return self.distil(method, outputs, past)

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        """Compute the terms that hold `outputs` to the frozen copy's."""
        raise NotImplementedError
