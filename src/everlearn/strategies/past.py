"""The model as it stood when the task began."""

from collections.abc import Sequence

import torch
from torch import Tensor

from everlearn.encoders.freezing import frozen_copy
from everlearn.hardware import choose_dtype
from everlearn.methods.base import Method


class Past:
    """Not a module: it is rebuilt from the previous version, so it is never trained or saved."""

    def __init__(self, method: Method, device: torch.device, batch_statistics: bool) -> None:
        dtype = choose_dtype(device)
        self.backbone = frozen_copy(method.backbone, dtype, batch_statistics)
        self.projector = frozen_copy(method.projector, dtype, batch_statistics)

    @torch.no_grad()
    def projections(self, views: Sequence[Tensor]) -> list[Tensor]:
        return [self.projector(self.backbone(view)) for view in views]
