"""Lay a sweep's results out as the papers do: a row a method, a column a strategy."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from html import escape
from statistics import mean, stdev
from typing import Any, ClassVar, Self

from everlearn.runs.results import ExperimentResult

ABSENT, UNTRAINED = "–", "untrained"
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

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self | None:
        return None if None in values else cls(mean(values), stdev(values) if values[1:] else None)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclass(frozen=True)
class Cell:
    """The results of one method with one strategy and one variant, over its seeds."""

    MEASURES: ClassVar = (
        "average_accuracy",
        "forgetting",
        "forward_transfer",
        "task_aware_accuracy",
        "transfer_accuracy",
        "linear_accuracy",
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
    linear_accuracy: Spread | None = None
    variant: str = ""
    """Its values of any other swept settings."""
    features: int | None = None
    linear_features: int | None = None
    untrained: dict[str, Spread] = field(default_factory=dict)
    """The measures of version 0."""
    published_measures: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, method: str, strategy: str, variant: str, seeds: Sequence[ExperimentResult]
    ) -> Self:
        first = seeds[0]
        measures: Any = {m: Spread.of([getattr(s, m) for s in seeds]) for m in cls.MEASURES}
        start = {m: Spread.of([s.untrained.get(m) for s in seeds]) for m in cls.MEASURES}
        return cls(
            method,
            strategy,
            len(seeds),
            first.published_accuracy,
            **measures,
            variant=variant,
            features=first.features,
            linear_features=first.linear_probe.features if first.linear_probe else None,
            untrained={measure: spread for measure, spread in start.items() if spread},
            published_measures=first.published,
        )

    @property
    def row(self) -> str:
        return self.method + f", {self.variant}" * bool(self.variant)

    def text(self, measure: str) -> str:
        if (spread := getattr(self, measure)) is None:
            return ABSENT
        paper = ({"average_accuracy": self.published} | self.published_measures).get(measure)
        notes = [f"paper {paper:.1f}"] if paper else []
        if self.linear_features and measure in ("average_accuracy", "linear_accuracy"):
            count = self.linear_features if measure == "linear_accuracy" else self.features
            notes += [f"{count:,} features"]
        return f"{spread} ({', '.join(notes)})" if notes else str(spread)


def render_tables(cells: Sequence[Cell], protocol: str) -> dict[str, str]:
    """The text of each file, by its suffix."""
    strategies, tables = list(dict.fromkeys(cell.strategy for cell in cells)), {}
    for measure in Cell.MEASURES:
        if any(getattr(cell, measure) for cell in cells):
            texts = _untrained(cells, measure) | {
                (c.row, c.strategy): c.text(measure) for c in cells
            }
            names = dict.fromkeys(name for name, _ in texts)
            rows = [[name, *(texts.get((name, s), ABSENT) for s in strategies)] for name in names]
            tables[_title(measure, protocol)] = [["method", *strategies], *rows]
    return {
        "md": "\n".join(_markdown(*table) for table in tables.items()),
        "tex": "\n".join(_latex(*table) for table in tables.items()),
        "html": HTML_HEAD + "".join(_html(*table) for table in tables.items()),
        "csv": _csv(cells),
    }


def _title(measure: str, protocol: str) -> str:
    if measure == "linear_accuracy":
        return "Average accuracy by offline linear probe on the network's own features"
    # An online probe has learnt nothing of another data set, so transfer is never by one.
    used = protocol.replace("online", "offline") if measure == "transfer_accuracy" else protocol
    return f"{measure.replace('_', ' ').capitalize()} by {used}"


def _untrained(cells: Sequence[Cell], measure: str) -> dict[tuple[str, str], str]:
    """The texts of version 0, by row and column: one row, unless rows start differently."""
    starts = {
        (c.row, c.strategy): str(c.untrained[measure]) for c in cells if measure in c.untrained
    }
    shared = {(UNTRAINED, strategy): text for (_, strategy), text in starts.items()}
    if all(shared[UNTRAINED, strategy] == text for (_, strategy), text in starts.items()):
        return shared
    return {(f"{UNTRAINED} ({row})", strategy): text for (row, strategy), text in starts.items()}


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
    measures = [name + suffix for name in Cell.MEASURES for suffix in ("", "_deviation")]
    columns = ["method", "strategy", "seeds", "published", *measures]
    details = ["variant", "features", "linear_features"]
    starts = [name for name in Cell.MEASURES if name.endswith("accuracy")]
    writer.writerow([*columns, *details, *(f"{UNTRAINED}_{name}" for name in starts)])
    for cell in cells:
        values = astuple(cell)
        spreads = values[4 : 4 + len(Cell.MEASURES)]
        writer.writerow(
            [
                *values[:4],
                *(x for spread in spreads for x in spread or (None, None)),
                *(getattr(cell, name) for name in details),
                *(cell.untrained[name].mean if name in cell.untrained else None for name in starts),
            ]
        )
    return text.getvalue()
