"""One chart of accuracy across experiments, as a file for a paper or a slide."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from everlearn import storage
from everlearn.errors import EverlearnError
from everlearn.runs.folder import RunFolder
from everlearn.runs.results import ExperimentResult, experiment_result
from everlearn.runs.sweeps import SWEEP_FORMAT, runs_by_cell
from everlearn.storage import PathLike, as_path
from everlearn.web.charts import PALETTE

SUFFIXES = (".pdf", ".png", ".svg")
STYLE: Any = {
    "text.parse_math": False,  # a name with $ in it is text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@matplotlib.rc_context(STYLE)
def write_chart(runs: Sequence[PathLike], out: Path, overwrite: bool) -> Path:
    storage.check_output(out, overwrite)
    figure = draw(_results(runs))
    with storage.atomic(out) as draft:
        figure.savefig(draft, format=out.suffix[1:].lower(), dpi=200, bbox_inches="tight")
    return out


def draw(lines: dict[str, list[ExperimentResult]]) -> Figure:
    """Draw each line's mean over its seeds, in a band of one standard deviation."""
    axes = (figure := Figure((5.2, 3.2))).subplots()
    protocols = {seeds[0].protocol_description for seeds in lines.values()}
    styles, drawn = list(product("os^Dv", PALETTE)), []
    longest = max(seeds[0].versions[-1] for seeds in lines.values())
    for number, seeds in enumerate(lines.values()):
        marker, colour = styles[number % len(styles)]
        has_start = all(seed.random_accuracy for seed in seeds)
        versions = [0] * has_start + seeds[0].versions
        matrices: Any = [[s.random_accuracy] * has_start + s.accuracy_matrix for s in seeds]
        scores = np.mean(matrices, axis=2)
        style = {"marker": marker, "markersize": 4}
        if versions[-1] == 1 < longest:  # one task, as in joint training, is a level to reach
            versions, scores, style = [0, longest], scores[:, [-1, -1]], {"linestyle": "--"}
        mean = scores.mean(0)
        drawn += axes.plot(versions, mean, color=colour, **style)  # type: ignore[arg-type]
        if len(seeds) > 1:
            spread = scores.std(0, ddof=1)
            axes.fill_between(
                versions, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0
            )
    names = list(lines)
    if len(protocols) > 1:
        names = [f"{name}, by {seeds[0].protocol_description}" for name, seeds in lines.items()]
    else:
        axes.set_title(f"By {protocols.pop()}", fontsize=9)
    axes.set(xlabel="Version (0 is untrained)", ylabel="Average accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _results(runs: Sequence[PathLike]) -> dict[str, list[ExperimentResult]]:
    """A line for each run, and one for each cell of a sweep that has a finished run."""
    folders = list(map(as_path, runs))
    lines: dict[str, list[ExperimentResult]] = {}
    is_named_alike = len({folder.resolve().name for folder in folders}) < len(folders)
    for folder in folders:
        name = str(folder) if is_named_alike else folder.resolve().name
        if SWEEP_FORMAT.holds(folder):
            prefix = f"{name}: " * (len(folders) > 1)
            own = {prefix + cell: seeds for cell, seeds in runs_by_cell(folder).items()}
        else:
            own = {name: [RunFolder.open(folder)]}
        scored = {label: [r for r in seeds if r.is_scored(r.plan)] for label, seeds in own.items()}
        if not any(scored.values()):
            raise EverlearnError(
                f"{folder} holds no finished experiment, so it has no accuracies to chart. "
                "Resume it, or write a .html report."
            )
        lines |= {
            label: list(map(experiment_result, seeds)) for label, seeds in scored.items() if seeds
        }
    if not lines:
        raise EverlearnError("Name at least one run to chart.")
    return lines
