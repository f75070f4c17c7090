"""Pretrained models: by Hugging Face name, from a folder, or as a module in memory."""

from copy import deepcopy
from typing import Any

from torch import nn

from everlearn.errors import EverlearnError, first_line
from everlearn.hardware import seeded
from everlearn.models import timm_models
from everlearn.models.audio import ASTEncoder, WaveformEncoder, WhisperEncoder
from everlearn.models.images import image_encoder
from everlearn.models.network import NetworkEncoder
from everlearn.models.preprocessing import Preprocessing
from everlearn.models.sentence_models import sentence_readout
from everlearn.models.texts import TextEncoder
from everlearn.models.transformers_models import is_vision_model, load_model, preprocessing_from
from everlearn.models.vision_tower import VisionTower
from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD

IMAGENET = Preprocessing(size=224, resize=256, mean=IMAGENET_MEAN, std=IMAGENET_STD)
SPECTROGRAM_ENCODERS = {"whisper": WhisperEncoder, "audio-spectrogram-transformer": ASTEncoder}


def open_pretrained(name: str, layer: str | None) -> NetworkEncoder:
    if name.startswith(timm_models.PREFIX):
        preprocessing = timm_models.published_preprocessing(name)
        with seeded(0):
            network = timm_models.timm_network(name, preprocessing.size, pretrained=True)
        return image_encoder(network, preprocessing, layer)

    model = load_model(name)
    with timm_models.downloading(name):
        return _from_transformers(model, None, name, layer)


def wrap_module(module: nn.Module, preprocessing: Any, layer: str | None) -> NetworkEncoder:
    """An encoder around a copy of `module`."""
    network: Any = deepcopy(module).float()
    if hasattr(network, "main_input_name"):
        if preprocessing is None and not network.name_or_path:
            raise EverlearnError(
                "Pass the model's tokenizer, image processor or feature extractor: "
                "everlearn.load(model, preprocessing=...)."
            )
        base = network if hasattr(network, "visual_projection") else network.base_model
        with timm_models.downloading(network.name_or_path):
            return _from_transformers(base, preprocessing, network.name_or_path, layer)
    known = IMAGENET
    if hasattr(network, "pretrained_cfg"):
        known = timm_models.preprocessing_from(network.pretrained_cfg)
        network.reset_classifier(0)
    encoder = image_encoder(network, _changed(known, preprocessing or {}), layer)
    try:
        _ = encoder.width
    except (RuntimeError, AssertionError) as error:
        raise EverlearnError(
            f"The module cannot take {encoder.preprocessing.size} px images ({first_line(error)}). "
            "Pass preprocessing={'size': ...}."
        ) from error
    return encoder


def _changed(known: Preprocessing, changes: Any) -> Preprocessing:
    if not isinstance(changes, dict):
        raise EverlearnError("preprocessing must be a dict with any of size, resize, mean and std.")
    resize = {"resize": changes["size"]} if "size" in changes else {}
    return Preprocessing.parse(known.model_dump() | resize | changes, "preprocessing.")


def _from_transformers(model: Any, processor: Any, name: str, layer: str | None) -> NetworkEncoder:
    import transformers

    def own(kind: Any) -> Any:
        return (
            kind.from_pretrained(name, trust_remote_code=False) if processor is None else processor
        )

    takes = model.main_input_name
    if is_vision_model(model):
        preprocessing = preprocessing_from(own(transformers.AutoImageProcessor))
        return image_encoder(VisionTower(model), preprocessing, layer)
    if model.config.model_type in SPECTROGRAM_ENCODERS or takes == "input_values":
        kind = SPECTROGRAM_ENCODERS.get(model.config.model_type, WaveformEncoder)
        return kind(model, own(transformers.AutoFeatureExtractor), layer)
    if takes == "input_ids" and not hasattr(model, "vision_model"):
        readout = sentence_readout(name) if name else None
        return TextEncoder(model, own(transformers.AutoTokenizer), readout, layer)
    raise EverlearnError(
        f"Models of type '{model.config.model_type}' are not supported. docs/boosting.md lists "
        "those that are."
    )
