"""The map from an encoder's features to its vectors."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

FAMILIAR, STRANGE = 1.7, 2.7
"""Squared distances from learnt data, in units of its own variance, between which a projection
gives way to the model's own vector."""


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. It takes two steps, as gradients are too small to square."""
    return _unit(vectors / np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-35))


def _unit(vectors: Any) -> Any:
    return vectors / (vectors * vectors).sum(-1)[..., None].clip(1e-24) ** 0.5


@dataclass(frozen=True, eq=False)
class Projection:
    """(x − mean) · matrix + offset, and then usually scaled to unit length.

    With `centres`, it knows what data it was fitted on. The model's own vector, which the
    features start with, then goes beside the result, and takes over for items unlike that data.
    """

    mean: np.ndarray
    matrix: np.ndarray
    normalise: bool | np.ndarray = True
    offset: np.ndarray | None = None
    centres: np.ndarray | None = None
    """The mean features of each task."""
    precisions: np.ndarray | None = None
    """For each task, the weight of each feature in the distance from its centre."""
    own_weights: np.ndarray | None = None
    """The weight of each number of the model's own vector."""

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

    def __call__(self, features: Any, library: Any = np) -> Any:
        """`library` is that of the arrays: NumPy, or torch after `converted`."""
        vectors = (features - self.mean) @ self.matrix
        if self.offset is not None:
            vectors = vectors + self.offset
        if (
            self.centres is not None
            and self.precisions is not None
            and self.own_weights is not None
        ):
            centres, precisions = self.centres, self.precisions
            distances = (features * features) @ precisions.T - 2 * features @ (
                centres * precisions
            ).T
            nearest = library.amin(distances + (centres * centres * precisions).sum(1), 1)[:, None]
            trust = ((STRANGE - nearest) / (STRANGE - FAMILIAR)).clip(0, 1) ** 2
            own = features[:, : len(self.own_weights)] * (self.own_weights + 1 - trust)
            vectors = library.concatenate([trust * _unit(vectors), own], 1)
        return _unit(vectors) if self.normalise else vectors

    @property
    def width(self) -> int:
        return self.matrix.shape[1] + (0 if self.own_weights is None else len(self.own_weights))

    def arrays(self) -> dict[str, np.ndarray]:
        """What is stored. They are also the arguments that make it again."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    def converted(self, convert: Any) -> Self:
        arrays = {name: convert(a) for name, a in self.arrays().items() if name != "normalise"}
        return replace(self, **arrays)

    @cached_property
    def identity(self) -> str:
        content = b"".join(array.tobytes() for array in self.arrays().values())
        return hashlib.sha256(content).hexdigest()
