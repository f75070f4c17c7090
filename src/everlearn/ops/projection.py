"""The linear map from an encoder's features to its vectors."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. It takes two steps, as gradients are too small to square."""
    vectors = vectors / np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-35)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


@dataclass(frozen=True, eq=False)
class Projection:
    """(x − mean) · matrix, and then perhaps scaled to unit length."""

    mean: np.ndarray
    matrix: np.ndarray
    normalise: bool | np.ndarray = True

    @classmethod
    def along(
        cls,
        mean: np.ndarray,
        directions: np.ndarray,
        scales: np.ndarray,
        keep_rest: bool,
        normalise: bool,
    ) -> Self:
        """Scale along some orthonormal directions. The rest of the space is dropped or kept."""
        if keep_rest:
            rest = np.eye(len(mean), dtype=np.float32)
            return cls(mean, rest + (directions * (scales - 1)) @ directions.T, normalise)
        return cls(mean, directions * scales, normalise)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        vectors = (features - self.mean) @ self.matrix
        return unit(vectors) if self.normalise else vectors

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def arrays(self) -> dict[str, np.ndarray]:
        """What is stored. They are also the arguments that make it again."""
        return {"mean": self.mean, "matrix": self.matrix, "normalise": np.asarray(self.normalise)}

    @cached_property
    def identity(self) -> str:
        content = b"".join(array.tobytes() for array in self.arrays().values())
        return hashlib.sha256(content).hexdigest()
