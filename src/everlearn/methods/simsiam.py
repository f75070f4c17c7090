"""SimSiam (Chen and He 2021): predict the other view's projection, with no gradient through it."""

from collections.abc import Sequence

from torch import Tensor, nn

from everlearn.losses.contrastive import cosine_distance
from everlearn.methods.base import METHODS, Method, Outputs, Terms, other_views, same_views
from everlearn.methods.heads import mlp
from everlearn.methods.regularisers import Regularised
from everlearn.modalities.loader import Batch
from everlearn.models.backbone import Backbone
from everlearn.models.layers import set_rate
from everlearn.settings import Positive, Width


@METHODS.register("simsiam")
class SimSiam(Method):
    class Options(Regularised):
        hidden: tuple[Width, ...] = (1024,)
        width: Width = 1024
        predictor_hidden: Width = 512
        predictor_lr_scale: Positive = 10.0
        predictor: bool = True
        batch_norm_output: bool | None = None
        """Unset: yes, unless there is a variance term, which it would leave nothing to do."""

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        self.projector = mlp(backbone.width, *options.hidden, options.width)
        if options.batch_norm_output or (
            options.batch_norm_output is None and not options.variance
        ):
            self.projector.append(nn.BatchNorm1d(options.width, affine=False))
        widths = (options.width, options.predictor_hidden, options.width)
        self.predictor = mlp(*widths) if options.predictor else nn.Sequential()
        set_rate(self.predictor, options.predictor_lr_scale, constant=True)

    def loss(self, batch: Batch, outputs: Outputs) -> Terms:
        predictions = [self.predictor(z) for z in outputs.projections]
        targets = [z.detach() for z in outputs.projections]
        negative_cosine = other_views(cosine_distance, predictions, targets) / 2 - 1
        return {"prediction": negative_cosine, **self.options.terms(outputs.projections)}

    def align(self, predicted: Sequence[Tensor], past: Sequence[Tensor]) -> Tensor:
        return same_views(cosine_distance, predicted, past)
