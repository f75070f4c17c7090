"""From whatever a user calls MODEL to an encoder."""

import os
from pathlib import Path

from everlearn.encoders.backbone import ENCODER_FORMAT, Backbone
from everlearn.encoders.base import Encoder
from everlearn.encoders.images import ImageEncoder
from everlearn.errors import EverlearnError
from everlearn.storage import PathLike
from everlearn.training.run import Run

Model = PathLike | Encoder


def load(model: Model) -> Encoder:
    """Open a run (its newest version), or `RUN@2` for one version of it."""
    if isinstance(model, Encoder):
        return model
    return ImageEncoder(Backbone.load(version_folder(os.fspath(model))))


def version_folder(name: str) -> Path:
    path = Path(name).expanduser()
    if ENCODER_FORMAT.holds(path):
        return path
    before, _, number = name.rpartition("@")
    numbered = bool(before) and number.isdecimal() and not path.exists()
    run = Run.open(before if numbered else name)
    if not run.versions:
        raise EverlearnError(
            f"{run.folder} has no finished version yet. Run 'everlearn resume {run.folder}'."
        )
    folder = run.version_folder(int(number) if numbered else run.versions)
    if not folder.exists():
        raise EverlearnError(f"{run.folder} has no version {number}. The newest is {run.versions}.")
    return folder
