"""Settings as the user asked for them: the method's defaults, then the recipe, then options."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from everlearn.errors import EverlearnError
from everlearn.methods import METHODS
from everlearn.registry import unknown_name
from everlearn.settings import Settings, merge
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES

PACKAGED = {
    entry.name.removesuffix(".yaml"): entry
    for entry in files("everlearn.recipes").iterdir()
    if entry.name.endswith(".yaml")
}


def given(settings: Mapping[str, Any] | None, **options: Any) -> dict[str, Any]:
    """Free-form settings and the named options that were passed, as one set of changes."""
    named = {name: value for name, value in options.items() if value is not None}
    return merge(merge({}, settings or {}), named)


def load_settings(recipe: PathLike | None, changes: Mapping[str, Any]) -> Settings:
    layers = _read(str(recipe)) if recipe is not None else []

    def final(name: str) -> str:
        chosen = [layer[name] for layer in [*layers, changes] if name in layer]
        return str(chosen[-1] if chosen else Settings.model_fields[name].default)

    method, strategy = final("method"), final("strategy")
    values = merge({}, METHODS[method].defaults)
    for layer in layers:
        own = {"method": layer.pop("methods", {}), "strategy": layer.pop("strategies", {})}
        for kind, chosen in (("method", method), ("strategy", strategy)):
            if layer.get(kind, chosen) != chosen:  # these were written for another one
                layer.pop(f"{kind}_options", None)
        values = merge(values, layer)
        values = merge(
            merge(values, own["method"].get(method, {})), own["strategy"].get(strategy, {})
        )
    return checked(merge(values, changes))


def checked(values: Mapping[str, Any]) -> Settings:
    """Validate everything, and spell out the options so that later defaults cannot change a run."""
    settings = Settings.parse(values)
    method = METHODS[settings.method].Options.parse(settings.method_options, "method_options.")
    strategy = STRATEGIES[settings.strategy].Options.parse(
        settings.strategy_options, "strategy_options."
    )
    options = {"method_options": method, "strategy_options": strategy}
    return settings.model_copy(
        update={name: section.model_dump(mode="json") for name, section in options.items()}
    )


def _read(recipe: str, may_be_file: bool = True) -> list[dict[str, Any]]:
    """The recipe, after the packaged ones that it builds on."""
    is_file = may_be_file and Path(recipe).is_file()
    if not is_file and recipe not in PACKAGED:
        raise unknown_name("recipe (or YAML file)", recipe, PACKAGED)
    try:
        layer = yaml.safe_load((Path(recipe) if is_file else PACKAGED[recipe]).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise EverlearnError(
            f"{recipe} is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    tables = (
        [layer.get(key, {}) for key in ("methods", "strategies")]
        if isinstance(layer, dict)
        else [None]
    )
    if not all(
        isinstance(t, dict) and all(isinstance(v, dict) for v in t.values()) for t in tables
    ):
        raise EverlearnError(f"{recipe} must hold settings as 'name: value' lines.")
    base = layer.pop("base", None)
    return [*(_read(str(base), may_be_file=False) if base else []), layer]
