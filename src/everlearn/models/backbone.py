"""The image network that training improves, and how it is stored."""

from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from everlearn.errors import EverlearnError, first_line
from everlearn.hardware import seeded
from everlearn.models import timm_models
from everlearn.models.anatomy import find_blocks
from everlearn.models.convnet import SMALL_NETWORKS
from everlearn.models.layers import pretrained_rate, set_rate
from everlearn.models.preprocessing import Normalise, Preprocessing
from everlearn.models.transformers_models import blank_model, describe_vision_model, load_model
from everlearn.models.vision_tower import CLASS_TOKEN_MODELS, VisionTower
from everlearn.ops.distributed.batches import all_gather, whole_batch_statistics
from everlearn.ops.distributed.ranks import unsharded
from everlearn.settings import Section
from everlearn.storage import Format, read_tensors, write_tensors

ENCODER_FORMAT = Format("everlearn encoder", "encoder.json", version=1)
WEIGHTS = "encoder.safetensors"


class Architecture(Section):
    name: str
    stem_padding: int = 1
    preprocessing: Preprocessing
    config: dict[str, Any] | None = None
    """For a transformers model."""

    def build(self, pretrained_weights: bool) -> nn.Module:
        size = self.preprocessing.size
        if self.config is not None:
            model = load_model(self.name) if pretrained_weights else blank_model(self.config)
            return VisionTower(model)
        if self.name in SMALL_NETWORKS:
            return SMALL_NETWORKS[self.name](size)
        if self.name == "resnet18":
            return timm_models.resnet18(size, self.stem_padding)
        pretrained = pretrained_weights and is_pretrained(self.name)
        return timm_models.timm_network(self.name, size, pretrained)


def is_pretrained(name: str) -> bool:
    """`timm/resnet18.a1_in1k` names weights; `resnet18` names only a shape."""
    return "/" in name or "." in name


class Pretrained(NamedTuple):
    config: dict[str, Any] | None
    preprocessing: Preprocessing
    patch: int | None
    """For a ViT that takes images of any size."""
    takes_any_size: bool


def describe_pretrained(name: str) -> Pretrained:
    if "/" in name and not name.startswith(timm_models.PREFIX):
        config, preprocessing = describe_vision_model(name)
        vision = config.get("vision_config", config)
        patch = vision["patch_size"] if vision["model_type"] in CLASS_TOKEN_MODELS else None
        return Pretrained(config, preprocessing, patch, bool(patch) or "hidden_sizes" in vision)
    preprocessing = timm_models.published_preprocessing(name)
    return Pretrained(None, preprocessing, *timm_models.patch_and_freedom(name))


class Backbone(nn.Module):
    """N×3×H×W in 0..1 to N×width: from this process's images to everyone's features."""

    def __init__(self, architecture: Architecture, pretrained_weights: bool = True) -> None:
        super().__init__()
        self.architecture = architecture
        self.normalise = Normalise(architecture.preprocessing.mean, architecture.preprocessing.std)
        self.network = architecture.build(pretrained_weights)
        self.freeze_statistics = False
        self.shows_stages = False
        if pretrained_weights:
            self._set_rate()
        self._stages = find_blocks(self.network)
        features, stages = self.try_out(architecture.preprocessing.size)
        self.width: int = features.shape[1]
        self.has_maps = bool(stages) and all(stage.ndim == 4 for stage in stages)
        self.train().to(memory_format=torch.channels_last)

    def _set_rate(self) -> None:
        set_rate(self, pretrained_rate(self) if is_pretrained(self.architecture.name) else 1.0)

    def train_only(self, blocks: int) -> None:
        """Freeze all that comes before the last `blocks` of its repeated stages."""
        if 0 < blocks < len(self._stages):
            first = next(self._stages[-blocks].parameters())
            for weight in takewhile(lambda weight: weight is not first, self.parameters()):
                weight.requires_grad_(False)

    def try_out(self, size: int) -> tuple[Tensor, list[Tensor]]:
        def check(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            # For this shape, oneDNN's bfloat16 weight gradient holds uninitialised memory.
            if inputs[0].shape[-1] == 1:
                raise RuntimeError("its maps shrink to one pixel before its last stage")

        strided = [m for m in self.modules() if isinstance(m, nn.Conv2d) and m.stride[0] > 1]
        try:
            with ExitStack() as hooks, torch.no_grad(), unsharded():
                for layer in strided:
                    hooks.enter_context(layer.register_forward_pre_hook(check))
                return self.eval()._traced(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise EverlearnError(
                f"{self.architecture.name} cannot take {size} px images ({first_line(error)}). "
                "Raise --image-size, or use no small crops and no views.growth."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        with whole_batch_statistics():
            return all_gather(self.network(self.normalise(images)))

    def with_stages(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features and, if it `shows_stages`, the output of each stage on the way."""
        return self._traced(images) if self.shows_stages else (self(images), [])

    def _traced(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs: list[Tensor] = []
        with ExitStack() as hooks:
            for stage in self._stages:
                hooks.enter_context(
                    stage.register_forward_hook(lambda _, __, out: outputs.append(out))
                )
            return self(images), outputs

    def sibling(self, name: str | None) -> "Backbone":
        """Another network for the same images, with weights of its own."""
        changes: dict[str, Any] = {"name": name, "config": None} if name else {}
        if name and is_pretrained(name):
            changes["config"] = describe_pretrained(name).config
        sibling = Backbone(self.architecture.model_copy(update=changes))
        sibling.freeze_statistics = is_pretrained(sibling.architecture.name)
        return sibling

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.freeze_statistics and isinstance(module, _BatchNorm):
                module.eval()
        return self

    def save(self, folder: Path) -> None:
        ENCODER_FORMAT.write(folder, self.architecture.model_dump())
        write_tensors(folder / WEIGHTS, self.network.state_dict())

    @classmethod
    def load(cls, folder: Path) -> Self:
        with seeded(0):  # the first weights are discarded, and must not use up the caller's draws
            backbone = cls(
                Architecture.parse(ENCODER_FORMAT.read(folder)), pretrained_weights=False
            )
        try:
            backbone.network.load_state_dict(read_tensors(folder / WEIGHTS))
        except RuntimeError as error:
            raise EverlearnError(
                f"The weights in {folder} do not fit {backbone.architecture.name} as the installed "
                "timm or transformers builds it. Install the version that made them."
            ) from error
        backbone._set_rate()
        return backbone
