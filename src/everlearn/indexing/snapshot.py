"""The encoder that an index carries, so that a query needs nothing else."""

import shutil
from functools import lru_cache
from pathlib import Path

from everlearn.encoders.boosted import BoostedEncoder
from everlearn.encoders.loading import Model, load, load_backbone
from everlearn.errors import EverlearnError
from everlearn.indexing.folder import Space, State
from everlearn.indexing.searching import Searcher
from everlearn.models.backbone import ENCODER_FORMAT, WEIGHTS
from everlearn.models.base import Encoder
from everlearn.models.timm_models import PREFIX
from everlearn.models.transformers_models import model_files
from everlearn.progress import log

NETWORK, BOOSTED = "network", "boosted"


def new_state(index: Path, encoder: Encoder, name: str | None = None) -> State:
    """An empty state. It counts only once the index switches to it."""
    network = encoder.blocks.backbone if isinstance(encoder, BoostedEncoder) else encoder
    name = name or (network.source or "a module in Python") + ", boosted" * (network is not encoder)
    space = Space(
        model=name, identity=encoder.identity, modality=encoder.modality, vote=encoder.vote
    )
    state = State(index, space)
    state.folder.mkdir(parents=True)
    if network.source is None:
        log.warning(
            "A module cannot be stored, so pass it as model=... to each call on this index."
        )
    else:
        _copy_network(network.source, state.folder / NETWORK)
    if isinstance(encoder, BoostedEncoder):
        encoder.save(state.folder / BOOSTED)
    if network.source is not None and not ENCODER_FORMAT.holds(state.folder / NETWORK):
        encoder_of(state)  # a copy that lacked a file would otherwise fail only at a query
        _carried.cache_clear()
    state.store.create(encoder.width)
    return state


def save_encoder(encoder: Encoder, folder: Path) -> None:
    """Write a copy that needs nothing outside `folder`, unless its network is a module."""
    network = encoder.blocks.backbone if isinstance(encoder, BoostedEncoder) else encoder
    folder.mkdir(parents=True, exist_ok=True)
    if network.source is None:
        log.warning(
            "A module cannot be stored, so pass it as model=... to each call on this index."
        )
    else:
        _copy_network(network.source, folder / NETWORK)
    if isinstance(encoder, BoostedEncoder):
        encoder.save(folder / BOOSTED)


def open_encoder(folder: Path, given: Model | None = None) -> Encoder:
    """The copy in `folder`, or the model that the user passed in its place."""
    if given is not None:
        return load(given)
    network, boosted = folder / NETWORK, folder / BOOSTED
    if not network.exists():
        raise EverlearnError("The index was made from a module in Python. Pass it as model=...")
    return load(boosted, backbone=network) if boosted.exists() else load(network)


def migrate_encoder(state: Path, folder: Path, identity: str) -> str:
    """Copy the encoder of a version 1 index's state. Returns its identity today."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (NETWORK, BOOSTED):
        if (state / name).exists():
            shutil.copytree(state / name, folder / name)
    return identity


def is_same_encoder(encoder: Encoder, identity: str) -> bool:
    return encoder.identity == identity


def _copy_network(source: str, folder: Path) -> None:
    if ENCODER_FORMAT.holds(Path(source)):
        files = {Path(name): Path(source, name) for name in (ENCODER_FORMAT.filename, WEIGHTS)}
    elif source.startswith(PREFIX):
        load_backbone(source).save(folder)
        return
    else:
        files = model_files(source)
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)


def encoder_of(state: State, given: Model | None = None) -> Encoder:
    encoder = _carried(state) if given is None else load(given)
    check_identity(state, encoder.identity, "That model")
    return encoder


def check_identity(state: State, identity: str, what: str) -> None:
    if identity != state.space.identity:
        raise EverlearnError(
            f"{what} is not the index's encoder ({state.space.model}, as it was when indexed), so "
            "their vectors cannot be compared. Move the index to it with 'everlearn upgrade'."
        )


@lru_cache(1)
def _carried(state: State) -> Encoder:
    network, boosted = state.folder / NETWORK, state.folder / BOOSTED
    if not network.exists():
        raise EverlearnError(
            f"{state.index} was made from a module in Python. Pass it again as model=..."
        )
    return load(boosted, backbone=network) if boosted.exists() else load(network)


@lru_cache(1)
def searcher_of(state: State) -> Searcher:
    return Searcher(state.store, state.space.vote)
