"""A frozen backbone, which is built only when it is first needed, and the choice of its runtime."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from everlearn.encoders import graph
from everlearn.encoders.graph import GraphRuntime
from everlearn.errors import EverlearnError
from everlearn.modalities.base import Modality
from everlearn.models.architecture import Profile, StoredBackbone
from everlearn.storage import digest

if TYPE_CHECKING:
    from everlearn.encoders.eager import EagerRuntime
    from everlearn.models.backbone import Backbone

# What a graph costs, as the multiply-adds on which one thread wins that time back.
COST_TO_TRACE, COST_PER_WEIGHT = 7e11, 1e4
SHARE_TO_OPEN = 0.25
"""One that is in the cache costs this share of that."""
CHANGED = "The model has changed since it was loaded. Load it again."
ONE_AT_A_TIME = RLock()
"""A pass puts hooks on layers, which would catch another thread's pass too."""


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
    int8_ranges: dict[str, np.ndarray] = field(default_factory=dict)
    """The range of the inputs of each product that is rounded to 8 bits."""
    may_trace: bool = True

    def __post_init__(self) -> None:
        self._graphs: dict[tuple[Any, ...], GraphRuntime | None] = {}
        self._expected, self._seen = 0.0, 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_graphs": {}}

    @classmethod
    def of(
        cls, build: Callable[[], "Backbone"], source: str | None = None, layer: str | None = None
    ) -> Self:
        backbone = build()
        described = backbone.architecture
        revision = described.revision if described and described.name == source else None
        profile, is_storable = backbone.profile(), described is not None
        build = partial(_rebuild, build, profile.identity)
        return cls(build, profile, backbone.inputs, source, revision, layer, is_storable, backbone)

    @classmethod
    def stored(cls, folder: Path, layer: str | None = None) -> Self:
        """Open what `save` wrote."""
        stored, folder = StoredBackbone.read(folder), folder.resolve()
        build = partial(_load_backbone, folder, stored.profile)
        if stored.profile is None:
            return cls.of(build, str(folder), layer)
        return cls(build, stored.profile, stored.inputs(folder), str(folder), layer=layer)

    @cached_property
    def eager(self) -> "EagerRuntime":
        from everlearn.encoders.eager import EagerRuntime

        return EagerRuntime(self._take_backbone(), self.layer)

    @cached_property
    def identity(self) -> str:
        rounding = [f"{name} {ranges.tobytes().hex()}" for name, ranges in self.int8_ranges.items()]
        return (
            digest(self.profile.identity, *sorted(rounding)) if rounding else self.profile.identity
        )

    def in_int8(self, ranges: dict[str, np.ndarray]) -> Self:
        return replace(self, int8_ranges=ranges, _built=None)

    def expect(self, count: float) -> None:
        """Say that so many items are coming, which may make a graph worth its cost."""
        self._expected += count

    def pool(self, samples: Sequence[np.ndarray], poolings: Collection[str]) -> dict[str, Any]:
        """The named poolings of any number of samples."""
        with ONE_AT_A_TIME:
            self._seen += len(samples)
            runtime = self.open_graph(samples, names := sorted(poolings))
            scale = graph.BATCH_SCALE if runtime else self.eager.batch_scale
            groups = list(self.inputs.batches(samples, scale))
            batches = [self.inputs.collate([samples[n] for n in group]) for group in groups]
            answers = runtime(batches) if runtime else [None] * len(batches)
            parts = [
                dict(zip(names, outputs, strict=True)) if outputs else self.eager(batch, names)
                for batch, outputs in zip(batches, answers, strict=True)
            ]
        order = np.argsort(np.concatenate(groups))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in poolings}

    def open_graph(
        self, samples: Sequence[np.ndarray], poolings: Collection[str]
    ) -> GraphRuntime | None:
        """Open or trace a graph for such samples, if that saves more time than it costs."""
        if not (self.may_trace and self.is_storable) or graph.chosen_runtime() == "torch":
            return None
        names, shape = sorted(poolings), samples[0].shape if samples[0].ndim > 1 else ()
        if (key := (*names, shape)) not in self._graphs:
            folder = graph.graph_folder(self.identity, self.inputs.identity, *map(str, key))
            if not _pays(self._worth_of_graph(samples, names), folder.exists()):
                return None
            self._graphs[key] = self._open_or_trace(folder, samples, names)
        return self._graphs[key]

    def _worth_of_graph(self, samples: Sequence[np.ndarray], poolings: Collection[str]) -> float:
        """The time that it would save, over the time to trace it."""
        if self.int8_ranges or graph.chosen_runtime() == "openvino":
            return np.inf
        depths = [int(name.partition("@")[2] or self.profile.stages) for name in poolings]
        share = (max(depths) + 1) / (self.profile.stages + 1)
        length = sum(map(self.inputs.length, samples)) / len(samples)
        work = max(self._expected, self._seen) * length * self.profile.multiply_adds * share
        return (
            work / graph.thread_count() / (COST_TO_TRACE + COST_PER_WEIGHT * self.profile.weights)
        )

    def _open_or_trace(
        self, folder: Path, samples: Sequence[np.ndarray], poolings: Sequence[str]
    ) -> GraphRuntime | None:
        # A graph in the cache shows that the CPU was used, but torch may know of a GPU now.
        if not folder.exists() or "torch" in sys.modules or graph.may_have_gpu():
            from everlearn.hardware import choose_device

            if choose_device().type != "cpu":
                return None
        if not folder.exists():
            from everlearn.encoders.tracing import prepare_graph

            backbone = self._take_backbone()
            with suppress(OSError, EverlearnError):  # torch needs no cache
                prepare_graph(backbone, poolings, samples, folder)
        return GraphRuntime.open(folder)

    def _take_backbone(self) -> "Backbone":
        """One that the caller may change."""
        from everlearn.models.int8 import quantise

        backbone, self._built = self._built or self.build(), None
        quantise(backbone, self.int8_ranges)
        return backbone

    def save(self, folder: Path) -> None:
        """Write a copy that needs nothing else."""
        from everlearn.encoders.folders import copy_backbone

        if self.source and copy_backbone(Path(self.source), folder):
            return
        (self._built or self.build()).save(folder)


def _pays(worth: float, is_cached: bool) -> bool:
    if is_cached:  # it opens sooner than torch starts
        return worth >= SHARE_TO_OPEN or "torch" not in sys.modules
    return worth >= 1


def _rebuild(build: Callable[[], "Backbone"], identity: str) -> "Backbone":
    if (backbone := build()).profile().identity != identity:
        raise EverlearnError(CHANGED)
    return backbone


def _load_backbone(folder: Path, profile: Profile | None) -> "Backbone":
    from everlearn.models.catalog import load_backbone

    if StoredBackbone.read(folder).profile != profile:
        raise EverlearnError(CHANGED)
    return load_backbone(folder)
