"""Lay a sweep's results out as the papers do: a row a method, a column a strategy."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from html import escape
from statistics import mean, stdev
from typing import ClassVar, Self

from everlearn.runs.results import ExperimentResult

HTML_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Sweep · everlearn</title>
<style>body { font: 15px/1.5 system-ui, sans-serif; margin: 36px; color: #0f172a }
th, td { padding: 6px 16px; border-bottom: 1px solid #e2e8f0 }</style>
<p>Mean ± standard deviation over seeds.</p>
"""


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds. None for one seed."""


@dataclass(frozen=True)
class Cell:
    """The results of one method with one strategy, over its seeds."""

    MEASURES: ClassVar = (
        "average_accuracy",
        "forgetting",
        "forward_transfer",
        "task_aware_accuracy",
        "transfer_accuracy",
    )

    method: str
    strategy: str
    seeds: int
    published: float | None
    average_accuracy: Spread | None
    forgetting: Spread | None
    forward_transfer: Spread | None
    task_aware_accuracy: Spread | None
    transfer_accuracy: Spread | None

    @classmethod
    def of(cls, method: str, strategy: str, seeds: Sequence[ExperimentResult]) -> Self:
        def spread(measure: str) -> Spread | None:
            if None in (values := [getattr(result, measure) for result in seeds]):
                return None
            return Spread(mean(values), stdev(values) if values[1:] else None)

        measures = map(spread, cls.MEASURES)
        return cls(method, strategy, len(seeds), seeds[0].published_accuracy, *measures)

    def text(self, measure: str) -> str:
        if (spread := getattr(self, measure)) is None:
            return "–"
        text = f"{spread.mean:.1f}" + (
            "" if spread.deviation is None else f" ± {spread.deviation:.1f}"
        )
        is_published = self.published is not None and measure == "average_accuracy"
        return f"{text} (paper {self.published:.1f})" if is_published else text


def render_tables(cells: Sequence[Cell], protocol: str) -> dict[str, str]:
    """The text of each file, by its suffix."""
    methods = dict.fromkeys(cell.method for cell in cells)
    strategies = dict.fromkeys(cell.strategy for cell in cells)
    tables = {}
    for measure in Cell.MEASURES:
        if any(getattr(cell, measure) for cell in cells):
            texts = {(cell.method, cell.strategy): cell.text(measure) for cell in cells}
            rows = [[m, *(texts.get((m, s), "–") for s in strategies)] for m in methods]
            # An online probe has learnt nothing of another data set, so transfer is never by one.
            is_transfer = measure == "transfer_accuracy"
            used = protocol.replace("online", "offline") if is_transfer else protocol
            title = f"{measure.replace('_', ' ').capitalize()} by {used}"
            tables[title] = [["method", *strategies], *rows]
    return {
        "md": "\n".join(_markdown(*table) for table in tables.items()),
        "tex": "\n".join(_latex(*table) for table in tables.items()),
        "html": HTML_HEAD + "".join(_html(*table) for table in tables.items()),
        "csv": _csv(cells),
    }


def _markdown(title: str, rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _html(title: str, rows: list[list[str]]) -> str:
    lines = ["".join(f"<td>{escape(text)}</td>" for text in row) for row in rows]
    lines[0] = lines[0].replace("td>", "th>")
    return f"<h2>{escape(title)}</h2><table><tr>{'</tr><tr>'.join(lines)}</tr></table>\n"


def _latex(title: str, rows: list[list[str]]) -> str:
    escapes = str.maketrans({"±": r"$\pm$", "–": "--", **{sign: "\\" + sign for sign in "%_&#$"}})
    header, *body = (" & ".join(text.translate(escapes) for text in row) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{title.translate(escapes)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}", header, r"\hline", *body]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def _csv(cells: Sequence[Cell]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = [name + suffix for name in Cell.MEASURES for suffix in ("", "_deviation")]
    writer.writerow(["method", "strategy", "seeds", "published", *columns])
    for values in map(astuple, cells):
        writer.writerow(
            [*values[:4], *(x for spread in values[4:] for x in spread or (None, None))]
        )
    return text.getvalue()
