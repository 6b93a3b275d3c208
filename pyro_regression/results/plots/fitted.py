"""The responses against their fitted means."""

from typing import TYPE_CHECKING

import numpy as np

from pyro_regression.results.checking import has_probabilities, is_censored, require_measured
from pyro_regression.results.plots.bins import ERRORS, Averages, Fitted, are_events, for_bins, response_label
from pyro_regression.results.plots.canvas import (
    MOST_POINTS,
    add_legend,
    axes_for,
    bulk,
    dots,
    literal,
    named,
    show_range,
    use_log_axis,
)
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESIDUAL_BINS, CALIBRATION_BINS = 25, 10
FEW_ROWS = 750  # up to which the bins' averages are wide enough to be seen among the rows themselves
WIDE_RATIO = 20  # of the highest fitted mean to the lowest, from which a rate gets a logarithmic axis
LOG_MARGIN = 1.4
BARS = f"bin average ± {ERRORS} standard errors"


def plot_residuals(fit: Result, *, points: bool | None = None, ax: "Axes | None" = None) -> "Axes":
    """y less its fitted mean, averaged in bins of that mean. The averages should stay near zero.

    `points` adds the rows themselves. By default it does so where they are measurements, and few.
    """
    rows, family = for_bins(require_measured(fit, "residuals")), fit.model.family
    (fitted,) = Fitted.of(fit, rows)
    bins = Averages.of(fitted, fitted.mean, fitted.bins_by(fitted.mean, RESIDUAL_BINS), family)
    ax = axes_for(ax)
    ax.axhline(0, color="0.6", linewidth=1)
    reach = [0, *(bins.lower - bins.mean), *(bins.upper - bins.mean)]
    if (len(rows) <= FEW_ROWS and not are_events(family, rows)) if points is None else points:
        few = fitted.rows(np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_POINTS]))
        residuals = few.y - few.mean
        ax.scatter(few.mean, residuals, color="0.45", **dots(len(residuals)))
        reach += bulk(residuals)
        beyond = (residuals < min(reach)) | (residuals > max(reach))
        if beyond.any():  # a residual plot is where one looks for these
            edge = residuals[beyond].clip(min(reach), max(reach))
            ax.scatter(few.mean[beyond], edge, marker="x", color="C3", label=f"{beyond.sum()} farther out")
    errors = bins.y - bins.lower, bins.upper - bins.y
    ax.errorbar(bins.mean, bins.y - bins.mean, errors, fmt="o", markersize=4, label=BARS)
    if _is_wide_rate(fit, bins.mean):
        use_log_axis(ax.xaxis)
    ax.set(xlabel=literal(f"fitted {response_label(fit)}"), ylabel="residual")
    show_range(ax, reach)
    add_legend(ax)
    return ax


def plot_calibration(fit: Result, *, ax: "Axes | None" = None) -> "Axes":
    """The average response against the average fitted mean, in bins of that mean. They should lie on the diagonal.

    For classes, each has its own: how often it occurs against its probability.
    """
    rows, family = for_bins(fit.training_rows()), fit.model.family
    if is_censored(rows):
        raise ValueError("A censored y is only a bound, so these rows have no average. Use plot_ppc(by=), or loo.")
    ax, averages = axes_for(ax), []
    for fitted, name in zip(Fitted.of(fit, rows), map(named, fit.classes) if family.labels else [BARS], strict=True):
        bins = Averages.of(fitted, fitted.mean, fitted.bins_by(fitted.mean, CALIBRATION_BINS), family)
        errors = bins.y - bins.lower, bins.upper - bins.y
        ax.errorbar(bins.mean, bins.y, errors, fmt="o", markersize=4, linewidth=1.2, label=name)
        averages.append(np.array(bins[1:]))
    reach = np.concatenate(averages, axis=1)
    is_logarithmic = _is_wide_rate(fit, reach[0]) and (reach[1] > 0).all()
    if is_logarithmic:
        ax.set_ylim(reach[:2].min() / LOG_MARGIN, reach.max() * LOG_MARGIN)
    else:
        show_range(ax, reach, is_probability=has_probabilities(family))
    ax.set_xlim(ends := ax.get_ylim())
    for axis in (ax.xaxis, ax.yaxis) if is_logarithmic else ():
        use_log_axis(axis)
    ax.plot(ends, ends, color="0.6", linewidth=1, zorder=1)
    observed = "share of rows" if family.labels else response_label(fit)
    ax.set(xlabel=literal(f"predicted {response_label(fit)}"), ylabel=literal(f"observed {observed}"))
    title = literal(f"{fit.model.response}: {BARS}") if family.labels else None
    ax.legend(title=title, loc="upper left", fontsize="small", title_fontsize="small", frameon=False, alignment="left")
    return ax


def _is_wide_rate(fit: Result, means: np.ndarray) -> bool:
    return fit.model.family.link == "log" and means.max() > WIDE_RATIO * means.min() > 0
