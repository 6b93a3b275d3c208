"""What the plots have in common."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyro_regression.data import Rows
from pyro_regression.results.naming import names_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

MOST_POINTS = 5000  # more would be a blot, and make a heavy file
BULK_TAIL, FENCE = 0.05, 0.6  # an outlier lies beyond this quantile by that share of the range to its opposite
MARGIN = 0.05
LEGEND_MARGIN, MOST_FOR_A_LEGEND = 1.15, 0.45  # of its own height, and of that of the axes
FONT_SIZE, LETTER_WIDTH = 10, 0.65  # in points, and as a share of that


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


def named(level: Any) -> str:
    return literal(*names_of([level]))


def sampled(rows: Rows, most: int) -> Rows:
    """The rows that count, or a fixed random sample of them where they are too many."""
    rows = rows.counted()
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False)))


def dots(count: int) -> dict[str, Any]:
    """A style for this many points."""
    return {"s": 14 if count < 1000 else 6, "alpha": float(np.clip(12 / count**0.5, 0.15, 0.7)), "linewidths": 0}


def bulk(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest that are no outliers."""
    low, high = np.quantile(values, BULK_TAIL, method="higher"), np.quantile(values, 1 - BULK_TAIL, method="lower")
    reach = FENCE * (high - low) if low < high and len(values) >= 1 / BULK_TAIL else np.inf
    inside = values[(values >= low - reach) & (values <= high + reach)]
    return inside.min(), inside.max()


def use_log_axis(axis: "Axis") -> None:
    """With plain numbers at 1, 2 and 5, or at fewer over many powers of ten."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def show_range(ax: "Axes", *parts: Any, is_probability: bool = False) -> None:
    """Make the vertical axis just hold these values."""
    values = np.concatenate([np.ravel(part) for part in parts])
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    margin = MARGIN * ((high - low) or abs(high) or 1)
    low, high = low - margin, high + margin
    ax.set_ylim((max(low, 0), min(high, 1)) if is_probability else (low, high))


def name_levels(ax: "Axes", levels: Sequence[Any]) -> None:
    """At 0, 1, … along the horizontal axis: upright if they fit, and else on end, as small as it takes."""
    names = list(map(literal, names_of(levels)))
    points = 72 * ax.get_window_extent().width / ax.figure.dpi / len(names)  # for each
    is_crowded = max(map(len, names)) * LETTER_WIDTH * FONT_SIZE > points
    size = min(FONT_SIZE, 0.85 * points) if is_crowded else None
    ax.set_xticks(range(len(names)), names, rotation=90 if is_crowded else 0, fontsize=size)
    ax.set_xlim(-0.6, len(names) - 0.4)


def add_legend(ax: "Axes", title: str | None = None, ceiling: float = np.inf) -> None:
    """In a space of its own above the data or, if that would pass the `ceiling`, where it hides the least."""
    entries = len(ax.get_legend_handles_labels()[1])
    style: dict[str, Any] = {
        "ncols": 1 if entries <= 3 else 2 if entries <= 6 else 3,
        "edgecolor": "none",
        "alignment": "left",
    }
    legend = ax.legend(title=title, loc="upper left", fontsize="small", title_fontsize="small", **style)
    share = min(LEGEND_MARGIN * legend.get_window_extent().height / ax.get_window_extent().height, MOST_FOR_A_LEGEND)
    bottom, top = ax.get_ylim()
    wanted = bottom + (top - bottom) / (1 - share)
    ax.set_ylim(bottom, min(wanted, ceiling))
    if wanted > ceiling:
        legend.set_loc("best")
