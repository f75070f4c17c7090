"""Resolve every setting of a run, and remember where each value came from.

Settings are layers, and a later layer overrides an earlier one:

1. built-in defaults (settings.py, and each component's `Options`)
2. the method's defaults, then those that it has for pretrained weights and for a ViT
3. the backbone's own recipe, if it has one
4. the user's recipe, after those that it builds on
5. the user's options

What is still unset is filled in for the whole run (`for_network`), then for a task (`for_task`).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch

from everlearn.data.dataset import Dataset
from everlearn.data.decoding import typical_side
from everlearn.errors import EverlearnError, UnsuitablePair
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.modalities.augmentation import VIEWS
from everlearn.modalities.image import ImageModality
from everlearn.models.catalog import describe_pretrained, is_pretrained
from everlearn.ops.distributed.batches import shardable
from everlearn.runs.recipes import packaged_recipe, read_recipes
from everlearn.settings import (
    CLOSED_FORM,
    IMAGENET_MEAN,
    IMAGENET_STD,
    PROJECTION_VIEWS,
    Settings,
    flatten,
    merge,
)
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.footprint import batch_that_fits
from everlearn.training.learner import preprocessing_of

BACKBONE = {"cpu": "widenet", "gpu": "resnet18"}
IMAGES_TO_SEE = {"cpu": 300_000, "gpu": 20_000_000}
LARGEST_SIZE = {"cpu": 64, "gpu": 224}
MOST_EPOCHS = {"cpu": 100, "gpu": 500}
LEAST_STEPS_PER_EPOCH = 8
# From pretrained weights.
ADAPTING_BATCH = {"cpu": 64, "gpu": 256}
ADAPTING_IMAGES = 24_000
ADAPTING_PIXELS = ADAPTING_IMAGES * 64**2  # on a CPU
ADAPTING_VIEW = 112  # on a CPU

ADAPTING_CLIPS = 2000  # on a CPU

TRAINING_ONLY = (
    *("strategy", "epochs", "batch_size", "optimizer", "views", "pair_column", "method_options"),
    *("strategy_options", "trained_blocks", "freeze_statistics", "compile", "tensorboard"),
)
"""Settings that ask for the network itself to be trained."""
FIXED_FOR_A_RUN = (
    "modality",
    *("method", "method_options", "backbone", "stem_padding"),
    *("image_size", "test_resize", "resizing", "mean", "std"),
)


@dataclass(frozen=True)
class Choice:
    name: str
    value: Any
    source: str


@dataclass(frozen=True)
class Layers:
    """Settings as a stack of (source, values), the weakest first."""

    stack: tuple[tuple[str, dict[str, Any]], ...] = ()

    def override(self, source: str, values: Mapping[str, Any]) -> "Layers":
        return Layers((*self.stack, (source, merge({}, values))))

    def fill(self, source: str, values: Mapping[str, Any]) -> "Layers":
        """Add those of `values` that are still unset."""
        known = flatten(self.settings.model_dump())
        return self.override(source, {k: v for k, v in values.items() if known.get(k) is None})

    @property
    def values(self) -> dict[str, Any]:
        return reduce(merge, (values for _, values in self.stack), {})

    @cached_property
    def settings(self) -> Settings:
        """Validate it all, and spell out the options so that later defaults cannot change a run."""
        settings = Settings.parse(self.values)
        for name in settings.views.extra:
            VIEWS[name]  # an unknown one is refused before any work
        if settings.method == CLOSED_FORM:
            return _checked_closed_form(settings)
        method, strategy = METHODS[settings.method], STRATEGIES[settings.strategy]
        if reason := strategy.objection(method):
            raise UnsuitablePair(
                f"--strategy {settings.strategy} makes no sense with --method {settings.method}: "
                f"{reason}. Choose another of either."
            )
        kinds = {"method_options": method.Options, "strategy_options": strategy.Options}
        options = {
            name: kind.parse(getattr(settings, name), f"{name}.").model_dump(mode="json")
            for name, kind in kinds.items()
        }
        return settings.model_copy(update=options)

    def explain(self) -> list[Choice]:
        sources = {name: source for source, values in self.stack for name in flatten(values)}
        chosen = flatten(self.settings.model_dump(mode="json"))
        if self.settings.method == CLOSED_FORM:
            chosen = {k: v for k, v in chosen.items() if not _is_for_training(k)}
        return [Choice(name, v, sources.get(name, "built in")) for name, v in chosen.items()]


def _is_for_training(name: str) -> bool:
    section, _, rest = name.partition(".")
    return section in TRAINING_ONLY and not (section == "views" and rest in PROJECTION_VIEWS)


def _checked_closed_form(settings: Settings) -> Settings:
    chosen, built_in = (flatten(each.model_dump()) for each in (settings, Settings()))
    if settings.modality != "image" and settings.views != Settings().views:
        raise EverlearnError(f"views are for images, not for {settings.modality}.")
    if asked := [n for n in chosen if _is_for_training(n) and chosen[n] != built_in.get(n)]:
        raise EverlearnError(
            f"'{asked[0]}' is for training a network, which the closed form does not do. Leave it "
            "out, or start a run with --method simclr."
        )
    if not (settings.projection.enabled and is_pretrained(str(settings.backbone))):
        raise EverlearnError(
            "The closed form fits a projection to a pretrained --backbone. Name one and keep the "
            "projection, or choose another --method."
        )
    return settings


def given(settings: Mapping[str, Any] | None = None, **named: Any) -> dict[str, Any]:
    """Join free-form settings and the named options that were passed."""
    return merge(merge({}, settings or {}), {k: v for k, v in named.items() if v is not None})


def resolve(recipe: PathLike | None, options: Mapping[str, Any], is_train: bool = False) -> Layers:
    """Stack the layers of a new run. The method and the backbone decide which apply.

    With `is_train`, pretrained weights get the closed form, which experiments do not offer.
    """
    recipes = [] if recipe is None else read_recipes(str(recipe))

    def last(name: str, *layers: Mapping[str, Any]) -> Any:
        return next((str(v[name]) for v in reversed(layers) if v.get(name) is not None), None)

    asked, built_in = [*(r.general for _, r in recipes), options], Settings().model_dump()
    method, named = last("method", built_in, *asked), last("backbone", *asked)
    is_open = not any(n == "method" or _is_for_training(n) for v in asked for n in flatten(v))
    if method == CLOSED_FORM and not is_train:
        raise EverlearnError("An experiment trains networks. Use the closed form through train.")
    if method == CLOSED_FORM or (is_train and is_open and named and is_pretrained(named)):
        layers = Layers().override("pretrained weights", {"method": CLOSED_FORM})
        if named and is_pretrained(named):
            layers = layers.override("the model", {"modality": describe_pretrained(named).modality})
        for name, each in recipes:
            layers = layers.override(f"recipe {name}", each.general)
        return layers.override("you", options)
    layers = Layers().override(f"method {method}", METHODS[method].defaults)
    strategy = last("strategy", built_in, layers.values, *asked)
    in_recipe = last("backbone", *(r.settings_for(method, strategy) for _, r in recipes))
    backbone = last("backbone", options) or in_recipe or BACKBONE[_kind(choose_device())]
    if is_pretrained(backbone):
        layers = layers.override(f"{method} when pretrained", METHODS[method].pretrained_defaults)
        model = describe_pretrained(backbone)
        if model.modality != "image" and not is_train:
            raise EverlearnError(
                f"An experiment takes images, and {backbone} is for {model.modality}."
            )
        layers = layers.override("the model", {"modality": model.modality})
        if model.patch or model.modality != "image":
            own = METHODS[method].transformer_defaults
            layers = layers.override(f"{method} on a pretrained transformer", own)
        strategy = last("strategy", built_in, layers.values, *asked)
    if in_recipe in (None, backbone):  # a recipe written for another network stays as it is
        own = packaged_recipe(backbone).settings_for(method, strategy)
        layers = layers.override(f"backbone {backbone}", own)
        layers = layers.override("the device", {"backbone": backbone} if own else {})
    for name, each in recipes:
        layers = layers.override(f"recipe {name}", each.settings_for(method, strategy))
    return layers.override("you", options)


def resolve_update(requested: Settings, options: Mapping[str, Any]) -> Layers:
    """Stack the layers of an update: what the run was started with, then the options."""
    stored, layers = requested.model_dump(), Layers()
    if requested.method == CLOSED_FORM:
        strategy = requested.strategy
    elif (strategy := str(options.get("strategy", requested.strategy))) != requested.strategy:
        del stored["strategy_options"]
        own = packaged_recipe(requested.backbone).settings_for(requested.method, strategy)
        kept = {"strategy_options": own.get("strategy_options", {})}
        layers = layers.override(f"backbone {requested.backbone}", kept)
    layers = layers.override("the run", stored).override("you", options)
    for name in FIXED_FOR_A_RUN:
        if getattr(layers.settings, name) != getattr(requested, name):
            raise EverlearnError(f"An update cannot change '{name}'. Train a new run instead.")
    if STRATEGIES[strategy].needs_all_data:
        raise EverlearnError(
            f"The strategy '{strategy}' needs the old data too. Pass another --strategy, "
            "or train a new run on all the data."
        )
    return layers


def for_data(layers: Layers, dataset: Dataset) -> Layers:
    """Fill in how a run reads its items. Only images leave a choice."""
    if layers.settings.modality != "image":
        return layers
    layers = for_network(layers, typical_side(dataset), choose_device())
    fitted = ImageModality(preprocessing_of(layers.settings)).fitted_to(dataset).settings
    found = {"resizing.value_range": list(fitted.value_range)} if fitted.value_range else {}
    return layers.fill("the data", found)


def for_network(layers: Layers, typical_side: int, device: torch.device) -> Layers:
    """Fill in the backbone and its preprocessing, which hold for every task of a run."""
    kind = _kind(device)
    layers = layers.fill("the device", {"backbone": BACKBONE[kind]})
    backbone, size = str(layers.settings.backbone), layers.settings.image_size
    if is_pretrained(backbone):
        model = describe_pretrained(backbone)
        own, size = model.preprocessing, size or model.preprocessing.size
        resizing = own.model_dump(exclude={"size", "resize", "mean", "std"})
        chosen = {"image_size": size, "test_resize": round(size * own.resize / own.size)}
        pixels = flatten({"mean": own.mean, "std": own.std, "resizing": resizing})
        layers = layers.fill("the model", chosen | pixels)
        is_trained = layers.settings.method != CLOSED_FORM
        if is_trained and kind == "cpu" and model.takes_any_size and size > ADAPTING_VIEW:
            whole_patches = ADAPTING_VIEW + -ADAPTING_VIEW % (model.patch or 1)
            layers = layers.fill("the device", {"views.size": whole_patches})
    else:
        size = size or min(LARGEST_SIZE[kind], max(32, typical_side // 32 * 32))
        layers = layers.fill("the data and the device", {"image_size": size})
        layers = layers.fill("the image size", {"test_resize": size})
        layers = layers.fill("built in", {"mean": IMAGENET_MEAN, "std": IMAGENET_STD})
    if (layers.settings.test_resize or size) < size:
        raise EverlearnError(f"test_resize must be at least the image size, {size}.")
    return layers


def for_task(layers: Layers, images: int, device: torch.device) -> Layers:
    """Fill in what depends on a task's size. One smaller than a batch gets a smaller batch."""
    if images < 2:
        raise EverlearnError(
            f"A task has {images} readable item(s), and training needs at least 2. Add more data."
        )
    settings, kind = layers.settings, _kind(device)
    if settings.method == CLOSED_FORM:
        return layers
    assert settings.backbone
    batch = next((size for size in (256, 128, 64) if size * LEAST_STEPS_PER_EPOCH <= images), 32)
    batch = min(batch, packaged_recipe(settings.backbone).largest_default_batch)
    batch = batch_that_fits(batch, settings.views.size or settings.image_size, device)
    to_see = IMAGES_TO_SEE[kind]
    if is_pretrained(settings.backbone):
        batch = min(batch, ADAPTING_BATCH[kind])
        to_see = ADAPTING_IMAGES
        if kind == "cpu" and settings.image_size:
            to_see = ADAPTING_PIXELS // (settings.views.size or settings.image_size) ** 2
        elif kind == "cpu" and settings.modality == "audio":
            to_see = ADAPTING_CLIPS
        layers = layers.fill("pretrained weights", {"freeze_statistics": True})
    epochs = min(MOST_EPOCHS[kind], max(1, round(to_see / images)))
    layers = layers.fill("the data and the device", {"batch_size": batch, "epochs": epochs})
    batch = settings.batch_size or batch
    if (fitting := shardable(min(batch, images))) != batch:
        layers = layers.override("cut to fit the data and the devices", {"batch_size": fitting})
    return layers.fill("built in", {"freeze_statistics": False})


def gentle(layers: Layers) -> Layers | None:
    """Slow an update that would overwrite what was learnt from scratch. None if it cannot apply."""
    settings = layers.settings
    if settings.freeze_statistics is not None or is_pretrained(str(settings.backbone)):
        return None
    slow = {"freeze_statistics": True, "optimizer.backbone_lr_scale": 0.1}
    return layers.fill("gentle: few or unfamiliar images", slow)


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "gpu"
