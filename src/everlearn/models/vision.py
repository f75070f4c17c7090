"""Image backbones from transformers."""

import inspect
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn.modalities.image import ImageModality, Preprocessing
from everlearn.models.architecture import Architecture
from everlearn.models.backbone import Output, mean_of
from everlearn.models.image import ImageBackbone
from everlearn.models.transformers_models import TransformersBackbone, unsupported

POOLINGS = {"vit": "first", "deit": "first", "vit_msn": "first", "ijepa": "mean"}
"""For families whose pooler is missing or untrained: what their own classifier reads."""
PLAIN_STAGES = ("vit", "deit", "vit_msn", "dinov2", "dinov2_with_registers", "clip_vision_model")
CLASS_TOKEN = (*PLAIN_STAGES, "dinov3_vit")
VITS = (*CLASS_TOKEN, "beit", "data2vec-vision", "ijepa", "siglip_vision_model")
RESIZES = "interpolate_pos_encoding"
TOLERANCE = 2.0  # in 255ths, on average over a smooth picture


class VisionBackbone(TransformersBackbone, ImageBackbone):
    """An image model from transformers. Of CLIP and SigLIP, the image tower with its projection."""

    processor_class = "AutoImageProcessor"
    core_names = ("vision_model",)

    def __init__(self, network: Any, inputs: ImageModality, architecture: Architecture) -> None:
        family = vision_config(network.config.to_dict())["model_type"]
        if family in ("vit", "deit"):  # format version 1 did not spell this out
            architecture = architecture.model_copy(update={"pooling": "first"})
        super().__init__(network, inputs, architecture)
        self.is_vit = family in VITS
        self.has_other_mean = family in CLASS_TOKEN and architecture.pooling == POOLINGS.get(family)
        self.reads_first_token = self.has_other_mean and family in PLAIN_STAGES
        takes = inspect.signature(self.core.forward).parameters
        self._options = {RESIZES: True} if RESIZES in takes else {}

    def from_normalised(self, images: Tensor) -> Output:
        output = self.core(pixel_values=images, **self._options)
        tokens, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if self.architecture.pooling == "first":
            pooled = tokens[:, 0]
        elif self.architecture.pooling == "mean" or pooled is None:
            pooled = mean_of(tokens, None)
        projection = getattr(self.network, "visual_projection", None)
        return Output(projection(pooled.flatten(1)) if projection else pooled.flatten(1), tokens)

    @torch.no_grad()
    def check_pooling(self) -> None:
        if not (self.architecture.pooling or self.is_vit):
            size = self.inputs.settings.size
            output = self.eval().core(pixel_values=torch.zeros(1, 3, size, size))
            if getattr(output, "pooler_output", None) is None:
                raise unsupported(self.architecture.name, "it has no pooled output of its own")
            self.train()

    @classmethod
    def describe(
        cls, model: Any, processor: Any, architecture: Architecture
    ) -> tuple[ImageModality, Architecture]:
        pooling = POOLINGS.get(model.config.model_type)
        inputs = ImageModality(matched_preprocessing(processor, architecture.name))
        return inputs, architecture.model_copy(update={"pooling": pooling})


def vision_config(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("vision_config") or config


def is_vision_model(model: Any) -> bool:
    is_tower = hasattr(model, "visual_projection") or model.config.model_type == "siglip"
    # A masked autoencoder hides random patches even in evaluation mode.
    is_unusable = hasattr(model.config, "mask_ratio") or model.config.model_type == "timm_wrapper"
    return (is_tower or model.main_input_name == "pixel_values") and not is_unusable


def declared_preprocessing(processor: Any) -> Preprocessing:
    """What an image processor's attributes usually mean."""
    sizes = dict(processor.size)
    size = resize = sizes.get("shortest_edge") or sizes["height"]
    squash = not sizes.get("shortest_edge")
    if getattr(processor, "crop_pct", None):  # ConvNeXt's rule, which ResNets share
        squash = size >= 384
        resize = size if squash else int(size / processor.crop_pct)
    elif getattr(processor, "do_center_crop", False):
        size = dict(processor.crop_size)["height"]
    normalises = getattr(processor, "do_normalize", False)
    return Preprocessing(
        size=size,
        resize=max(size, resize),
        squash=squash,
        round_down=True,
        interpolation="bilinear" if processor.resample == Image.Resampling.BILINEAR else "bicubic",
        mean=processor.image_mean if normalises else (0, 0, 0),
        std=processor.image_std if normalises else (1, 1, 1),
    )


def matched_preprocessing(processor: Any, name: str) -> Preprocessing:
    """Preprocessing that is seen to do what the processor does. Many have rules of their own."""

    def processed(image: Image.Image) -> np.ndarray:
        return np.asarray(processor(image, return_tensors="pt")["pixel_values"][0])

    try:
        declared = declared_preprocessing(getattr(processor, "image_processor", processor))
    except (AttributeError, KeyError, TypeError):
        raise unsupported(name, "its image processor has no fixed size") from None
    processor, side = getattr(processor, "image_processor", processor), declared.resize
    black, white, red = (
        processed(Image.new("RGB", (side, side), colour)).mean((1, 2), dtype=np.float64)
        for colour in ("black", "white", "red")
    )
    order = slice(None, None, -1 if red[0] == black[0] else 1)
    std = 1 / (white - black)[order]
    colours = {"mean": -black[order] * std, "std": std}
    changes: dict[str, Any] = {
        key: values.round(5).tolist()
        for key, values in colours.items()
        if not np.allclose(values, getattr(declared, key), atol=1e-4)
    }
    changes |= {
        "bgr": order.step < 0,
        "interpolation": Image.Resampling(processor.resample).name.lower(),
    }

    y, x = np.mgrid[: 3 * side // 2, : 2 * side] / side
    waves = np.stack([np.sin(9 * x + 2 * y), np.sin(7 * y - 3 * x), np.sin(5 * (x + y))], axis=2)
    picture = Image.fromarray((127.5 + 127 * waves).astype(np.uint8))
    theirs = 255 * (processed(picture)[order].transpose(1, 2, 0) * std + colours["mean"])
    edge = dict(processor.size).get("shortest_edge") or side
    resizes = (side, edge, int(edge * 256 / 224))  # the last is LeViT's
    for resize, squash in product(resizes, (declared.squash, not declared.squash)):
        geometry = {"size": len(theirs), "resize": max(resize, len(theirs)), "squash": squash}
        candidate = Preprocessing.parse(declared.model_dump() | changes | geometry)
        ours = np.asarray(candidate.fit(picture))
        if ours.shape == theirs.shape and np.abs(ours - theirs).mean() < TOLERANCE:
            return candidate
    raise unsupported(name, "its image processor does more than resize, crop and normalise")
