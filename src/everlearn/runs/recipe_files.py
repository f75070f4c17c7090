"""Settings as the user asked for them: the method's defaults, then the recipe, then options."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from everlearn.data.scenarios import DEFAULT_TASKS
from everlearn.errors import EverlearnError, UnsuitablePair
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.models.backbone import describe_pretrained, is_pretrained
from everlearn.registry import unknown_name
from everlearn.runs.automatic import default_backbone
from everlearn.settings import Section, Settings, merge
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES

PACKAGED = {
    entry.name.removesuffix(".yaml"): entry
    for entry in sorted((files("everlearn.runs") / "recipes").iterdir(), key=str)
    if entry.name.endswith(".yaml")
}


class Published(Section):
    settings: dict[str, Any]
    """The changes to the recipe that the figures were published for."""
    classes: int = 100
    figures: dict[str, dict[str, float]]


class Layer(Section, extra="allow"):
    """One recipe file. Its other keys are settings."""

    base: str | None = None
    methods: dict[str, "Layer"] = {}  # noqa: RUF012 - pydantic copies defaults
    strategies: dict[str, "Layer"] = {}  # noqa: RUF012
    published: tuple[Published, ...] = ()

    @property
    def general(self) -> dict[str, Any]:
        return merge({}, self.model_extra or {})

    def settings_for(self, method: str, strategy: str) -> dict[str, Any]:
        values = self.general
        for kind, chosen in (("method", method), ("strategy", strategy)):
            if values.get(kind, chosen) != chosen:  # these were written for another one
                values.pop(f"{kind}_options", None)
        for registry, special, chosen in (
            (STRATEGIES, self.strategies, strategy),
            (METHODS, self.methods, method),
        ):
            for name, layer in special.items():
                if registry[name] is registry[chosen]:  # looking it up catches a misspelt name
                    values = merge(values, layer.settings_for(method, strategy))
        return values


def given(settings: Mapping[str, Any] | None, **options: Any) -> dict[str, Any]:
    """Free-form settings and the named options that were passed, as one set of changes."""
    named = {name: value for name, value in options.items() if value is not None}
    return merge(merge({}, settings or {}), named)


def load_settings(recipe: PathLike | None, changes: Mapping[str, Any]) -> Settings:
    layers = _read(str(recipe)) if recipe is not None else []

    def final(name: str, defaults: Mapping[str, Any]) -> str:
        sources = [defaults, *(layer.general for layer in layers), changes]
        chosen = [source[name] for source in sources if source.get(name) is not None]
        return str(chosen[-1] if chosen else Settings.model_fields[name].default)

    method = final("method", {})
    values = merge({}, METHODS[method].defaults)
    own = [
        layer.settings_for(method, final("strategy", values)).get("backbone") for layer in layers
    ]
    named = next(filter(None, reversed(own)), None)
    backbone = str(changes.get("backbone") or named or default_backbone(choose_device()))
    if is_pretrained(backbone):
        values = merge(values, METHODS[method].pretrained_defaults)
        if describe_pretrained(backbone).patch:
            values = merge(values, METHODS[method].vit_defaults)
    elif backbone == "widenet" and named in (None, backbone):
        layers = _read("widenet", may_be_file=False) + layers
    strategy = final("strategy", values)
    for layer in layers:
        values = merge(values, layer.settings_for(method, strategy))
    return checked(merge(values, changes))


def default_strategy_options(settings: Settings, strategy: str) -> dict[str, Any]:
    """For a run that changes to `strategy`."""
    if settings.backbone != "widenet":
        return {}
    chosen = {"backbone": settings.backbone, "method": settings.method, "strategy": strategy}
    return load_settings(None, chosen).strategy_options


def checked(values: Mapping[str, Any]) -> Settings:
    """Validate everything, and spell out the options so that later defaults cannot change a run."""
    settings = Settings.parse(values)
    method, strategy = METHODS[settings.method], STRATEGIES[settings.strategy]
    if reason := strategy.objection(method):
        raise UnsuitablePair(
            f"--strategy {settings.strategy} makes no sense with --method {settings.method}: "
            f"{reason}. Choose another of either."
        )
    options = {
        name: kind.parse(getattr(settings, name), f"{name}.").model_dump(mode="json")
        for name, kind in (
            ("method_options", method.Options),
            ("strategy_options", strategy.Options),
        )
    }
    return settings.model_copy(update=options)


def published_figure(recipe: str, settings: Settings, classes: int) -> float | None:
    """The paper's figure, if these settings are the ones that it ran and the data looks right."""

    def essence(of: Settings) -> Settings:
        idle = {"seed": 0, "checkpoint_seconds": 0, "cache": None, "tensorboard": False}
        return of.model_copy(update=idle | {"compile": False, "tasks": of.tasks or DEFAULT_TASKS})

    pair = {"method": settings.method, "strategy": settings.strategy}
    for entry in _read(recipe, may_be_file=False)[-1].published if recipe in PACKAGED else ():
        figure = entry.figures.get(settings.method, {}).get(settings.strategy)
        if (
            figure
            and classes == entry.classes
            and essence(load_settings(recipe, entry.settings | pair)) == essence(settings)
        ):
            return figure
    return None


def _read(recipe: str, may_be_file: bool = True) -> list[Layer]:
    """The recipe, after the packaged ones that it builds on."""
    is_file = may_be_file and Path(recipe).is_file()
    if not is_file and recipe not in PACKAGED:
        raise unknown_name("recipe (or YAML file)", recipe, PACKAGED)
    try:
        content = yaml.safe_load((Path(recipe) if is_file else PACKAGED[recipe]).read_bytes()) or {}
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise EverlearnError(f"{recipe} is not valid YAML: {reason}") from None
    if not isinstance(content, dict):
        raise EverlearnError(f"{recipe} must hold settings as 'name: value' lines.")
    layer = Layer.parse(content)
    return [*(_read(layer.base, may_be_file=False) if layer.base else []), layer]
