"""Embeddings from unlabeled data that keep improving as more arrives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.api.features import *
from everlearn.api.indexes import *
from everlearn.api.learning import *
from everlearn.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.boosting.boost import BoostResult
    from everlearn.data.columns import Columns
    from everlearn.data.opening import Data
    from everlearn.encoders.embed import EmbedResult
    from everlearn.encoders.encoder import Encoder
    from everlearn.encoders.export import ExportResult
    from everlearn.evaluation.evaluate import Evaluation
    from everlearn.indexing.index import Index
    from everlearn.indexing.results import (
        AddResult,
        AuditResult,
        ClassifyResult,
        ClusterResult,
        EditResult,
        ItemsResult,
        MoveResult,
        SearchResult,
    )
    from everlearn.runs.drift import DriftResult
    from everlearn.runs.results import DemoResult, DryRun, ExperimentResult, TrainResult
    from everlearn.runs.run import Run
    from everlearn.runs.sweeps import SweepResult
    from everlearn.segmentation.segment import SegmentResult

# The same types again, by module. Each loads on first use, so that importing stays quick.
_TYPES = {
    "boosting.boost": "BoostResult",
    "data.columns": "Columns",
    "data.opening": "Data",
    "encoders.embed": "EmbedResult",
    "encoders.export": "ExportResult",
    "encoders.loading": "Encoder",
    "evaluation.evaluate": "Evaluation",
    "indexing.index": "Index",
    "indexing.results": (
        "AddResult AuditResult ClassifyResult ClusterResult EditResult ItemsResult MoveResult "
        "SearchResult"
    ),
    "runs.drift": "DriftResult",
    "runs.results": "DemoResult DryRun ExperimentResult TrainResult",
    "runs.run": "Run",
    "runs.sweeps": "SweepResult",
    "segmentation.segment": "SegmentResult",
}

if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _TYPES.items() for name in names.split()}
    _VERBS = [n for n, v in globals().items() if "everlearn.api." in getattr(v, "__module__", "")]
    __all__ = ["EverlearnError", *_VERBS, *_MODULES]

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'everlearn' has no attribute '{name}'")
        return getattr(import_module(f"everlearn.{_MODULES[name]}"), name)
