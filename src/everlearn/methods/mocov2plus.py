"""MoCo v2+ (Chen et al. 2020, made symmetric): pick a moving average's key from a queue."""

from collections.abc import Sequence

from torch import Tensor, nn

from everlearn.losses.contrastive import contrastive_alignment, info_nce
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views
from everlearn.methods.heads import Queue, Teacher, mlp
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.models.layers import Unit
from everlearn.settings import Count, Positive, Probability, Section, Width


@METHODS.register("mocov2plus")
class MoCoV2Plus(Method):
    class Options(Section):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 128
        batch_norm: bool = True
        temperature: Positive = 0.1
        queue: Count = 1024
        momentum: tuple[Probability, Probability] = (0.9, 0.99)

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        widths = (backbone.width, *options.hidden, options.width)
        self.projector = nn.Sequential(mlp(*widths, batch_norm=options.batch_norm), Unit())
        self.teacher = Teacher([backbone, self.projector], options.momentum)
        self.queue = Queue(options.queue, options.width)
        self.keys: list[Tensor] = []

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        self.keys = self.teacher(batch.large_views)
        return {"contrastive": self.contrast(outputs.projections, self.queue.entries)}

    def contrast(self, queries: Sequence[Tensor], negatives: Tensor) -> Tensor:
        """Make each query pick its key of this step from among that view's `negatives`."""
        return other_views(
            lambda query, target: info_nce(query, target[0], target[1], self.options.temperature),
            queries,
            list(zip(self.keys, negatives, strict=True)),
        )

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return contrastive_alignment(predicted, past, self.options.temperature)

    def after_step(self, fraction_done: float) -> None:
        self.teacher.follow(fraction_done)
        self.queue.push(self.keys)
