"""Open a named model as format version 1 read it, for the files that only name their model."""

from everlearn.modalities.image import ImageModality, Preprocessing
from everlearn.models import timm_models
from everlearn.models import transformers_models as hf
from everlearn.models.architecture import Architecture
from everlearn.models.backbone import Backbone
from everlearn.models.catalog import pretrained_backbone
from everlearn.models.image import image_backbone
from everlearn.models.sentence_models import TRANSFORMER, SentenceModel
from everlearn.models.vision import VisionBackbone, declared_preprocessing, is_vision_model

MOST_TOKENS = 512


def open_as_version_1(name: str) -> Backbone:
    """Open a model as version 1 did: truncating, with no prompts, and guessing at odd families."""
    if timm_models.is_timm(name):
        steps = timm_models.published_preprocessing(name)
        network, architecture = timm_models.build(Architecture(name=name), steps.size, True)
        return image_backbone(network, _truncating(steps), architecture)
    model, _ = hf.load_model(name, None)
    if is_vision_model(model):
        steps = declared_preprocessing(hf.load_processor("AutoImageProcessor", name, None))
        architecture = Architecture(name=name, config=hf.described(model.config))
        return VisionBackbone(model, _truncating(steps), architecture).surveyed()
    return as_version_1(pretrained_backbone(name))


def as_version_1(backbone: Backbone) -> Backbone:
    backbone.inputs = inputs = backbone.inputs.changed(truncate=True)
    if inputs.name == "text" and backbone.architecture:
        model = SentenceModel.find(backbone.architecture)
        own_limit = model and model.read(TRANSFORMER).get("max_seq_length")
        limit = own_limit or min(MOST_TOKENS, inputs.settings.max_tokens)
        backbone.inputs = inputs.changed(max_tokens=limit, prompt="", role_prompts={})
        backbone.architecture = backbone.architecture.model_copy(update={"kept_width": None})
    return backbone.surveyed()


def _truncating(steps: Preprocessing) -> ImageModality:
    return ImageModality(steps).changed(truncate=True)
