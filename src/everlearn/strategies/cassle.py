"""CaSSLe (Fini et al. 2022): the past model's embedding must stay predictable from today's."""

from everlearn.methods.base import Method, Outputs, Terms
from everlearn.methods.heads import mlp
from everlearn.settings import NonNegative, Section, Width
from everlearn.strategies.base import STRATEGIES, Strategy
from everlearn.strategies.past import Past
from everlearn.views.feed import Batch, Feed


@STRATEGIES.register("cassle")
class CaSSLe(Strategy):
    class Options(Section):
        hidden: Width = 512
        weight: NonNegative = 1.0
        batch_statistics: bool = False
        """Run the frozen copy's BatchNorm in training mode, as the authors do. It is slower."""

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        self.predictor = mlp(method.width, options.hidden, method.width)
        self.past: Past | None = None

    def begin_task(self, method: Method, feed: Feed, has_past: bool) -> None:
        if has_past:
            self.past = Past(method, feed.source.device, self.options.batch_statistics)

    def loss(self, method: Method, batch: Batch, outputs: Outputs) -> Terms:
        if self.past is None:
            return {}
        predicted = [self.predictor(z) for z in outputs.projections]
        past = self.past.projections(batch.views)
        return {"distillation": self.options.weight * method.align(predicted, past)}
