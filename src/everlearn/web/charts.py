"""Charts as SVG data URLs. Inside an <img>, nothing in them can run or clash with the page."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curve = tuple[Sequence[float], Sequence[float]]

PALETTE = [
    "#2563eb",
    "#ea580c",
    "#059669",
    "#9333ea",
    "#dc2626",
    "#0891b2",
    "#ca8a04",
    "#db2777",
    "#65a30d",
    "#475569",
]
FAINT = "#cbd5e1"
WIDE, NARROW = (5.8, 3.2), (3.5, 2.6)
"""In inches. The page shows either at about 100 pixels to the inch."""
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "everlearn",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": "#475569",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#475569",
    "ytick.color": "#475569",
}


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Chart:
    wide: str
    narrow: str | None
    """Drawn again for a phone, where the wide one's text would shrink too far."""
    legend: dict[str, str]
    """Each name's colour. The page writes it out, so that it can wrap."""


def line_chart(
    curves: Mapping[str, Curve], x_label: str, y_label: str, dots: bool = False
) -> Chart:
    colours = dict(zip(curves, cycle(PALETTE)))

    @matplotlib.rc_context(STYLE)
    def drawn(size: tuple[float, float]) -> str:
        axes = (figure := Figure(size, layout="constrained")).subplots()
        for name, (x, y) in curves.items():
            marker = "o" if dots or len(x) < 30 else None
            axes.plot(x, y, color=colours[name], marker=marker, markersize=4 * dots + 1)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.grid(color="#eef2f6")
        return _as_url(figure)

    return Chart(drawn(WIDE), drawn(NARROW), colours if 1 < len(curves) <= len(PALETTE) else {})


@matplotlib.rc_context(STYLE)
def embedding_map(vectors: np.ndarray, labels: Sequence[str | None]) -> Chart | None:
    """t-SNE, with the commonest labels in colour. None if there is nothing to spread out."""
    if len(np.unique(vectors, axis=0)) < 5:
        return None
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    perplexity = min(30, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(
        normalize(vectors)
    )
    axes = (figure := Figure((5.2, 4.2), layout="constrained")).subplots()
    axes.set_axis_off()
    named = sorted(name for name, _ in Counter(filter(None, labels)).most_common(len(PALETTE)))
    colours = dict(zip(named, PALETTE, strict=False))

    def draw(chosen: list[bool], colour: str, size: int) -> None:
        axes.scatter(points[chosen, 0], points[chosen, 1], size, colour, linewidths=0)

    draw([label not in named for label in labels], FAINT if named else PALETTE[0], 9)
    for name, colour in colours.items():
        draw([label == name for label in labels], colour, 14)
    return Chart(_as_url(figure), None, colours)


def _as_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return data_url("image/svg+xml", buffer.getvalue())
