"""Embeddings from unlabeled data that keep improving as more arrives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.workflows.boosting import boost
    from everlearn.workflows.demonstration import demo
    from everlearn.workflows.drifting import drift
    from everlearn.workflows.embedding import embed
    from everlearn.workflows.evaluating import evaluate
    from everlearn.workflows.experiments import experiment
    from everlearn.workflows.exporting import export
    from everlearn.workflows.indexes import add, index, relabel, remove
    from everlearn.workflows.learning import resume, train, update
    from everlearn.workflows.models import load
    from everlearn.workflows.querying import classify, cluster, search
    from everlearn.workflows.reporting import report
    from everlearn.workflows.segmenting import segment
    from everlearn.workflows.serving import serve
    from everlearn.workflows.upgrading import rollback, upgrade

__all__ = [
    "EverlearnError",
    "add",
    "boost",
    "classify",
    "cluster",
    "demo",
    "drift",
    "embed",
    "evaluate",
    "experiment",
    "export",
    "index",
    "load",
    "relabel",
    "remove",
    "report",
    "resume",
    "rollback",
    "search",
    "segment",
    "serve",
    "train",
    "update",
    "upgrade",
]

# Verbs load on first use, so that `--help` does not wait for torch.
_HOMES = {
    "add": "indexes",
    "boost": "boosting",
    "classify": "querying",
    "cluster": "querying",
    "demo": "demonstration",
    "drift": "drifting",
    "embed": "embedding",
    "evaluate": "evaluating",
    "experiment": "experiments",
    "export": "exporting",
    "index": "indexes",
    "load": "models",
    "relabel": "indexes",
    "remove": "indexes",
    "report": "reporting",
    "resume": "learning",
    "rollback": "upgrading",
    "search": "querying",
    "segment": "segmenting",
    "serve": "serving",
    "train": "learning",
    "update": "learning",
    "upgrade": "upgrading",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'everlearn' has no attribute '{name}'")
        return getattr(import_module(f"everlearn.workflows.{_HOMES[name]}"), name)
