"""The copy of its encoder that an index keeps, so that a query needs nothing else."""

import math
from pathlib import Path

from everlearn.encoders import folders
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT, Boosted, with_int8
from everlearn.encoders.loading import Model, load, open_version_1
from everlearn.errors import EverlearnError
from everlearn.models.architecture import ENCODER_FORMAT
from everlearn.progress import log

FITTED = ("value_range", "prompt", "truncate")
"""The settings that an index may have chosen for its encoder."""


def write_snapshot(encoder: Encoder, folder: Path) -> None:
    """Write a copy that needs nothing outside `folder`, unless its network is a plain module."""
    if not encoder.network.is_storable:
        log.warning(
            "A module cannot be stored, so pass it as model=... to each call on this index."
        )
    folders.save_encoder(encoder, folder)
    _expect_queries(encoder)


def _expect_queries(encoder: Encoder) -> Encoder:
    """A graph always pays here, since each later command then starts without torch."""
    encoder.network.expect(math.inf)
    return encoder


def open_snapshot(folder: Path, given: "Model | None" = None) -> Encoder:
    """The copy in `folder`, or the model that the user passed, reading items as the index does."""
    if given is None:
        if not ENCODER_FORMAT.holds(folder):
            raise EverlearnError("The index was made from a module in Python. Pass it as model=...")
        return _expect_queries(load(folder))
    encoder = with_int8(load(given), folder)
    stored = Boosted.read(folder).preprocessing or {} if BOOSTED_FORMAT.holds(folder) else {}
    own = encoder.inputs.settings.model_dump(mode="json")
    changes = {
        name: stored[name]
        for name in FITTED
        if stored.get(name, own.get(name)) != own.get(name) and name in own
    }
    return encoder.reading(encoder.inputs.changed(**changes)) if changes else encoder


def migrate_encoder(state: Path, folder: Path, identity: str) -> str:
    """Copy the encoder of a version 1 index's state. Returns its identity today."""
    network, boosted = state / "network", state / "boosted"
    folder.mkdir(parents=True, exist_ok=True)
    if not network.exists():  # a module, which only the user has
        return identity
    encoder = load(boosted, backbone=network) if boosted.exists() else open_version_1(network)
    folders.save_encoder(encoder, folder)
    return encoder.identity


def is_same_encoder(encoder: Encoder, identity: str) -> bool:
    return identity in (encoder.identity, encoder.former_identity)
