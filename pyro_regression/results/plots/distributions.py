"""The distribution of a response beside those of its replicates (draw, row), drawn as suits its kind."""

from typing import TYPE_CHECKING

import numpy as np

from pyro_regression.data.labels import Labels, values_of
from pyro_regression.results.plots.canvas import name_levels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND = "replicates, 90% interval"
LEVELS = [0.05, 0.95]
CURVE_POINTS = 200


def histograms(ax: "Axes", y: np.ndarray, replicates: np.ndarray) -> None:
    """Over the range that holds all but the outliers of either."""
    low, high = np.quantile(replicates[:, :: max(len(y) // 2000, 1)], [0.005, 0.995], method="nearest")
    inner = np.quantile(y, [0.005, 0.995], method="nearest")
    within = np.r_[y, replicates[0]].clip(min(low, inner[0]), max(high, inner[1]))
    edges = bin_edges(np.r_[within, low, high], int(np.clip(len(y) ** 0.5, 8, 40)))

    # Exact zeros beside positive values get a bin of their own, to the left of zero.
    if y.min() == replicates.min() == 0 and edges[1] > np.r_[y[y > 0], np.inf].min():
        edges = np.r_[edges[0] - edges[1], np.finfo(float).tiny, edges[1:]]
        ax.annotate("zeros", (edges[0] / 2, 0), (0, 4), textcoords="offset points", ha="center", rotation=90)
    shares = np.array([np.histogram(values, edges)[0] for values in (y, *replicates)]) / len(y)
    lower, upper = np.quantile(shares[1:], LEVELS, axis=0)
    ax.stairs(upper, edges, baseline=lower, fill=True, alpha=0.4, label=BAND)
    ax.stairs(shares[0], edges, color="k", linewidth=1.3, label="data")
    ax.locator_params(axis="x", integer=bool((y % 1 == 0).all()))
    ax.set_ylabel("share of rows")


def bin_edges(values: np.ndarray, most: int) -> np.ndarray:
    """Of bins that each hold as many points of the grid, if the values lie on one, as counts and shares do."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return np.histogram_bin_edges(distinct, 1)
    gap, reach = np.diff(distinct).min(), distinct[-1] - distinct[0]
    width = gap * np.ceil((reach + gap) / gap / most)
    return distinct[0] - gap / 2 + width * np.arange(np.ceil((reach + gap) / width - 1e-9) + 1)


def class_shares(ax: "Axes", y: np.ndarray, replicates: np.ndarray, labels: Labels) -> None:
    places = np.arange(len(labels))
    lower, upper = np.quantile([(replicates == value).mean(1) for value in values_of(labels)], LEVELS, axis=1)
    ax.bar(places, upper - lower, bottom=lower, width=0.6, alpha=0.4, label=BAND)
    ax.hlines([np.mean(y == value) for value in values_of(labels)], places - 0.4, places + 0.4, color="k", label="data")
    name_levels(ax, labels)
    ax.set(ylabel="share of rows", ylim=(0, 1.05 * ax.get_ylim()[1]))


def tail_curves(
    ax: "Axes",
    y: np.ndarray,
    replicates: np.ndarray,
    is_exact: np.ndarray,
    side: int,
    *,
    level: tuple[str, str] | None = None,
) -> None:
    """The data's curve is Kaplan and Meier's, which allows for their censoring. The replicates have none.

    `level` is a name and a colour, where these are some of the rows.
    """
    name, colour = level or ("data (Kaplan–Meier)", None)
    times, survival = _kaplan_meier(side * y, is_exact)
    grid = np.linspace(times[0], times[-1], CURVE_POINTS)
    beyond = [1 - np.searchsorted(np.sort(side * values), grid, side="right") / len(y) for values in replicates]
    lower, upper = np.quantile(beyond, LEVELS, axis=0)
    ax.fill_between(side * grid, lower, upper, alpha=0.3, linewidth=0, color=colour, label="" if level else BAND)
    ax.step(side * times, survival, where="post", color=colour or "k", linewidth=1.3, label=name)
    ax.set(ylabel=f"share of rows {'above' if side > 0 else 'below'}", ylim=(0, 1))


def _kaplan_meier(y: np.ndarray, is_exact: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the estimated share of rows above each. The other rows are at least their y."""
    times, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    at_risk = counts[::-1].cumsum()[::-1]
    return times, (1 - np.bincount(places, is_exact) / at_risk).cumprod()
