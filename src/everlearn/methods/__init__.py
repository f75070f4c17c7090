"""Objectives for training. Importing a method's file registers it."""

from everlearn.methods import (  # noqa: F401
    barlow,
    branches,
    byol,
    dino,
    mocov2plus,
    nnclr,
    simclr,
    simsiam,
    supervised,
    swav,
    vicreg,
)
from everlearn.methods.base import METHODS, Method, Outputs

__all__ = ["METHODS", "Method", "Outputs"]
