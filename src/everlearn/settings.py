"""Every setting of a run. Methods and strategies keep their own options beside their code."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from everlearn.errors import EverlearnError

Probability = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=2, le=65536)]
Side = Annotated[int, Field(ge=16, le=1024)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Colour = tuple[float, float, float]

CLOSED_FORM = "closed-form"
"""The method that trains no network, and only fits the projection."""
UNLIKE_DOMAINS = "unlike-domains"
"""The scenario in which each task is a data set with classes of its own."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Section(BaseModel):
    """A group of validated values that cannot change, and that refuses unknown names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate what a user wrote, and explain the first thing wrong with it."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = prefix + ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                message = f"Unknown setting '{name}'. The settings are listed in docs/reference.md."
            elif problem["type"] == "missing":
                message = f"Setting '{name}' is missing."
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                message = f"Setting '{name}' cannot be {problem['input']!r}: {reason}."
            raise EverlearnError(message) from None


class ViewSettings(Section):
    """Augmentation. A pair holds the chance for the first view and for the second."""

    size: Side | None = None
    """Unset: the image size."""
    growth: Annotated[tuple[Share, ...], Field(min_length=1, max_length=8)] = (1.0,)
    """The share of that size which each equal part of a task trains at."""
    crop_area: tuple[Probability, Probability] = (0.4, 1.0)
    jitter: Probability = 0.8
    brightness: Probability = 0.4
    contrast: Probability = 0.4
    saturation: Probability = 0.2
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    grey: Probability = 0.1
    blur: tuple[Probability, Probability] = (0.0, 0.0)
    solarise: tuple[Probability, Probability] = (0.0, 0.0)
    flip: Probability = 0.5
    vertical_flip: Probability = 0.0
    rotate: Probability = 0.0
    rotate_degrees: Annotated[float, Field(gt=0, le=180)] = 180.0
    """The largest angle, either way."""
    extra: tuple[str, ...] = ()
    """The names of registered changes, which are made last."""
    small_crops: Annotated[int, Field(ge=0, le=32)] = 0
    small_crop_area: tuple[Probability, Probability] = (0.05, 0.4)
    small_crop_side: Share = 3 / 7
    """As a share of the image size: 96 px for 224."""

    @model_validator(mode="after")
    def _check_area(self) -> Self:
        if not all(0 < least <= most for least, most in (self.crop_area, self.small_crop_area)):
            raise ValueError("crop_area must be [least, most], both above 0")
        return self


PROJECTION_VIEWS = {"flip", "vertical_flip", "rotate", "rotate_degrees", "extra"}
"""The view settings that a projection's views follow too."""


class OptimizerSettings(Section):
    name: Literal["adamw", "lars", "muon", "sgd"] = "adamw"
    lr: Positive = 1e-3
    """The peak rate at batch size 256."""
    weight_decay: NonNegative = 0.05
    backbone_lr_scale: NonNegative | None = None
    muon_lr_scale: Positive = 70.0
    """For convolutions. Muon leaves all other weights to AdamW."""
    warmup_epochs: NonNegative | None = None
    """Unset: a twentieth of the task."""
    initial_lr: NonNegative = 0.0
    final_lr: NonNegative = 0.0
    final_lr_share: Probability = 0.0
    """Of the peak, whatever the batch. The higher of the two final rates holds."""
    interval: Literal["step", "epoch"] = "step"
    trust: Positive = 0.02
    clip: bool = True
    decay_first: bool = False
    """LARS as VICReg's authors write it: the ratio is to the norm of gradient plus decay."""
    exclude_vectors: bool = True
    """Biases and norms get no decay and no LARS scaling."""


class ProbeSettings(Section):
    """The probes that train by SGD. The online one takes only `lr` from here."""

    lr: Positive = 0.1
    backbone_lr: Positive = 0.01
    """For fine-tuning."""
    epochs: Count = 100
    batch_size: Count = 256
    weight_decay: NonNegative = 0.0
    cosine: bool = False


class Vote(Section):
    """How the k nearest neighbours choose a class."""

    k: Count = 20
    temperature: Positive | None = None
    """Weigh each by exp(cosine / temperature). Unset, they count equally."""
    metric: Literal["cosine", "euclidean"] = "cosine"

    def __str__(self) -> str:
        weights = f"weighted at {self.temperature:g}" if self.temperature else "unweighted"
        return f"k = {self.k}, {self.metric}, {weights}"


class ProjectionSettings(Section):
    """The projection that every version ends with."""

    enabled: bool = True
    width: Annotated[int, Field(ge=2, le=4096)] | None = None
    """The number of its axes. Unset: 384, and more with each update."""
    own_weight: NonNegative | None = None
    """How much of the model's own vector goes beside it. Unset: the data decides."""
    labels: bool = False
    """Let items with the same label belong together."""


class Settings(Section):
    """How a run trains. runs/defaults.py fills in whatever is left as None."""

    method: str = "simclr"
    strategy: str = "cassle"
    backbone: str | None = None
    modality: Literal["image", "text", "audio"] = "image"
    """That of the backbone."""
    backbone_config: dict[str, Any] | None = None
    """Only in runs of format version 1. Version 0 of a run holds the same."""
    stem_padding: Literal[1, 2] = 1
    image_size: Side | None = None
    test_resize: Annotated[int, Field(ge=16, le=2048)] | None = None
    resizing: dict[str, Any] = {}
    """The rest of a pretrained model's preprocessing: its filter, and whether it squashes."""
    mean: Colour | None = None
    std: tuple[Positive, Positive, Positive] | None = None
    freeze_statistics: bool | None = None
    trained_blocks: Annotated[int, Field(ge=0)] | None = None
    """Train only the last so many of the backbone's blocks. 0 trains all of it."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=65536)] | None = None
    seed: Seed = 0
    checkpoint_seconds: NonNegative = 30.0
    cache: str | None = None
    """A folder that keeps decoded images from one command to the next."""
    tensorboard: bool = False
    compile: bool = False
    optimizer: OptimizerSettings = OptimizerSettings()
    projection: ProjectionSettings = ProjectionSettings()
    views: ViewSettings = ViewSettings()
    method_options: dict[str, Any] = {}
    strategy_options: dict[str, Any] = {}
    pair_column: str | None = None
    """A table's column with each image's partner, which its second view is then drawn from."""

    scenario: Literal["class", "data", "domain", "unlike-domains"] = "class"
    tasks: Annotated[int, Field(ge=1, le=1000)] | None = None
    task_fraction: Share = 1.0
    """The share of each class that tasks train on. Probes still see it all."""
    domains: list[str] | None = None
    """The order to learn domains in. Unset: by name."""
    protocol: Literal["linear", "knn", "vectors", "online", "augmented", "finetune"] = "linear"
    probe: ProbeSettings = ProbeSettings()
    shots: Count | None = None
    label_fraction: Share = 1.0
    score_every_task: bool = True


SCORING = {"protocol", "probe", "shots", "label_fraction"}
"""The settings for scoring an experiment. Unless the probe is online, they change no weights."""


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `base`, section by section. A key may be dotted: `optimizer.lr`."""
    merged = dict(base)
    for key, value in changes.items():
        name, _, rest = str(key).partition(".")
        if rest:
            value = {rest: value}
        if _is_section(name, value):
            below = merged.get(name)
            value = merge(below if isinstance(below, Mapping) else {}, value)
        merged[name] = value
    return merged


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give every setting under its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_section = _is_section(name, value)
        flat |= flatten(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return flat


def _is_section(name: str, value: Any) -> bool:
    """Whether a value holds settings. A model's config does not: its keys may hold dots."""
    return isinstance(value, Mapping) and name != "backbone_config"
