"""demo: the main job, on data that needs no download."""

from dataclasses import dataclass
from pathlib import Path

from everlearn.runs.experiments import experiment
from everlearn.runs.results import ExperimentResult
from everlearn.storage import PathLike
from everlearn.web.reporting import report


@dataclass(frozen=True)
class DemoResult(ExperimentResult):
    report: Path


def demo(out: PathLike = "runs/demo", *, overwrite: bool = False) -> DemoResult:
    """Learn handwritten digits two at a time without labels, and write the report."""
    result = experiment("demo", "digits", "digits", out, overwrite=overwrite)
    return DemoResult(**vars(result), report=report(result.run))
