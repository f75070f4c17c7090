"""What all backbones from transformers share: loading, and weights under lasting names.

transformers takes seconds to import, so only these functions do.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from everlearn.errors import EverlearnError
from everlearn.hardware import seeded
from everlearn.modalities.base import Modality
from everlearn.models.architecture import Architecture
from everlearn.models.backbone import Backbone
from everlearn.models.hub import downloading
from everlearn.storage import under

TASK_DETAILS = ("id2label", "label2id", "_name_or_path")
ONE_TOWER = ("CLIPVisionModelWithProjection", "ClapAudioModelWithProjection")
"""Classes that AutoModel would load without their projection."""
UNUSED = ("text_model", "text_projection", "decoder", "shared", "masked_spec_embed", "logit_")


class TransformersBackbone(Backbone):
    """A backbone around the library's own model, less the parts that give no vector.

    Its state is under the names of the hub's checkpoints, which every version of transformers
    reads. The names in memory change from one version to the next.
    """

    architecture: Architecture
    processor_class: ClassVar[str]
    core_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, network: Any, inputs: Any, architecture: Architecture) -> None:
        self.core_name = next((n for n in self.core_names if hasattr(network, n)), "")
        if hasattr(network, "encoder") and hasattr(network, "decoder"):
            self.core_name = "encoder"
        super().__init__(trimmed(network, architecture), inputs, architecture)
        self.register_state_dict_post_hook(_to_checkpoint_names)
        self.register_load_state_dict_pre_hook(_from_checkpoint_names)

    @property
    def core(self) -> Any:
        return self.network.get_submodule(self.core_name)

    def check_pooling(self) -> None:
        """Refuse a model whose vector could only be guessed."""

    @classmethod
    def describe(
        cls, model: Any, processor: Any, architecture: Architecture
    ) -> tuple[Modality, Architecture]:
        """How the model's own library reads an item, and pools it."""
        raise NotImplementedError


def trimmed(model: Any, architecture: Architecture) -> Any:
    unused = (*UNUSED, "pooler") if architecture.pooling else UNUSED
    for name, _ in [*model.named_children(), *model.named_parameters(recurse=False)]:
        if name.startswith(unused):
            setattr(model, name, None)
    return model


def _to_checkpoint_names(backbone: Any, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    from transformers.core_model_loading import revert_weight_conversion

    weights = under(prefix := f"{prefix}network.", state)
    _replace(state, prefix, revert_weight_conversion(backbone.network, weights))


def _from_checkpoint_names(backbone: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    network, core = backbone.network, backbone.core_name and f"{backbone.core_name}."
    weights = under(prefix := f"{prefix}network.", state)
    # Format version 1 had an image network as "tower", and only the core of a text network.
    if core and not any(key.startswith((core, "tower.")) for key in weights):
        weights = {core + key: tensor for key, tensor in weights.items()}
    for old, new in (("tower.", core), ("projection.", "visual_projection.")):
        weights = {new + k[len(old) :] if k.startswith(old) else k: t for k, t in weights.items()}
    if weights.keys() != (wanted := network.state_dict().keys()):
        with quiet(), seeded(0):
            converted, report = type(network).from_pretrained(
                None, config=network.config, state_dict=weights, output_loading_info=True
            )
        found = converted.state_dict()
        weights = {key: found[key] for key in wanted - _missing(report)}
    _replace(state, prefix, weights)


def _replace(state: dict[str, Tensor], prefix: str, weights: dict[str, Tensor]) -> None:
    for key in under(prefix, state):
        del state[prefix + key]
    state.update({prefix + key: tensor for key, tensor in weights.items()})


def _missing(report: dict[str, Any]) -> set[str]:
    return {key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")}


def load_config(name: str, revision: str | None = None) -> Any:
    import transformers

    with downloading(name), quiet():
        return transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def load_processor(kind: str, name: str, revision: str | None) -> Any:
    import transformers

    with downloading(name), quiet():
        return getattr(transformers, kind).from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def load_model(name: str, revision: str | None) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    kind = _model_class(load_config(name, revision))
    with downloading(name), quiet(), seeded(0):
        model, report = kind.from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    return model, _missing(report)


def described(config: Any) -> dict[str, Any]:
    """A configuration as it is stored."""
    values = json.loads(config.to_json_string(use_diff=False))
    return {key: values[key] for key in values if key not in TASK_DETAILS}


def blank_model(values: dict[str, Any]) -> Any:
    """A model of a stored configuration, whose weights are yet to be loaded."""
    import transformers
    from transformers.initialization import no_init_weights

    if values["model_type"] not in transformers.CONFIG_MAPPING:
        raise EverlearnError(f"'{values['model_type']}' models need a newer transformers.")
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(dict(values))
    with no_init_weights(), seeded(0), quiet():
        if (kind := _model_class(config)) is transformers.AutoModel:
            return kind.from_config(config, trust_remote_code=False).float()
        return kind(config).float()


def _model_class(config: Any) -> Any:
    import transformers

    named = (name for name in config.architectures or () if name in ONE_TOWER)
    return getattr(transformers, next(named, "AutoModel"))


def unsupported(name: str, reason: str) -> EverlearnError:
    return EverlearnError(
        f"{name or 'The model'} is not supported: {reason}. docs/models.md lists those that are."
    )


@contextmanager
def quiet() -> Iterator[None]:
    """Loading a backbone without its task head is intended, so it needs no report."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
