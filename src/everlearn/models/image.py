"""Image backbones: a user's module, our small networks, and timm's."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from everlearn.errors import EverlearnError
from everlearn.modalities.image import ImageModality
from everlearn.models.architecture import GRID, Architecture
from everlearn.models.backbone import Backbone, Output

GRID_DEPTH, MOST_GRID_CHANNELS = 0.75, 768


class ImageBackbone(Backbone):
    """A backbone around any module from normalised N×3×H×W images to N×E.

    A batch is N×H×W×3 bytes, or N×3×H×W floats in 0..1.
    """

    inputs: ImageModality
    scale: Tensor
    shift: Tensor
    is_vit = False
    """Whether each patch has a token of its own."""

    def __init__(
        self, network: Any, inputs: ImageModality, architecture: Architecture | None
    ) -> None:
        super().__init__(network.to(memory_format=torch.channels_last), inputs, architecture)
        steps = inputs.settings
        mean, std = (torch.tensor(colour)[:, None, None] for colour in (steps.mean, steps.std))
        self.register_buffer("scale", 1 / std, persistent=False)
        self.register_buffer("shift", -mean * self.scale, persistent=False)
        self.has_readable_stages = getattr(network, "output_fmt", None) != "NHWC"

    def compute(self, batch: Tensor) -> Output:
        images = batch.permute(0, 3, 1, 2) / 255 if batch.dtype == torch.uint8 else batch
        images = (images * self.scale).add_(self.shift)
        images = images.flip(1) if self.inputs.settings.bgr else images
        return self.from_normalised(images.contiguous(memory_format=torch.channels_last))

    def from_normalised(self, images: Tensor) -> Output:
        pooled = self.network(images)
        if not isinstance(pooled, Tensor):
            raise EverlearnError(
                f"The module returned a {type(pooled).__name__}. Wrap it to return a tensor."
            )
        return Output(pooled.flatten(1))

    def other_poolings(self, output: Output) -> list[str]:
        """A grid at the latest stage, up to three quarters through, that is not too wide."""
        stages = output.stages if self.has_readable_stages else {}
        fitting = [
            depth
            for depth, hidden in stages.items()
            if depth <= GRID_DEPTH * len(stages)
            and (hidden.ndim == 4 or (hidden.ndim == 3 and self.is_vit))
            and hidden.shape[1 if hidden.ndim == 4 else 2] <= MOST_GRID_CHANNELS
        ]
        return [f"{GRID}@{depth}" for depth in fitting[-1:]]

    def check_trainable(self, size: int) -> None:
        """Refuse views of a size that the network cannot learn from."""

        def check(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            # For this shape, oneDNN's bfloat16 weight gradient holds uninitialised memory.
            if inputs[0].shape[-1] == 1:
                raise RuntimeError("its maps shrink to one pixel before its last stage")

        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1:
                    hooks.enter_context(layer.register_forward_pre_hook(check))
            self.try_out(self.inputs.changed(size=size, resize=size))
        self.train()

    def refusal(self, name: str, inputs: ImageModality, reason: str) -> str:
        remedy = "Raise --image-size, or use no small crops and no views.growth"
        remedy = remedy if self.architecture else "Pass preprocessing={'size': ...}"
        return f"{name} cannot take {inputs.settings.size} px images ({reason}). {remedy}."


class TimmTransformer(ImageBackbone):
    """timm's VisionTransformer and Eva, whose tokens can be read before they are pooled."""

    is_vit = True

    def __init__(
        self, network: Any, inputs: ImageModality, architecture: Architecture | None
    ) -> None:
        super().__init__(network, inputs, architecture)
        self.has_other_mean = network.global_pool == "token"
        is_plain = type(network.blocks[-1]).__name__ == "Block"
        self.reads_first_token = self.has_other_mean and is_plain

    def from_normalised(self, images: Tensor) -> Output:
        tokens = self.network.forward_features(images)
        return Output(self.network.forward_head(tokens), tokens)


def image_backbone(
    network: nn.Module, inputs: ImageModality, architecture: Architecture | None
) -> ImageBackbone:
    kind = f"{type(network).__module__}.{type(network).__name__}".removeprefix("timm.models.")
    is_vit = kind in ("vision_transformer.VisionTransformer", "eva.Eva")
    return (TimmTransformer if is_vit else ImageBackbone)(network, inputs, architecture).surveyed()
