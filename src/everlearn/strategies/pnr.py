"""Pseudo-negative regularisation (Cha et al. 2024): CaSSLe, and a push away from the past model's
embeddings of other views and images.

The paper derives a formula for each of five methods, so they are all here.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from everlearn.errors import EverlearnError
from everlearn.losses.contrastive import against_both_models, cosine_distance, info_nce, simclr
from everlearn.losses.redundancy import invariance
from everlearn.methods.barlow import BarlowTwins
from everlearn.methods.base import Method, Outputs, Terms, mean, pairs, same_views
from everlearn.methods.byol import BYOL
from everlearn.methods.heads import Queue
from everlearn.methods.mocov2plus import MoCoV2Plus
from everlearn.methods.simclr import SimCLR
from everlearn.methods.vicreg import VICReg
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.settings import NonNegative
from everlearn.strategies.base import STRATEGIES
from everlearn.strategies.cassle import CaSSLe

# For methods without negatives: the distance that is rewarded, and its weight on CIFAR-100.
REPULSION: dict[type[Method], tuple[Any, float]] = {
    BYOL: (cosine_distance, 0.5),
    VICReg: (invariance, 23.0),
    BarlowTwins: (lambda a, b: cosine_distance(a, b) / 2 - 1, 1.0),
}


@STRATEGIES.register("pnr")
class PNR(CaSSLe):
    class Options(CaSSLe.Options):
        repulsion: NonNegative | None = None
        swap_views: Literal[False] = False
        views: Literal[2] = 2

    @classmethod
    def objection(cls, method: type[Method]) -> str | None:
        if method in (*REPULSION, SimCLR, MoCoV2Plus):
            return None
        return "PNR is defined only for simclr, mocov2plus, byol, vicreg and barlow"

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        self._unqueued: list[Tensor] = []
        if isinstance(method, MoCoV2Plus):
            self.queue = Queue(method.options.queue, method.width)
        if (
            isinstance(method, VICReg)
            and self._repulsion(method) >= method.options.invariance * options.weight
        ):
            raise EverlearnError(
                "With VICReg, strategy_options.repulsion must be below the invariance weight, or "
                "the loss has no floor."
            )

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        """Compute PNR's terms. One named as a term of the method takes its place."""
        predicted, frozen = self.predict(outputs), past.projections
        if isinstance(method, SimCLR):
            own, term = self._simclr(method, outputs.projections, predicted, frozen)
        elif isinstance(method, MoCoV2Plus):
            own, term = self._moco(method, outputs.projections, predicted, frozen)
        else:
            distance = same_views(REPULSION[type(method)][0], predicted, frozen[::-1])
            return {
                "distillation": self.options.weight * method.align(predicted, frozen),
                "repulsion": -self._repulsion(method) * distance,
            }
        return {"contrastive": own, "distillation": self.options.weight * term}

    def after_step(self) -> None:
        if self._unqueued:
            self.queue.push(self._unqueued)

    def _repulsion(self, method: Method) -> float:
        chosen = self.options.repulsion
        return REPULSION[type(method)][1] if chosen is None else chosen

    def _simclr(
        self, method: SimCLR, z: list[Tensor], predicted: list[Tensor], frozen: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        large, temperature = z[:LARGE_VIEWS], method.options.temperature
        present, past = torch.cat(large), torch.cat(frozen)
        own = against_both_models(present, torch.cat(large[::-1]), present, past, temperature)
        with_small_crops = [simclr(a, b, temperature) for a, b in pairs(z)[1:]]
        kept = against_both_models(torch.cat(predicted), past, present, past, temperature)
        return mean([own, *with_small_crops]), kept

    def _moco(
        self, method: MoCoV2Plus, z: list[Tensor], predicted: list[Tensor], frozen: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        self._unqueued = frozen
        negatives = torch.cat([method.queue.entries, self.queue.entries], dim=1)
        temperature = method.options.temperature
        terms = [info_nce(predicted[n], frozen[n], negatives[1 - n], temperature) for n in (0, 1)]
        return method.contrast(z, negatives), mean(terms)
