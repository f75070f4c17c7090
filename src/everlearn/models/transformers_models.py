"""Networks from transformers. It takes seconds to import, so only these functions do."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from everlearn.errors import EverlearnError
from everlearn.hardware import seeded
from everlearn.models.preprocessing import Preprocessing
from everlearn.models.timm_models import downloading
from everlearn.models.vision_tower import VisionTower

UNUSED_WEIGHTS = ("pooler", "masked_spec_embed", "decoder", "num_batches_tracked")
BILINEAR = 2  # Pillow's number for it
PROJECTED = "CLIPVisionModelWithProjection"
TASK_DETAILS = ("id2label", "label2id", "_name_or_path")


def load_tokenizer(name: str) -> Any:
    import transformers

    with downloading(name):
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_model(name: str) -> Any:
    import transformers

    with downloading(name), _quiet(), seeded(0):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        model, loading = _model_class(config).from_pretrained(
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
    return model


def describe_vision_model(name: str) -> tuple[dict[str, Any], Preprocessing]:
    """Its configuration and its preprocessing."""
    import transformers

    with downloading(name), _quiet():
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        described = json.loads(config.to_json_string(use_diff=False))
        described = {key: described[key] for key in described if key not in TASK_DETAILS}
        with torch.device("meta"):
            if config.model_type == "timm_wrapper" or not is_vision_model(blank_model(described)):
                raise EverlearnError(
                    f"{name} is a '{config.model_type}' model, which cannot be trained on images "
                    "here. Choose another --backbone."
                )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return described, preprocessing_from(processor)


def blank_model(described: dict[str, Any]) -> Any:
    """A model of that configuration, with random weights. Nothing is downloaded."""
    import transformers

    config = transformers.CONFIG_MAPPING[described["model_type"]].from_dict(dict(described))
    kind = _model_class(config)
    if kind is transformers.AutoModel:
        return kind.from_config(config, trust_remote_code=False).float()
    return kind(config).float()


def stock_model(described: dict[str, Any], trained: Any) -> Any:
    """The library's own model, with the weights of a VisionTower."""
    if "vision_config" in described:  # CLIP, whose text tower was left behind
        projected = {"projection_dim": described["projection_dim"], "architectures": [PROJECTED]}
        described = described["vision_config"] | projected
    with seeded(0):
        model = blank_model(described)
    pooler = getattr(model, "pooler", None)
    VisionTower(model).load_state_dict(trained.state_dict())
    if pooler is not None:  # a ViT's is unused and untrained, but strict loading asks for it
        model.pooler = pooler
    return model


def _model_class(config: Any) -> Any:
    import transformers

    is_projected = PROJECTED in (config.architectures or ())
    return transformers.CLIPVisionModelWithProjection if is_projected else transformers.AutoModel


def is_vision_model(model: Any) -> bool:
    takes_images = hasattr(model, "visual_projection") or model.main_input_name == "pixel_values"
    # A masked autoencoder hides random patches even in evaluation mode.
    return takes_images and not hasattr(model.config, "mask_ratio")


def preprocessing_from(processor: Any) -> Preprocessing:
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


def model_files(name: str) -> dict[Path, Path]:
    """What a model that has been loaded needs, by its place in the model's folder."""
    from transformers.utils import cached_file

    with downloading(name):
        folder = Path(cached_file(name, "config.json", local_files_only=True)).parent
    weights = "*.safetensors" if any(folder.glob("*.safetensors")) else "pytorch_model*.bin"
    # sentence-transformers keeps its later modules in numbered folders.
    patterns = ("*.json", "*.txt", "*.model", "*.codes", "*.spm", weights, "[0-9]*_*/*")
    files = (file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return {file.relative_to(folder): file for file in files}


def without_decoder(model: Any) -> Any:
    return model.encoder if hasattr(model, "encoder") and hasattr(model, "decoder") else model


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
