"""Online elastic weight consolidation (Kirkpatrick et al. 2017, Schwarz et al. 2018)."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from everlearn.hardware import mixed_precision, seeded
from everlearn.methods.base import Method, Outputs, Terms, total
from everlearn.modalities.loader import Batch, Loader
from everlearn.ops.distributed.batches import all_reduce_mean
from everlearn.settings import Count, NonNegative, Probability, Section
from everlearn.strategies.base import STRATEGIES, Strategy

LATE_EPOCH = 10**6
LOSS_SCALE = 128  # or small gradients would vanish in float16


def trainable(method: Method) -> list[Tensor]:
    return [weight for weight in method.parameters() if weight.requires_grad]


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


@STRATEGIES.register("ewc")
class EWC(Strategy):
    remembers = True
    importance: Tensor

    class Options(Section):
        weight: NonNegative = 100.0
        decay: Probability = 1.0
        batches: Count = 32

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        self.register_buffer("importance", torch.zeros_like(flat(trainable(method))))

    def begin_task(self, method: Method, loader: Loader, has_past: bool) -> None:
        self._anchor = flat(trainable(method)).detach() if has_past else None

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        if self._anchor is None:
            return {}
        drift = flat(trainable(method)) - self._anchor
        return {"consolidation": self.options.weight * (self.importance * drift.square()).sum()}

    def end_task(self, method: Method, loader: Loader) -> None:
        """Weigh each parameter by its mean squared gradient a batch, as there is none an image."""
        device, before = loader.source.device, deepcopy(method.state_dict())
        loader = replace(loader, augmentation=loader.augmentation.full_size)
        self.importance *= self.options.decay
        method.before_step(LATE_EPOCH)  # when no prototype is frozen any more
        for step in range(self.options.batches):
            batch = loader.batch(step)
            with (
                seeded(loader.seed, step, device=device),
                mixed_precision(device, method.backbone.precision(device)),
            ):
                loss = LOSS_SCALE * total(method.loss(batch, method(batch.views)))
            gradients = torch.autograd.grad(loss, trainable(method), materialize_grads=True)
            squares = all_reduce_mean(flat(gradients) / LOSS_SCALE).square().nan_to_num(0, 0)
            self.importance += squares / self.options.batches
        method.load_state_dict(before)  # those passes moved BatchNorm's statistics
