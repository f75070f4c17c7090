"""NNCLR (Dwibedi et al. 2021): contrast with the other view's nearest neighbour in a queue."""

from collections.abc import Sequence

from torch import Tensor, nn

from everlearn.losses.contrastive import contrastive_alignment, pick_own
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views
from everlearn.methods.heads import Queue, mlp
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.settings import Count, Positive, Section, Width


@METHODS.register("nnclr")
class NNCLR(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 256
        predictor_hidden: Width = 1024
        temperature: Positive = 0.1
        queue: Count = 4096

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)
        self.projector.append(nn.BatchNorm1d(options.width))
        self.predictor = mlp(options.width, options.predictor_hidden, options.width)
        self.queue = Queue(options.queue, options.width, views=1)
        self._latest: list[Tensor] = []

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        self._latest = outputs.projections[:1]
        (queue,) = self.queue.entries
        large = outputs.projections[:LARGE_VIEWS]
        neighbours = [queue[(z.detach() @ queue.T).argmax(1)] for z in large]
        predictions = [self.predictor(z) for z in outputs.projections]

        def contrast(prediction: Tensor, neighbour: Tensor) -> Tensor:
            return pick_own(neighbour, prediction, self.options.temperature)

        return {"contrastive": other_views(contrast, predictions, neighbours)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return contrastive_alignment(predicted, past, self.options.temperature)

    def after_step(self, fraction_done: float) -> None:
        self.queue.push(self._latest)
