"""Embeddings from unlabeled data that keep improving as more arrives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.workflows.boosting import boost
    from everlearn.workflows.demonstration import demo
    from everlearn.workflows.embedding import embed
    from everlearn.workflows.evaluating import evaluate
    from everlearn.workflows.experiments import experiment
    from everlearn.workflows.learning import resume, train, update
    from everlearn.workflows.models import load
    from everlearn.workflows.reporting import report

__all__ = [
    "EverlearnError",
    "boost",
    "demo",
    "embed",
    "evaluate",
    "experiment",
    "load",
    "report",
    "resume",
    "train",
    "update",
]

# Verbs load on first use, so that `--help` does not wait for torch.
_HOMES = {
    "boost": "boosting",
    "demo": "demonstration",
    "embed": "embedding",
    "evaluate": "evaluating",
    "experiment": "experiments",
    "load": "models",
    "report": "reporting",
    "resume": "learning",
    "train": "learning",
    "update": "learning",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'everlearn' has no attribute '{name}'")
        return getattr(import_module(f"everlearn.workflows.{_HOMES[name]}"), name)
