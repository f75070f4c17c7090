"""What a stored backbone says of itself. Reading it needs no torch."""

from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self

from everlearn.data.dataset import ModalityName
from everlearn.modalities.base import Modality
from everlearn.settings import Section
from everlearn.storage import Format

WEIGHTS, HEAD = "encoder.safetensors", "head.safetensors"
ENCODER_FORMAT = Format("everlearn encoder", "encoder.json", version=2)
OWN, MEAN, GRID, TOKENS = "embedding", "mean", "grid", "tokens"
"""Poolings: the model's own, and the mean of its last tokens. `mean@3` is that after stage 3,
`grid@3` the means of an image's four quarters there, and `tokens@3` the mean of a text's tokens
once each has unit length."""
PATCHES = "patches"
"""In place of any pooling: the last tokens themselves, or the last stage's maps as tokens."""


class HeadStep(Section):
    """A step that sentence-transformers adds after the pooling."""

    kind: Literal["normalize", "dense"]
    inputs: int = 0
    outputs: int = 0
    bias: bool = True
    tanh: bool = False


class Architecture(Section):
    """All that is needed to build a network, except its weights."""

    name: str
    revision: str | None = None
    """The commit that it was downloaded at."""
    config: dict[str, Any] | None = None
    """For a transformers model."""
    pooling: Literal["first", "mean", "last"] | None = None
    """Unset: the model's own."""
    head: tuple[HeadStep, ...] = ()
    kept_width: int | None = None
    """Keep only so many of the vector's first numbers."""
    projected: bool = False
    """For timm: its last layer is a contrastive projection, not a classifier, and stays."""
    stem_padding: int = 1
    plugin: str | None = None
    """For a user's network: where its code was. This is only ever quoted, never loaded."""
    graph: dict[str, Any] | None = None
    """For a user's network: its layers and steps, if plugins/graph.py can describe them."""


class Profile(Section):
    """What an encoder must know of a network before, or without, building it."""

    identity: str
    poolings: dict[str, int]
    """The width of each that one pass gives."""
    stages: int
    weights: int
    multiply_adds: float
    """Of one pass, for each pixel, token or sample of its input."""
    former_identities: tuple[str, str]
    """Those of its weights and of its vectors, as format version 1 reckoned them."""


class StoredBackbone(Architecture):
    """The content of encoder.json."""

    modality: ModalityName = "image"
    preprocessing: dict[str, Any]
    profile: Profile | None = None
    """Missing in format version 1."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = cls.parse(ENCODER_FORMAT.read(folder))
        if stored.profile is None:  # version 1 read only the centre of a long image
            stored.preprocessing["truncate"] = True
        return stored

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))

    def inputs(self, folder: Path) -> Modality:
        module = import_module(f"everlearn.modalities.{self.modality}")
        return getattr(module, f"{self.modality.title()}Modality").open(self.preprocessing, folder)
