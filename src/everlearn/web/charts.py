"""Charts as SVG data URLs. Inside an <img>, nothing in them can run or clash with the page."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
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
LONGEST_LABEL = 22
STYLE: Any = {
    "text.parse_math": False,  # a label with $ in it is text
    "svg.fonttype": "none",
    "svg.hashsalt": "everlearn",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": "#475569",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#64748b",
    "ytick.color": "#64748b",
    "legend.frameon": False,
}


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


@matplotlib.rc_context(STYLE)
def line_chart(curves: Mapping[str, Curve], x_label: str, y_label: str, dots: bool = False) -> str:
    figure = Figure((5.2, 3.0), layout="constrained")
    axes = figure.subplots()
    for number, (x, y) in enumerate(curves.values()):
        marker = "o" if dots or len(x) < 30 else None
        axes.plot(
            x, y, color=PALETTE[number % len(PALETTE)], marker=marker, markersize=4 * dots + 1
        )
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="#eef2f6")
    if 1 < len(curves) <= len(PALETTE):
        _legend(axes, list(axes.lines), list(curves))
    return _finished(figure)


@matplotlib.rc_context(STYLE)
def embedding_map(vectors: np.ndarray, labels: Sequence[str | None]) -> str | None:
    """t-SNE, with the commonest labels in colour. None if there is nothing to spread out."""
    if len(np.unique(vectors, axis=0)) < 5:
        return None
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    perplexity = min(30, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(
        normalize(vectors)
    )
    figure = Figure((5.2, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    named = sorted(name for name, _ in Counter(filter(None, labels)).most_common(len(PALETTE)))

    def draw(chosen: list[bool], colour: str, size: int) -> Any:
        return axes.scatter(points[chosen, 0], points[chosen, 1], size, colour, linewidths=0)

    draw([label not in named for label in labels], FAINT if named else PALETTE[0], 9)
    groups = [
        draw([label == name for label in labels], colour, 14)
        for name, colour in zip(named, PALETTE, strict=False)
    ]
    if named:
        _legend(axes, groups, named)
    return _finished(figure)


def _legend(axes: Axes, artists: list, names: list[str]) -> None:
    printable = ["".join(filter(str.isprintable, name)) for name in names]
    short = [n if len(n) <= LONGEST_LABEL else "…" + n[1 - LONGEST_LABEL :] for n in printable]
    axes.legend(artists, short, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)


def _finished(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its fonts
        figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return data_url("image/svg+xml", buffer.getvalue())
