"""Pretrained models: by Hugging Face name, from a folder, or as a module in memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from everlearn.encoders import timm_models
from everlearn.encoders.audio import ASTEncoder, WaveformEncoder, WhisperEncoder
from everlearn.encoders.images import TransformersImageEncoder, image_encoder
from everlearn.encoders.network import NetworkEncoder
from everlearn.encoders.preprocessing import Preprocessing
from everlearn.encoders.sentence_models import sentence_readout
from everlearn.encoders.texts import TextEncoder
from everlearn.errors import EverlearnError
from everlearn.hardware import seeded
from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD

IMAGENET = Preprocessing(size=224, resize=256, mean=IMAGENET_MEAN, std=IMAGENET_STD)
SPECTROGRAM_ENCODERS = {"whisper": WhisperEncoder, "audio-spectrogram-transformer": ASTEncoder}
UNUSED_WEIGHTS = ("pooler", "masked_spec_embed", "decoder", "num_batches_tracked")
BILINEAR = 2  # Pillow's number for it


def open_pretrained(name: str, layer: str | None) -> NetworkEncoder:
    if name.startswith(timm_models.PREFIX):
        preprocessing = timm_models.published_preprocessing(name)
        with seeded(0):
            network = timm_models.timm_network(name, preprocessing.size, pretrained=True)
        return image_encoder(network, preprocessing, layer)

    import transformers

    with timm_models.downloading(name), _quiet(), seeded(0):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        is_projected = "CLIPVisionModelWithProjection" in (config.architectures or ())
        kind = (
            transformers.CLIPVisionModelWithProjection if is_projected else transformers.AutoModel
        )
        model, loading = kind.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        missing = [
            key for key in loading["missing_keys"] if not any(s in key for s in UNUSED_WEIGHTS)
        ]
        if missing:
            raise EverlearnError(
                f"{name} lacks {len(missing)} of its weights, such as {min(missing)}, so its "
                "vectors would be random. Choose another model."
            )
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
    if preprocessing is None and hasattr(network, "pretrained_cfg"):
        preprocessing = timm_models.preprocessing_from(network.pretrained_cfg)
    if isinstance(preprocessing, dict):
        size = preprocessing.get("size", IMAGENET.size)
        preprocessing = Preprocessing.parse(
            IMAGENET.model_dump() | {"resize": size} | preprocessing
        )
    return image_encoder(network, preprocessing or IMAGENET, layer)


def _from_transformers(model: Any, processor: Any, name: str, layer: str | None) -> NetworkEncoder:
    import transformers

    def own(kind: Any) -> Any:
        return (
            kind.from_pretrained(name, trust_remote_code=False) if processor is None else processor
        )

    takes = "pixel_values" if hasattr(model, "visual_projection") else model.main_input_name
    if takes == "pixel_values":
        preprocessing = _preprocessing(own(transformers.AutoImageProcessor))
        return TransformersImageEncoder(model, preprocessing, layer)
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


def _preprocessing(processor: Any) -> Preprocessing:
    """What a transformers image processor does, in our terms."""
    sizes = dict(processor.size)
    size = resize = sizes.get("shortest_edge") or sizes["height"]
    squash = not sizes.get("shortest_edge")
    if getattr(processor, "crop_pct", None):  # ConvNeXt's rule, which ResNets share
        squash = size >= 384
        resize = size if squash else int(size / processor.crop_pct)
    elif getattr(processor, "do_center_crop", False):
        size = dict(processor.crop_size)["height"]
    return Preprocessing(
        size=size,
        resize=max(size, resize),
        squash=squash,
        round_down=True,
        interpolation="bilinear" if processor.resample == BILINEAR else "bicubic",
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading a backbone without its task head is intended, so it needs no report."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
