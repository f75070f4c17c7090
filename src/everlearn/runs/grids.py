"""Expand options that hold several values into the runs of a sweep.

A value is several if it has one more level of list than its setting takes: `epochs=[1,2]`, or
`views.growth=[[1],[0.5,1]]`. Numbers and choices may also come with commas.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args, get_origin

from everlearn.errors import EverlearnError, UnsuitablePair
from everlearn.methods import METHODS
from everlearn.modalities.image import Preprocessing
from everlearn.progress import log
from everlearn.runs.defaults import Layers, resolve
from everlearn.settings import Settings, flatten, merge
from everlearn.storage import PathLike, digest
from everlearn.strategies import STRATEGIES

IN_EVERY_NAME = ("method", "strategy", "seed")
OPTIONS = ("method_options", "strategy_options")
MOST_RUNS = 10_000
LONGEST_VARIANT = 100


@dataclass(frozen=True)
class Member:
    """One run of a sweep."""

    layers: Layers
    variant: str
    """Its values of the swept settings, but for method, strategy and seed: `epochs=2, tasks=5`."""

    @property
    def name(self) -> str:
        """The name of its folder."""
        settings, plain = self.layers.settings, self.variant.replace(", ", "+")
        safe = re.sub(r"[^\w.=+-]+", "_", plain)[:LONGEST_VARIANT]
        suffix = safe if safe == plain else f"{safe}-{digest(plain)[:6]}"
        return f"{settings.method}-{settings.strategy}-{settings.seed}" + f"-{suffix}" * bool(plain)


def combinations(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Give the options of each run, under their dotted names."""
    flat = flatten(options)
    names = sorted(flat, key=lambda name: (*IN_EVERY_NAME, name).index(name))
    choices = {name: _values(name, flat[name]) for name in names}
    if empty := [name for name in names if not choices[name]]:
        raise EverlearnError(f"The list for '{empty[0]}' is empty. Give it some values.")
    if (count := math.prod(map(len, choices.values()))) > MOST_RUNS:
        raise EverlearnError(f"That is {count:,} runs, and a sweep takes {MOST_RUNS:,}. Split it.")
    return [dict(zip(names, values, strict=True)) for values in product(*choices.values())]


def resolve_members(recipe: PathLike | None, grid: list[dict[str, Any]]) -> dict[str, Member]:
    """Resolve each suitable combination. An option goes only to the components that have it."""
    swept = [n for n in grid[0] if n not in IN_EVERY_NAME and any(o[n] != grid[0][n] for o in grid)]
    members, used = [], set[str]()
    for options in grid:
        general = {n: v for n, v in options.items() if n.partition(".")[0] not in OPTIONS}
        try:
            known = flatten(resolve(recipe, merge({}, general)).settings.model_dump())
        except UnsuitablePair as reason:
            log.warning(f"Left out of the sweep: {reason}")
            continue
        own = general | {name: value for name, value in options.items() if name in known}
        used |= own.keys()
        layers = resolve(recipe, merge({}, own))
        chosen = flatten(layers.settings.model_dump(mode="json"))
        members.append(
            Member(layers, ", ".join(f"{n}={_text(chosen[n])}" for n in swept if n in own))
        )
    if not members:
        raise EverlearnError("None of those methods suits any of those strategies.")
    if unused := grid[0].keys() - used:
        raise EverlearnError(f"Nothing in the sweep has the setting '{min(unused)}'.")
    return {member.name: member for member in members}


def _values(name: str, value: Any) -> list[Any]:
    if not (kinds := _types_of(name)):  # validation will say that it is unknown
        return [value]
    is_text = any(str in (kind, *get_args(kind)) for kind in kinds) and name not in IN_EVERY_NAME
    if isinstance(value, str) and not is_text:
        value = [part.strip() for part in value.split(",")]
    elif _depth(value) <= max(map(_depth_taken, kinds)):
        return [value]
    return list({repr(each): each for each in value}.values())


def _types_of(name: str) -> list[Any]:
    """A setting's type. An option may have one in each component."""
    section, _, field = name.rpartition(".")
    homes: dict[str, list[Any]] = {
        **{key: [entry.annotation] for key, entry in Settings.model_fields.items()},
        "": [Settings],
        "resizing": [Preprocessing],
        "method_options": [METHODS[method].Options for method in METHODS],
        "strategy_options": [STRATEGIES[strategy].Options for strategy in STRATEGIES],
    }
    fields = [getattr(home, "model_fields", {}) for home in homes.get(section, [])]
    return [own[field].annotation for own in fields if field in own]


def _depth(value: Any) -> int:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return 1 + max(map(_depth, value), default=0) if is_list else 0


def _depth_taken(kind: Any) -> int:
    is_list = (get_origin(kind) or kind) in (list, tuple, set, frozenset, Sequence)
    return is_list + max(map(_depth_taken, get_args(kind)), default=0)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
