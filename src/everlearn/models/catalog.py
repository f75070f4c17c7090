"""From a name, a folder or a module to the right backbone."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import nn

from everlearn.data.dataset import ModalityName
from everlearn.errors import EverlearnError
from everlearn.hardware import seeded
from everlearn.modalities.image import ImageModality, Preprocessing
from everlearn.models import timm_models
from everlearn.models import transformers_models as hf
from everlearn.models.architecture import ENCODER_FORMAT, Architecture, StoredBackbone
from everlearn.models.audio import audio_adapter
from everlearn.models.backbone import Backbone
from everlearn.models.convnet import SMALL_NETWORKS
from everlearn.models.hub import cached_commit
from everlearn.models.image import image_backbone
from everlearn.models.sentence_models import SentenceModel
from everlearn.models.text import TextBackbone
from everlearn.models.vision import VITS, VisionBackbone, is_vision_model, vision_config
from everlearn.plugins import graph
from everlearn.plugins.loading import VARIABLE, origin_of
from everlearn.registry import Registry
from everlearn.settings import IMAGENET_MEAN, IMAGENET_STD

IMAGENET = Preprocessing(size=224, resize=256, mean=IMAGENET_MEAN, std=IMAGENET_STD)
BACKBONES = Registry[Callable[[int], nn.Module]]("backbone", spelling=r"\w+")
"""Users' own networks, each built from the image size. A plain word never names weights."""


class Pretrained(NamedTuple):
    """What can be told of a pretrained model without its weights."""

    modality: ModalityName
    preprocessing: Any
    patch: int | None = None
    """For a ViT that takes images of any size."""
    takes_any_size: bool = False


def is_pretrained(name: str) -> bool:
    """Whether `name` has weights. Our own networks and timm's untagged names are only shapes."""
    return name not in SMALL_NETWORKS and not timm_models.is_shape(name)


def describe_pretrained(name: str) -> Pretrained:
    if ENCODER_FORMAT.holds(Path(name)):
        stored = StoredBackbone.read(Path(name))
        return Pretrained(stored.modality, stored.inputs(Path(name)).settings)
    if timm_models.is_timm(name):
        preprocessing = timm_models.published_preprocessing(name)
        return Pretrained("image", preprocessing, *timm_models.patch_and_freedom(name))
    config = hf.described(hf.load_config(name))
    with torch.device("meta"):
        model = hf.blank_model(config)
    adapter, revision = adapter_for(model, name), cached_commit(name, "config.json")
    processor = hf.load_processor(adapter.processor_class, name, revision)
    inputs, _ = adapter.describe(model, processor, Architecture(name=name, revision=revision))
    vision = vision_config(config)
    patch = vision["patch_size"] if vision["model_type"] in VITS else None
    return Pretrained(inputs.name, inputs.settings, patch, bool(patch) or "hidden_sizes" in vision)


def new_backbone(name: str, preprocessing: Preprocessing | None, stem_padding: int = 1) -> Backbone:
    """The start of a run: a pretrained model, or an image network with random weights."""
    if is_pretrained(name):
        return pretrained_backbone(name, preprocessing)
    assert preprocessing is not None
    architecture = Architecture(name=name, stem_padding=stem_padding)
    if name not in BACKBONES:
        return _image_network(architecture, preprocessing)
    network = BACKBONES[name](preprocessing.size)
    own = {
        "plugin": origin_of(BACKBONES[name]),
        "graph": graph.describe(network, preprocessing.size),
    }
    return image_backbone(
        network, ImageModality(preprocessing), architecture.model_copy(update=own)
    )


def make_storable(backbone: Backbone) -> Backbone:
    """Give the backbone around a user's module the graph that it can be saved as."""
    is_plain = backbone.architecture is None and not backbone.head
    if not (
        is_plain and (described := graph.describe(backbone.network, backbone.inputs.settings.size))
    ):
        raise EverlearnError(
            "This module cannot be stored without its code. Register it in a plugin, as "
            "docs/extending.md shows, and pass its name."
        )
    origin = origin_of(type(backbone.network))
    backbone.architecture = Architecture(name="a module", plugin=origin, graph=described)
    return backbone


def pretrained_backbone(
    name: str, preprocessing: Preprocessing | None = None, revision: str | None = None
) -> Backbone:
    """A model from the hub or a folder. `preprocessing` takes the place of an image model's own."""
    if ENCODER_FORMAT.holds(Path(name)):
        return load_backbone(Path(name), preprocessing)
    if timm_models.is_timm(name):
        architecture = Architecture(
            name=name, revision=revision, projected=timm_models.is_projected(name)
        )
        steps = preprocessing or timm_models.published_preprocessing(name)
        with seeded(0):
            return _image_network(architecture, steps, pretrained=True)
    model, missing = hf.load_model(name, revision)
    revision = revision or cached_commit(name, "config.json")
    backbone = _from_transformers(model, name, revision, None, preprocessing)
    if missing := missing & backbone.network.state_dict().keys():
        raise EverlearnError(
            f"{name} lacks {len(missing)} of its weights, such as {min(missing)}, so its vectors "
            "would be random. Choose another model."
        )
    return backbone


def load_backbone(folder: Path, preprocessing: Preprocessing | None = None) -> Backbone:
    """Open what `Backbone.save` wrote."""
    stored = StoredBackbone.read(folder)
    architecture = stored.architecture
    inputs = ImageModality(preprocessing) if preprocessing else stored.inputs(folder)
    with seeded(0):  # the first weights are discarded, and must not use up the caller's draws
        if architecture.config is None:
            backbone = _image_network(architecture, inputs.settings)
            backbone.load_weights(folder)
            return backbone
        model = hf.blank_model(architecture.config)
        backbone = adapter_for(model, architecture.name)(model, inputs, architecture)
    backbone.load_weights(folder)
    return backbone.surveyed()


def wrap_module(module: Any, preprocessing: Any) -> Backbone:
    """A backbone around a copy of `module`, which is left as it was."""
    if any(kind.__name__ == "SentenceTransformer" for kind in type(module).__mro__):
        with TemporaryDirectory() as folder, hf.quiet():
            module.save(folder, create_model_card=False)
            backbone = pretrained_backbone(folder)
        assert backbone.architecture is not None
        backbone.architecture = backbone.architecture.model_copy(update={"name": "a module"})
        return backbone
    network = deepcopy(module).float().cpu()
    if hasattr(network, "main_input_name"):
        if preprocessing is None and not network.name_or_path:
            raise EverlearnError(
                "Pass the model's tokenizer, image processor or feature extractor: "
                "everlearn.load(model, preprocessing=...)."
            )
        is_tower = hasattr(network, "visual_projection") or hasattr(network, "audio_projection")
        model = network if is_tower else network.base_model
        return _from_transformers(model, network.name_or_path, None, preprocessing)
    if not isinstance(changes := preprocessing or {}, dict):
        raise EverlearnError("preprocessing must be a dict with any of size, resize, mean and std.")
    known = IMAGENET
    if hasattr(network, "pretrained_cfg"):
        known = timm_models.preprocessing_from(network.pretrained_cfg)
        timm_models.drop_classifier(network)
    resize = {"resize": changes["size"]} if "size" in changes else {}
    return image_backbone(network, ImageModality(known).changed(**resize | changes), None)


def adapter_for(model: Any, name: str) -> type[hf.TransformersBackbone]:
    if is_vision_model(model):
        return VisionBackbone
    if adapter := audio_adapter(model):
        return adapter
    if model.main_input_name == "input_ids" and not hasattr(model, "vision_model"):
        return TextBackbone
    raise hf.unsupported(name, f"it is a '{model.config.model_type}' model")


def _from_transformers(
    model: Any,
    name: str,
    revision: str | None,
    processor: Any,
    preprocessing: Preprocessing | None = None,
) -> Backbone:
    adapter = adapter_for(model, name)
    if processor is None:
        processor = hf.load_processor(adapter.processor_class, name, revision)
    named = Architecture(name=name, revision=revision, config=hf.described(model.config))
    inputs, architecture = adapter.describe(model, processor, named)
    backbone = adapter(
        model, ImageModality(preprocessing) if preprocessing else inputs, architecture
    )
    if architecture.head:
        SentenceModel(name, revision).load_head(backbone.head)
    backbone.surveyed().check_pooling()
    return backbone


def _users_network(architecture: Architecture, size: int) -> nn.Module:
    """The plugin's own class, unless that is missing or no longer the network that was stored."""
    name, stored = architecture.name, architecture.graph
    if name in BACKBONES:
        network = BACKBONES[name](size)
        if stored is None or graph.describe(network, size) == stored:
            return network
    if stored is None:
        raise EverlearnError(
            f"The backbone '{name}' needs its plugin, {architecture.plugin}. Install that, or put "
            f"its file's path in {VARIABLE}."
        )
    return graph.build(stored)


def _image_network(
    architecture: Architecture, preprocessing: Preprocessing, pretrained: bool = False
) -> Backbone:
    network: nn.Module
    if architecture.plugin:
        network = _users_network(architecture, preprocessing.size)
    elif architecture.name in SMALL_NETWORKS:
        network = SMALL_NETWORKS[architecture.name](preprocessing.size)
    else:
        network, architecture = timm_models.build(architecture, preprocessing.size, pretrained)
    return image_backbone(network, ImageModality(preprocessing), architecture)
