"""What a sentence-transformers model does around its transformer, read as data."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import nn

from everlearn.models.architecture import Architecture, HeadStep
from everlearn.models.hub import downloading
from everlearn.models.transformers_models import unsupported
from everlearn.storage import read_tensors, under

POOLINGS = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "lasttoken": "last",
}
ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}
GENERAL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
VECTOR = "sentence_embedding"


@dataclass(frozen=True)
class SentenceModel:
    name: str
    revision: str | None

    @classmethod
    def find(cls, architecture: Architecture) -> Self | None:
        """The model that an architecture names, or None if it is not from sentence-transformers."""
        model = cls(architecture.name, architecture.revision)
        return model if model.name and model.read("modules.json") else None

    def reading(self) -> dict[str, Any]:
        """Its settings for a TextModality."""
        general, transformer = self.read(GENERAL), self.read(TRANSFORMER)
        if "message" in transformer.get("modality_config", ()):
            raise unsupported(self.name, "it puts texts in a chat template")
        prompts = {name: text for name, text in (general.get("prompts") or {}).items() if text}
        roles = {
            role: next((prompts[name] for name in names if name in prompts), "")
            for role, names in ROLES.items()
        }
        limit = transformer.get("max_seq_length")
        return ({"max_tokens": limit} if limit else {}) | {
            "lower_case": transformer.get("do_lower_case", False),
            "prompt": prompts.get(general.get("default_prompt_name"), ""),
            "role_prompts": roles if any(roles.values()) else {},
            "pool_prompt": all(config.get("include_prompt", True) for *_, config in self._steps()),
        }

    def readout(self) -> dict[str, Any]:
        """Its settings for an Architecture."""
        pooling, head = None, []
        for kind, _, config in self._steps():
            activation = config.get("activation_function", "").rpartition(".")[2]
            reads_vector = config.get("module_input_name", VECTOR) == VECTOR
            is_plain = reads_vector and not config.get("use_residual")
            if kind == "Pooling" and pooling is None:
                flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
                mode = str(config.get("pooling_mode") or "+".join(flags))
                if not (pooling := POOLINGS.get(mode.removeprefix("pooling_mode_"))):
                    raise unsupported(self.name, f"it uses {mode} pooling")
            elif kind == "Normalize" and is_plain:
                head.append(HeadStep(kind="normalize"))
            elif kind == "Dense" and is_plain and activation in ("Tanh", "Identity"):
                shape = {"inputs": config["in_features"], "outputs": config["out_features"]}
                head.append(
                    HeadStep(kind="dense", **shape, bias=config["bias"], tanh=activation == "Tanh")
                )
            else:
                raise unsupported(self.name, f"it has a {kind} step of another kind")
        width = self.read(GENERAL).get("truncate_dim")
        return {"pooling": pooling or "mean", "head": tuple(head), "kept_width": width}

    def load_head(self, head: nn.Module) -> None:
        folders = [folder for kind, folder, _ in self._steps() if kind == "Dense"]
        linears = [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
        for folder, linear in zip(folders, linears, strict=True):
            if not (file := self._fetch(f"{folder}/model.safetensors")):
                raise unsupported(self.name, "its Dense step has no safetensors file")
            linear.load_state_dict(under("linear.", read_tensors(file)))

    def _steps(self) -> list[tuple[str, str, dict[str, Any]]]:
        """The kind, folder and configuration of each step after the transformer."""
        return [
            (s["type"].rpartition(".")[2], s["path"], self.read(f"{s['path']}/config.json"))
            for s in self.read("modules.json")[1:]
        ]

    def read(self, filename: str) -> Any:
        path = self._fetch(filename)
        return json.loads(path.read_bytes()) if path else {}

    def _fetch(self, filename: str) -> Path | None:
        from transformers.utils import cached_file

        with downloading(self.name):
            found = cached_file(
                self.name,
                filename,
                revision=self.revision,
                _raise_exceptions_for_missing_entries=False,
            )
        return Path(found) if found else None
