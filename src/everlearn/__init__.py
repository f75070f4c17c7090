"""Embeddings from unlabeled data that keep improving as more arrives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.boosting.boost import boost
    from everlearn.encoders.embed import embed
    from everlearn.encoders.export import export
    from everlearn.encoders.loading import load
    from everlearn.evaluation.evaluate import evaluate
    from everlearn.indexing.querying import classify, cluster, search
    from everlearn.indexing.upgrading import rollback, upgrade
    from everlearn.indexing.verbs import add, index, relabel, remove
    from everlearn.runs.demonstration import demo
    from everlearn.runs.drifting import drift
    from everlearn.runs.experiments import experiment
    from everlearn.runs.learning import resume, train, update
    from everlearn.segmentation.segment import segment
    from everlearn.web.reporting import report
    from everlearn.web.server import serve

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
    "add": "indexing.verbs",
    "boost": "boosting.boost",
    "classify": "indexing.querying",
    "cluster": "indexing.querying",
    "demo": "runs.demonstration",
    "drift": "runs.drifting",
    "embed": "encoders.embed",
    "evaluate": "evaluation.evaluate",
    "experiment": "runs.experiments",
    "export": "encoders.export",
    "index": "indexing.verbs",
    "load": "encoders.loading",
    "relabel": "indexing.verbs",
    "remove": "indexing.verbs",
    "report": "web.reporting",
    "resume": "runs.learning",
    "rollback": "indexing.upgrading",
    "search": "indexing.querying",
    "segment": "segmentation.segment",
    "serve": "web.server",
    "train": "runs.learning",
    "update": "runs.learning",
    "upgrade": "indexing.upgrading",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'everlearn' has no attribute '{name}'")
        return getattr(import_module(f"everlearn.{_HOMES[name]}"), name)
