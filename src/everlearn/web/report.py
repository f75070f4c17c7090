"""The report page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from everlearn.settings import CLOSED_FORM, Settings
from everlearn.web.charts import Chart, Curve, data_url, embedding_map, line_chart
from everlearn.web.headlines import Headline, Version, headlines, tone_of
from everlearn.web.pages import render


@dataclass(frozen=True)
class Example:
    """An item as the report shows it: a small picture, the start of a text, or a clip's name."""

    content: Image.Image | str
    label: str | None

    @property
    def url(self) -> str:
        buffer = io.BytesIO()
        # A fresh image, so that no metadata of the user's file travels with the page.
        Image.fromarray(np.asarray(self.content)).save(buffer, "WEBP", quality=90)
        return data_url("image/webp", buffer.getvalue())


@dataclass(frozen=True)
class Gallery:
    vectors: np.ndarray
    labels: list[str | None]
    strips: list[list[Example]]
    """A query, then its neighbours."""

    def map(self) -> Chart | None:
        return embedding_map(self.vectors, self.labels)


@dataclass(frozen=True)
class RunView:
    name: str
    settings: Settings
    settings_text: str
    finished: bool
    versions: list[Version]
    default_version: int
    metrics: list[dict[str, Any]]
    scores: dict[str, Any] | None
    gallery: Gallery | None

    def rows(self) -> dict[int, list[float]]:
        """The accuracy matrix by version, from 0 if the start was scored."""
        if not self.scores:
            return {}
        start = {0: self.scores["random_accuracy"]} if self.scores["random_accuracy"] else {}
        return start | dict(
            zip(self.scores["versions"], self.scores["accuracy_matrix"], strict=True)
        )

    def means(self) -> dict[int, float]:
        return {version: float(np.mean(row)) for version, row in self.rows().items()}

    def headlines(self) -> list[Headline]:
        last_scored = max(self.means(), default=0)
        return headlines(self.means(), [v for v in self.versions if v["version"] > last_scored])

    def curve(self, values: Sequence[float]) -> Curve:
        """`values` against the steps of the whole run, with a gap between versions."""
        lengths = {line["version"]: line["step"] for line in self.metrics}
        starts = dict(zip(lengths, np.cumsum([0, *lengths.values()]), strict=False))
        x = [starts[line["version"]] + line["step"] for line in self.metrics]
        gaps = np.flatnonzero(np.diff([line["version"] for line in self.metrics])) + 1
        with_gaps = [
            np.insert(np.array(axis, float), gaps, np.nan).tolist() for axis in (x, values)
        ]
        return with_gaps[0], with_gaps[1]

    def loss_chart(self) -> Chart:
        names = dict.fromkeys(name for line in self.metrics for name in line["terms"])
        curves = {
            name: self.curve([line["terms"].get(name, np.nan) for line in self.metrics])
            for name in names
        }
        return line_chart(curves, "step", "loss")


def render_report(runs: Sequence[RunView]) -> str:
    accuracy: dict[str, Curve] = {
        run.name: (list(means), list(means.values()))
        for run in runs
        if len(means := run.means()) > 1
    }
    variety = {
        run.name: run.curve([line["effective_rank"] for line in run.metrics])
        for run in runs
        if run.metrics
    }
    cells = [cell for run in runs for row in run.rows().values() for cell in row]
    low, high = min(cells, default=0), max(cells, default=0)
    return render(
        "report.html",
        runs=runs,
        tone_of=tone_of,
        CLOSED_FORM=CLOSED_FORM,
        shade=lambda cell: (cell - low) / ((high - low) or 1),
        accuracy_chart=accuracy
        and line_chart(accuracy, "version", "average accuracy, %", dots=True),
        variety_chart=variety and line_chart(variety, "step", "directions in a batch"),
    )
