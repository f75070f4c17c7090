"""A boosted encoder, and its folder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from everlearn.encoders.blocks import BlockEncoder, Prepared
from everlearn.errors import EverlearnError
from everlearn.models.anatomy import digest, fingerprint
from everlearn.models.base import Encoder
from everlearn.models.images import ImageEncoder
from everlearn.models.network import NetworkEncoder
from everlearn.models.preprocessing import Preprocessing
from everlearn.ops.projection import Projection
from everlearn.settings import Section, Vote
from everlearn.storage import Format, read_tensors, write_tensors

STATE = "state.safetensors"
BOOSTED_FORMAT = Format("everlearn boosted encoder", "boosted.json", version=1, entries=(STATE,))


class Description(Section):
    backbone: str | None
    """None for a module that was passed from Python."""
    fingerprint: str
    layer: str | None
    preprocessing: dict[str, Any] | None
    """For images."""
    blocks: list[str]
    seed: int
    projection: dict[str, bool] | None
    vote: Vote

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(BOOSTED_FORMAT.read(folder))


class BoostedEncoder(Encoder):
    def __init__(self, blocks: BlockEncoder, projection: Projection | None, vote: Vote) -> None:
        self.blocks, self.projection, self.vote = blocks, projection, vote
        self.modality, self.device = blocks.modality, blocks.device
        self.chunk_size, self.example = blocks.chunk_size, blocks.example
        self._state = nn.ModuleDict(dict(blocks.state.items()))
        if projection is not None:
            self._state["projection"] = projection.to(self.device)
            parts = (blocks.backbone.identity, fingerprint(blocks.state), *blocks.names)
            self.features_identity = digest(*parts)

    @cached_property
    def identity(self) -> str:
        return digest(self.blocks.backbone.identity, fingerprint(self._state), *self.blocks.names)

    def prepare(self, item: Any) -> Prepared:
        return self.blocks.prepare(item)

    def embed(self, samples: Sequence[Prepared]) -> Tensor:
        return self.project(self.features(samples))

    def features(self, samples: Sequence[Prepared]) -> Tensor:
        return self.blocks.embed(samples)

    def project(self, features: Any) -> Tensor:
        vectors = torch.as_tensor(features).float().to(self.device)
        return vectors if self.projection is None else self.projection(vectors)

    def save(self, folder: Path) -> None:
        backbone, projection = self.blocks.backbone, self.projection
        description = Description(
            backbone=backbone.source,
            fingerprint=backbone.fingerprint,
            layer=backbone.named_layer,
            preprocessing=backbone.preprocessing.model_dump()
            if isinstance(backbone, ImageEncoder)
            else None,
            blocks=self.blocks.names,
            seed=self.blocks.seed,
            projection=None
            if projection is None
            else {"keep_rest": projection.keep_rest, "normalise": projection.normalise},
            vote=self.vote,
        )
        BOOSTED_FORMAT.write(folder, description.model_dump(mode="json"))
        write_tensors(folder / STATE, self._state.state_dict())

    @classmethod
    def load(cls, folder: Path, backbone: NetworkEncoder) -> Self:
        saved = Description.read(folder)
        if backbone.fingerprint != saved.fingerprint:
            raise EverlearnError(
                f"{folder} was made from other weights than {backbone.source or 'this module'} has "
                "now, so its vectors would not match. Restore those weights, or boost again."
            )
        if isinstance(backbone, ImageEncoder) and backbone.preprocessing != Preprocessing.parse(
            saved.preprocessing or {}
        ):
            raise EverlearnError(
                f"{folder} was made with other preprocessing: {saved.preprocessing}."
            )
        projection = Projection(**saved.projection) if saved.projection else None
        encoder = cls(BlockEncoder(backbone, saved.blocks, saved.seed), projection, saved.vote)
        # Set rather than copied in: the shapes of negatives and axes depend on the data.
        for key, tensor in read_tensors(folder / STATE).items():
            owner, _, name = key.rpartition(".")
            encoder._state.get_submodule(owner).register_buffer(name, tensor.to(encoder.device))
        return encoder
