"""The report page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from everlearn.settings import Settings
from everlearn.web.charts import Curve, data_url, embedding_map, line_chart
from everlearn.web.pages import render


@dataclass(frozen=True)
class Thumbnail:
    image: Image.Image
    label: str | None

    @property
    def url(self) -> str:
        buffer = io.BytesIO()
        # A fresh image, so that no metadata of the user's file travels with the page.
        Image.fromarray(np.asarray(self.image)).save(buffer, "WEBP", quality=90)
        return data_url("image/webp", buffer.getvalue())


@dataclass(frozen=True)
class Gallery:
    vectors: np.ndarray
    labels: list[str | None]
    strips: list[list[Thumbnail]]
    """A query, then its neighbours."""

    def map(self) -> str | None:
        return embedding_map(self.vectors, self.labels)


@dataclass(frozen=True)
class RunView:
    name: str
    settings: Settings
    settings_text: str
    finished: bool
    versions: list[dict[str, Any]]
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

    def loss_chart(self) -> str:
        names = dict.fromkeys(name for line in self.metrics for name in line["terms"])
        curves = {
            name: self.curve([line["terms"].get(name, np.nan) for line in self.metrics])
            for name in names
        }
        return line_chart(curves, "step", "loss")


def render_report(runs: Sequence[RunView]) -> str:
    matrices = {run.name: run.rows() for run in runs if run.scores}
    accuracy: dict[str, Curve] = {
        name: (list(rows), [float(np.mean(row)) for row in rows.values()])
        for name, rows in matrices.items()
        if len(rows) > 1
    }
    ranks = {run.name: run.curve([line["effective_rank"] for line in run.metrics]) for run in runs}
    cells = [cell for rows in matrices.values() for row in rows.values() for cell in row]
    low, high = min(cells, default=0), max(cells, default=0)
    return render(
        "report.html",
        runs=runs,
        shade=lambda cell: (cell - low) / ((high - low) or 1),
        accuracy_chart=accuracy
        and line_chart(accuracy, "version", "average accuracy, %", dots=True),
        rank_chart=line_chart(ranks, "step", "effective rank"),
    )
