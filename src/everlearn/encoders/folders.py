"""Encoders on disk. docs/formats.md describes the files.

A folder may hold a backbone, the blocks and projection that go on top of one, or both.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from everlearn import storage
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.network import Network
from everlearn.errors import EverlearnError
from everlearn.modalities.text import TOKENIZER
from everlearn.models.architecture import ENCODER_FORMAT, HEAD, WEIGHTS, StoredBackbone
from everlearn.ops.projection import Projection
from everlearn.settings import Section, Vote
from everlearn.storage import Format, digest

STATE, PROJECTION, INT8 = "state.safetensors", "projection.safetensors", "int8.safetensors"
BACKBONE_FILES = (ENCODER_FORMAT.filename, WEIGHTS, HEAD, TOKENIZER)
BOOSTED_FORMAT = Format(
    "everlearn boosted encoder",
    "boosted.json",
    version=2,
    entries=(STATE, PROJECTION, INT8, *BACKBONE_FILES),
)


class Boosted(Section):
    """The content of boosted.json."""

    backbone: str | None
    """Its name or path. None if it is in the same folder, or is a module."""
    revision: str | None = None
    fingerprint: str
    layer: str | None
    preprocessing: dict[str, Any] | None
    blocks: list[str]
    seed: int
    vote: Vote
    former_identity: str | None = None
    projection: dict[str, bool] | None = None
    """In format version 1, which kept the projection among the state."""
    is_version_1: bool = True

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(BOOSTED_FORMAT.read(folder))


def copy_backbone(source: Path, folder: Path, copy: Any = shutil.copyfile) -> bool:
    """Copy the files of a stored backbone. False if there is none."""
    if not ENCODER_FORMAT.holds(source) or StoredBackbone.read(source).profile is None:
        return False
    folder.mkdir(parents=True, exist_ok=True)
    for name in BACKBONE_FILES:
        if (source / name).exists():
            copy(source / name, folder / name)
    return True


def save_encoder(encoder: Encoder, folder: Path, with_backbone: bool = True) -> None:
    """Write an encoder. Unless `with_backbone`, a backbone that has a name is only named."""
    network, gradients = encoder.network, encoder.gradients
    is_inside = network.is_storable and (with_backbone or network.source is None)
    if is_inside and not ENCODER_FORMAT.holds(folder):
        network.save(folder)
    described = Boosted(
        backbone=None if is_inside else network.source,
        revision=network.revision,
        fingerprint=digest(network.profile.identity, encoder.inputs.identity),
        layer=network.layer,
        preprocessing=encoder.inputs.settings.model_dump(mode="json"),
        blocks=list(encoder.blocks),
        seed=gradients.seed if gradients else 0,
        vote=encoder.vote,
        former_identity=encoder.former_identity,
        is_version_1=False,
    )
    if gradients:
        storage.write_tensors(folder / STATE, gradients.state_dict())
    if encoder.projection:
        storage.write_arrays(folder / PROJECTION, encoder.projection.arrays())
    if network.int8_ranges:
        storage.write_arrays(folder / INT8, network.int8_ranges)
    BOOSTED_FORMAT.write(folder, described.model_dump(mode="json", exclude={"projection"}))


def open_boosted(folder: Path, network: Network) -> Encoder:
    """Put the blocks and the projection in `folder` on the network that they were made for."""
    saved = Boosted.read(folder)
    inputs = network.inputs.changed(**saved.preprocessing or {})
    if saved.is_version_1:
        inputs, fingerprint = inputs.changed(truncate=True), network.profile.former_identities[0]
    else:
        fingerprint = digest(network.profile.identity, inputs.identity)
    if fingerprint != saved.fingerprint or not _normalises_alike(inputs, network.inputs):
        raise EverlearnError(
            f"{folder} was made from other weights or preprocessing than "
            f"{network.source or 'this module'} has now, so its vectors would not match. Restore "
            "that model, or boost again."
        )
    encoder = Encoder(network, inputs, vote=saved.vote, former_identity=saved.former_identity)
    encoder = with_blocks(with_int8(encoder, folder), saved.blocks, saved.seed)
    state = storage.read_tensors(folder / STATE) if encoder.gradients or saved.is_version_1 else {}
    if encoder.gradients:
        encoder.gradients.restore(
            {k: t for k, t in state.items() if not k.startswith("projection")}
        )
    if saved.is_version_1:
        return _from_version_1(encoder, saved, state)
    if not (folder / PROJECTION).exists():
        return encoder
    return replace(encoder, projection=Projection(**storage.read_arrays(folder / PROJECTION)))


def with_int8(encoder: Encoder, folder: Path) -> Encoder:
    """The same, rounded as the encoder in `folder` is, if that was made with --fast."""
    if not (folder / INT8).exists():
        return encoder
    return replace(encoder, network=encoder.network.in_int8(storage.read_arrays(folder / INT8)))


def with_blocks(encoder: Encoder, names: list[str], seed: int = 0) -> Encoder:
    """The same network with other blocks, and no projection."""
    plain = replace(encoder, blocks=(), gradients=None, projection=None)
    gradients = None
    if wanted := [name for name in names if name not in encoder.network.profile.poolings]:
        from everlearn.gradients.features import GradientFeatures

        gradients = GradientFeatures(plain, wanted, seed)
    return replace(plain, blocks=tuple(names), gradients=gradients)


def _normalises_alike(*modalities: Any) -> bool:
    """Whether two agree on colours, which the network normalises where no setting reaches."""
    colours = [m.settings.model_dump(include={"mean", "std", "bgr"}) for m in modalities]
    return colours[0] == colours[1]


def _from_version_1(encoder: Encoder, saved: Boosted, state: dict[str, Any]) -> Encoder:
    from everlearn.models.identity import of_weights

    plain = encoder.network.profile.former_identities[1]
    former, projection = digest(plain, of_weights(state, sampled=True), *saved.blocks), None
    if saved.projection:
        parts = {key: t.float().numpy() for key, t in storage.under("projection.", state).items()}
        arguments: dict[str, Any] = {**parts, **saved.projection}
        projection = Projection.along(**arguments)
    return replace(encoder, projection=projection, former_identity=former)
