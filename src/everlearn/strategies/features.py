"""Distillation of the backbone's own features."""

from everlearn.errors import EverlearnError
from everlearn.losses.contrastive import contrastive_alignment, cosine_distance
from everlearn.losses.maps import pooled_outputs_distance
from everlearn.methods.base import Method, Outputs, Terms, mean, same_views
from everlearn.methods.heads import mlp
from everlearn.modalities.augmentation import LARGE_VIEWS
from everlearn.settings import NonNegative, Width
from everlearn.strategies.base import STRATEGIES
from everlearn.strategies.past import Distilling

ALIGNMENT_TEMPERATURE = 0.1


@STRATEGIES.register("cassle-features")
class CaSSLeOnFeatures(Distilling):
    """CaSSLe's predictor, before the projector: pretrained weights come without one."""

    views = 1

    class Options(Distilling.Options):
        hidden: Width = 512
        weight: NonNegative = 0.3

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        self.predictor = mlp(method.backbone.width, options.hidden, method.backbone.width)

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        predicted = [self.predictor(outputs.features[0])]
        distance = contrastive_alignment(predicted, past.features, ALIGNMENT_TEMPERATURE)
        return {"distillation": self.options.weight * distance}


@STRATEGIES.register("less-forget")
class LessForget(Distilling):
    """Hou et al. 2019: features keep their direction."""

    class Options(Distilling.Options):
        weight: NonNegative = 1.0

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        distance = same_views(cosine_distance, outputs.features[:LARGE_VIEWS], past.features)
        return {"less_forget": self.options.weight * distance / 2}


@STRATEGIES.register("pod")
class POD(LessForget):
    """Douillard et al. 2020: features, and each stage's row and column profiles, are kept."""

    class Options(LessForget.Options):
        spatial_weight: NonNegative = 5.0

    def __init__(self, method: Method, options: Options) -> None:
        super().__init__(method, options)
        if not method.backbone.has_maps:
            raise EverlearnError("pod needs a backbone with feature maps. Use a convolutional one.")
        method.backbone.shows_stages = True

    def distil(self, method: Method, outputs: Outputs, past: Outputs) -> Terms:
        views = zip(outputs.stages, past.stages, strict=False)
        distance = mean([same_views(pooled_outputs_distance, now, then) for now, then in views])
        return super().distil(method, outputs, past) | {
            "pod": self.options.spatial_weight * distance
        }
