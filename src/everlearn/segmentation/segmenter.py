"""Examples in, and a function from an image to its classes out."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field
from torch import Tensor

from everlearn.data.masks import Scene
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError
from everlearn.segmentation import voting
from everlearn.segmentation.features import PatchGradients, PatchTokens
from everlearn.segmentation.memory import Sampling, fill_memory, squared
from everlearn.segmentation.pixels import best_classes, follow_edges, half_a_patch_on, interleaved
from everlearn.settings import Count, Section, Side

VIEWS_WANTED, MOST_PASSES = 32, 8


class Options(Section):
    features: Literal["plain", "gradient"]
    image_size: Side
    bank_size: Annotated[int, Field(ge=1024, le=2**24)]
    passes: Annotated[int, Field(ge=1, le=64)] | None
    shots: Count | None
    paper: bool


class Segmenter:
    def __init__(
        self,
        encoder: Encoder,
        scenes: Callable[[], Iterator[Scene]],
        count: int,
        classes: np.ndarray,
        options: Options,
    ) -> None:
        self.tokens = tokens = PatchTokens(encoder, options.image_size)
        self.paper = options.paper
        passes = options.passes or int(np.clip(VIEWS_WANTED // count, 1, MOST_PASSES))
        patches = max(1, options.bank_size // (count * passes))
        sampling = Sampling(tokens.size, tokens.side, classes, passes, patches, options.paper)
        self.features: Callable[[Any], Tensor] = tokens
        if options.features == "gradient":
            if not tokens.has_gradients:
                raise EverlearnError("Per-patch gradients need a ViT. Use --features plain.")
            self.features = PatchGradients(
                tokens, fill_memory(scenes(), count, tokens, sampling).keys
            )
        memory = fill_memory(scenes(), count, self.features, sampling)
        papers = voting.PAPER_WITH_FEW if passes >= MOST_PASSES else voting.PAPER
        self.rule = papers if options.paper else voting.choose_rule(memory)
        self.voter = voting.Voter(memory, whiten=not options.paper)

    def __call__(self, image: Image.Image) -> np.ndarray:
        """H×W places in `classes`."""
        pixels = squared(image, self.tokens.size)
        scores = self._scores(pixels)
        if not self.paper:
            shifted = self._scores(half_a_patch_on(pixels, self.tokens.side))
            scores = follow_edges(interleaved(scores, shifted), pixels)
        return best_classes(scores, image.height, image.width)

    def _scores(self, pixels: np.ndarray) -> Tensor:
        found, side = self.voter.nearest(self.features([pixels])[0], self.rule.k), self.tokens.side
        return self.voter.scores(found, self.rule).T.reshape(-1, side, side)
