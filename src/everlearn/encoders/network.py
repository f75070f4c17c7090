"""A frozen backbone, which is built only when it is first needed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from everlearn.errors import EverlearnError
from everlearn.modalities.base import Modality
from everlearn.models.architecture import Profile, StoredBackbone

if TYPE_CHECKING:
    from everlearn.encoders.eager import EagerRuntime
    from everlearn.models.backbone import Backbone


@dataclass
class Network:
    build: Callable[[], "Backbone"]
    """Makes the backbone afresh, with its weights as they are stored."""
    profile: Profile
    inputs: Modality
    """How it reads items, unless an encoder says otherwise."""
    source: str | None = None
    """The name or folder that loads it again. None for a module."""
    revision: str | None = None
    layer: str | None = None
    """The layer whose gradients are wanted, if the user named one."""
    is_storable: bool = True
    _built: "Backbone | None" = None

    @classmethod
    def of(
        cls, build: Callable[[], "Backbone"], source: str | None = None, layer: str | None = None
    ) -> Self:
        backbone = build()
        described = backbone.architecture
        revision = described.revision if described and described.name == source else None
        profile, is_storable = backbone.profile(), described is not None
        return cls(build, profile, backbone.inputs, source, revision, layer, is_storable, backbone)

    @classmethod
    def stored(cls, folder: Path, layer: str | None = None) -> Self:
        """Open what `save` wrote."""
        stored, folder = StoredBackbone.read(folder), folder.resolve()
        build = partial(_load_backbone, folder)
        if stored.profile is None:
            return cls.of(build, str(folder), layer)
        return cls(build, stored.profile, stored.inputs(folder), str(folder), layer=layer)

    @cached_property
    def eager(self) -> "EagerRuntime":
        from everlearn.encoders.eager import EagerRuntime

        backbone, self._built = self._built or self.build(), None
        return EagerRuntime(backbone, self.layer)

    def pool(self, samples: Sequence[np.ndarray], poolings: Collection[str]) -> dict[str, Any]:
        """The named poolings of any number of samples."""
        batches = list(self.inputs.batches(samples, self.eager.batch_scale))
        parts = [
            self.eager(self.inputs.collate([samples[n] for n in b]), poolings) for b in batches
        ]
        order = np.argsort(np.concatenate(batches))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in poolings}

    def save(self, folder: Path) -> None:
        """Write a copy that needs nothing else."""
        from everlearn.encoders.folders import copy_backbone

        if self.source and copy_backbone(Path(self.source), folder):
            return
        backbone = self._built or self.build()
        if backbone.profile().identity != self.profile.identity:
            raise EverlearnError("The model has changed since it was loaded. Load it again.")
        backbone.save(folder)


def _load_backbone(folder: Path) -> "Backbone":
    from everlearn.models.catalog import load_backbone

    return load_backbone(folder)
