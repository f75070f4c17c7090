"""VICReg with two branches that share nothing: two image networks, or images with texts."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import nn

from everlearn.methods.base import METHODS
from everlearn.methods.vicreg import VICReg
from everlearn.models.backbone import Backbone
from everlearn.models.catalog import is_pretrained, new_backbone, pretrained_backbone
from everlearn.models.text import mean_pooled

MOST_TOKENS = 64


@METHODS.register("vicreg-branches")
class TwoBranchVICReg(VICReg):
    shares_weights = False
    pretrained_defaults: ClassVar = {}

    class Options(VICReg.Options):
        second_backbone: str | None = None
        """Unset: the first branch's architecture, with weights of its own."""
        text_model: str | None = None
        """A Hugging Face text model, to pair each image with its text instead."""

    def __init__(self, backbone: Backbone, options: Options) -> None:
        super().__init__(backbone, options)
        assert backbone.architecture is not None
        name = options.text_model or options.second_backbone or backbone.architecture.name
        if options.text_model:
            self.second = mean_pooled(pretrained_backbone(name), MOST_TOKENS)
        else:
            preprocessing = backbone.inputs.settings if backbone.inputs.name == "image" else None
            self.second = new_backbone(name, preprocessing, backbone.architecture.stem_padding)
        if is_pretrained(name):
            self.second.freeze_statistics = True
            self.second.adapt_rate()
        self.second_projector = self.expander(self.second.width)

    @classmethod
    def takes_pairs(cls, options: Mapping[str, Any]) -> bool:
        return bool(options.get("text_model"))

    def tokenize(self, texts: Sequence[str]) -> np.ndarray:
        return self.second.inputs.collate(list(map(self.second.inputs.preprocess, texts)))

    def branch(self, view: int) -> tuple[Any, nn.Module]:
        return (self.second, self.second_projector) if view == 1 else super().branch(view)
