"""What the plots have in common."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pyro_regression.data import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 5000  # more would be a blot, and make a heavy file


def axes_for(ax: "Axes | None", height: float = 4.0) -> "Axes":
    return panels_for(1, height)[0] if ax is None else ax


def panels_for(count: int, height: float) -> "list[Axes]":
    """Side by side on a new figure, with one vertical axis."""
    import matplotlib.pyplot as plt  # slow to import, so only where it is used

    size = max(6.4, 2.4 * count), height
    _, (panels,) = plt.subplots(1, count, figsize=size, layout="constrained", sharey=True, squeeze=False)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return list(panels)


def literal(text: object) -> str:
    """Users' text as matplotlib must be given it: dollar signs would start a formula, and a leading _ hides a label."""
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped


def shown(rows: Rows) -> Rows:
    """The rows that count, or a fixed random sample of them where they are too many to draw."""
    rows = rows.counted()
    if len(rows) <= MOST_POINTS:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), MOST_POINTS, replace=False)))


def dots(count: int) -> dict[str, Any]:
    """A style for this many points."""
    return {"s": 14 if count < 1000 else 6, "alpha": float(np.clip(12 / count**0.5, 0.15, 0.7)), "linewidths": 0}


def add_legend(ax: "Axes", title: str | None = None) -> None:
    """In a space of its own, above the data."""
    entries = len(ax.get_legend_handles_labels()[1])
    columns, (bottom, top) = 1 if entries <= 5 else 3, ax.get_ylim()
    ax.set_ylim(bottom, top + 0.09 * (top - bottom) * (-(-entries // columns) + (title is not None)))
    ax.legend(title=title, loc="upper left", ncols=columns, fontsize="small", edgecolor="none", alignment="left")
