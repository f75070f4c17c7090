"""Read recipes: YAML files of settings, either a user's or those in this folder."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from everlearn.errors import EverlearnError
from everlearn.methods import METHODS
from everlearn.registry import unknown_name
from everlearn.settings import Section, merge
from everlearn.strategies import STRATEGIES

PACKAGED = {
    entry.name.removesuffix(".yaml"): entry
    for entry in sorted(files(__name__).iterdir(), key=str)
    if entry.name.endswith(".yaml")
}


class Published(Section):
    settings: dict[str, Any]
    """The changes to the recipe that the figures were published for."""
    measure: str = "average_accuracy"
    classes: int = 100
    """Of the data that is scored."""
    figures: dict[str, dict[str, float]]


class Recipe(Section, extra="allow"):
    """A YAML file of settings. Any key but these is a setting."""

    base: str | None = None
    methods: dict[str, "Recipe"] = {}  # noqa: RUF012 - pydantic copies defaults
    strategies: dict[str, "Recipe"] = {}  # noqa: RUF012
    published: tuple[Published, ...] = ()
    largest_default_batch: int = 256
    """Read only from a backbone's own recipe."""

    @property
    def general(self) -> dict[str, Any]:
        return merge({}, self.model_extra or {})

    def settings_for(self, method: str, strategy: str) -> dict[str, Any]:
        values = self.general
        for kind, chosen in (("method", method), ("strategy", strategy)):
            if values.get(kind, chosen) != chosen:  # these were written for another one
                values.pop(f"{kind}_options", None)
        sections = ((STRATEGIES, self.strategies, strategy), (METHODS, self.methods, method))
        for registry, recipes, chosen in sections:
            for name, recipe in recipes.items():
                if registry[name] is registry[chosen]:  # looking it up catches a misspelt name
                    values = merge(values, recipe.settings_for(method, strategy))
        return values


def read_recipes(name: str, may_be_file: bool = True) -> list[tuple[str, Recipe]]:
    """Read a recipe, after the packaged ones that it builds on, each with its name."""
    is_file = may_be_file and Path(name).is_file()
    if not is_file and name not in PACKAGED:
        raise unknown_name("recipe (or YAML file)", name, PACKAGED)
    try:
        content = yaml.safe_load((Path(name) if is_file else PACKAGED[name]).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise EverlearnError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise EverlearnError(f"{name} must hold settings as 'name: value' lines.")
    recipe = Recipe.parse(content)
    return [*(read_recipes(recipe.base, False) if recipe.base else []), (name, recipe)]


@cache
def packaged_recipe(name: str | None) -> Recipe:
    """The packaged recipe of that name, or else an empty one. A backbone's holds its defaults."""
    return read_recipes(name, False)[-1][1] if name in PACKAGED else Recipe()
