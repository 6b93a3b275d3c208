"""The data against what the fit expects of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pyro_regression.data import Rows
from pyro_regression.data.labels import labelled
from pyro_regression.results.checking import is_censored, require_measured
from pyro_regression.results.plots.canvas import add_legend, axes_for, dots, literal, shown
from pyro_regression.results.plots.distributions import bin_edges, class_shares, histograms, tail_curves
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_ppc(
    fit: Result, statistic: Callable[[np.ndarray], float] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """The response's distribution, or a `statistic` of it, in the data and in replicates from the posterior."""
    posterior, rows = fit.posterior("replicates"), _repeated(fit.training_rows().counted())
    labels = fit.model.family.labels
    if statistic is not None and is_censored(rows):
        raise ValueError("A statistic would take each censored row's bound for its value. Call plot_ppc() without one.")
    count = min(len(posterior), 1000, max(20_000_000 // len(rows), 20))
    chosen = np.linspace(0, len(posterior) - 1, count).astype(int)
    few = replace(posterior, sites={name: values[chosen] for name, values in posterior.sites.items()})
    y, replicates, ax = rows.vectors["y"].numpy().copy(), few.draws(rows, "response", fit.seed), axes_for(ax)

    if statistic is None:
        if labels:
            class_shares(ax, y, replicates, labels)
        elif is_censored(rows):
            tail_curves(ax, y, replicates, rows.vectors["censored"].numpy())
        else:
            histograms(ax, y, replicates)
        ax.set_xlabel(literal(fit.model.response))
    else:
        if labels:
            y, replicates = labelled(y, labels), labelled(replicates, labels)
        observed, values = float(statistic(y)), np.array([statistic(replicate) for replicate in replicates], float)
        ax.hist(values, list(bin_edges(values, 30)), alpha=0.5, label="replicates")
        ax.axvline(
            observed, ymax=0.82, color="k", label=f"data (replicates at or above: {np.mean(values >= observed):.0%})"
        )
        name = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic").replace("_", " ")
        ax.set(xlabel=literal(f"{fit.model.response}: {name}"), ylabel="replicates")
    add_legend(ax)
    return ax


def _repeated(rows: Rows) -> Rows:
    """Each row as often as its weight says or, where that is not whole or is too many, in proportion to it."""
    if "weights" not in rows.vectors:
        return rows
    ends = rows.vectors["weights"].numpy().cumsum()
    count = max(min(round(ends[-1]), 200_000), len(rows))
    return rows.take(np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count))


def plot_residuals(fit: Result, *, ax: "Axes | None" = None) -> "Axes":
    """y less its fitted mean, against that mean, with averages in bins. Those should stay near zero."""
    rows, ax = require_measured(fit, "residuals").counted(), axes_for(ax)
    few = shown(rows)
    fitted = fit.expected(few)
    ax.axhline(0, color="0.6", linewidth=1)
    ax.scatter(fitted, few.vectors["y"].numpy() - fitted, color="0.45", **dots(len(few)))

    fitted, bins = fitted if len(few) == len(rows) else fit.expected(rows), int(np.clip(len(rows) // 30, 1, 15))
    residuals = rows.vectors["y"].numpy() - fitted
    weights = rows.vectors["weights"].numpy() if "weights" in rows.vectors else np.ones(len(rows))
    groups = np.searchsorted(np.quantile(fitted, np.arange(1, bins) / bins), fitted)
    averages = []
    for group in (groups == each for each in np.unique(groups)):
        shares = weights[group] / weights[group].sum()
        mean = shares @ residuals[group]
        averages.append([shares @ fitted[group], mean, 2 * np.linalg.norm(shares * (residuals[group] - mean))])
    x, y, error = np.transpose(averages)
    ax.errorbar(x, y, error, fmt="o", markersize=4, label="bin average ± 2 standard errors")
    ax.set(xlabel=literal(f"fitted {fit.model.response}"), ylabel="residual")
    add_legend(ax)
    return ax
