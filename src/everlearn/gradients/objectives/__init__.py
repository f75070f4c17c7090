"""The losses whose gradients become features. Importing an objective's file registers it."""

from everlearn.gradients.objectives import dino, kl, simclr
from everlearn.gradients.objectives.base import OBJECTIVES, Head, Objective

__all__ = ["OBJECTIVES", "Head", "Objective", "dino", "kl", "simclr"]
