"""CaSSLe (Fini et al. 2022): the past model's embedding must stay predictable from today's."""

from typing import Literal

from torch import Tensor, nn

from everlearn.errors import EverlearnError
from everlearn.methods.base import Method, Outputs, Terms
from everlearn.methods.heads import mlp
from everlearn.settings import NonNegative, Width
from everlearn.strategies.base import STRATEGIES
from everlearn.strategies.past import Distilling


@STRATEGIES.register("cassle")
class CaSSLe(Distilling):
    suits_branches = True

    class Options(Distilling.Options):
        hidden: Width = 512
        weight: NonNegative = 1.0
        predictor: bool = True
        swap_views: bool = False
        views: Literal[1, 2] = 2

    @classmethod
    def objection(cls, method: type[Method]) -> str | None:
        has_term = method.align is not Method.align
        return super().objection(method) if has_term else "it has no distillation term"

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        if options.views == 1 and (options.swap_views or not method.shares_weights):
            raise EverlearnError("Swapped views and two branches need strategy_options.views=2.")
        self.views = options.views
        widths = (method.width, options.hidden, method.width)
        self.predictor = mlp(*widths) if options.predictor else nn.Identity()

    def predict(self, outputs: Outputs) -> list[Tensor]:
        return [self.predictor(z) for z in outputs.projections[: self.views]]

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        targets = past.projections[::-1] if self.options.swap_views else past.projections
        return {"distillation": self.options.weight * method.align(self.predict(outputs), targets)}
