"""The image network that training improves, and how it is stored."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from everlearn.encoders import timm_models
from everlearn.encoders.anatomy import find_blocks
from everlearn.encoders.convnet import convnet
from everlearn.encoders.layers import PRETRAINED_LR_SCALE, set_rate
from everlearn.encoders.preprocessing import Normalise, Preprocessing
from everlearn.errors import EverlearnError, first_line
from everlearn.hardware import seeded
from everlearn.settings import Section
from everlearn.storage import Format, read_tensors, write_tensors

ENCODER_FORMAT = Format("everlearn encoder", "encoder.json", version=1)
WEIGHTS = "encoder.safetensors"


class Architecture(Section):
    name: str
    stem_padding: int = 1
    preprocessing: Preprocessing

    def build(self, released_weights: bool) -> nn.Module:
        size = self.preprocessing.size
        if self.name == "convnet":
            return convnet(size)
        if self.name == "resnet18":
            return timm_models.resnet18(size, self.stem_padding)
        pretrained = released_weights and is_pretrained(self.name)
        return timm_models.timm_network(self.name, size, pretrained)


def is_pretrained(name: str) -> bool:
    """`timm/resnet18.a1_in1k` names weights; `resnet18` names only a shape."""
    return "/" in name or "." in name


class Backbone(nn.Module):
    """N×3×H×W in 0..1 to N×width."""

    def __init__(self, architecture: Architecture, released_weights: bool = True) -> None:
        super().__init__()
        self.architecture = architecture
        self.normalise = Normalise(architecture.preprocessing.mean, architecture.preprocessing.std)
        self.network = architecture.build(released_weights)
        self.freeze_statistics = False
        set_rate(self, PRETRAINED_LR_SCALE if is_pretrained(architecture.name) else 1.0)
        self._stages = find_blocks(self.network)
        features, stages = self.try_out(architecture.preprocessing.size)
        self.width: int = features.shape[1]
        self.has_maps = bool(stages) and all(stage.ndim == 4 for stage in stages)
        self.train().to(memory_format=torch.channels_last)

    def try_out(self, size: int) -> tuple[Tensor, list[Tensor]]:
        def check(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            # For this shape, oneDNN's bfloat16 weight gradient holds uninitialised memory.
            if inputs[0].shape[-1] == 1:
                raise RuntimeError("its maps shrink to one pixel before its last stage")

        strided = [m for m in self.modules() if isinstance(m, nn.Conv2d) and m.stride[0] > 1]
        try:
            with ExitStack() as hooks, torch.no_grad():
                for layer in strided:
                    hooks.enter_context(layer.register_forward_pre_hook(check))
                return self.eval().with_stages(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise EverlearnError(
                f"{self.architecture.name} cannot take {size} px images ({first_line(error)}). "
                "Raise --image-size, or use no small crops."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalise(images))

    def with_stages(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features, and the output of each stage on the way."""
        outputs: list[Tensor] = []
        with ExitStack() as hooks:
            for stage in self._stages:
                hooks.enter_context(
                    stage.register_forward_hook(lambda _, __, out: outputs.append(out))
                )
            return self(images), outputs

    def sibling(self, name: str | None) -> "Backbone":
        """Another network for the same images, with weights of its own."""
        sibling = Backbone(
            self.architecture.model_copy(update={"name": name or self.architecture.name})
        )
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
            backbone = cls(Architecture.parse(ENCODER_FORMAT.read(folder)), released_weights=False)
        backbone.network.load_state_dict(read_tensors(folder / WEIGHTS))
        return backbone
