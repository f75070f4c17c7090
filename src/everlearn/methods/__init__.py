"""Self-supervised objectives. Importing a method's file registers it."""

from everlearn.methods import barlow, byol, simclr, vicreg
from everlearn.methods.base import METHODS, Method, Outputs

__all__ = ["METHODS", "Method", "Outputs", "barlow", "byol", "simclr", "vicreg"]
