"""The data beside replicates of them from the posterior."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyro_regression.data import Data, Rows
from pyro_regression.data.labels import labelled, values_of
from pyro_regression.results.checking import has_probabilities, is_censored
from pyro_regression.results.naming import names_of
from pyro_regression.results.plots.bins import response_label
from pyro_regression.results.plots.canvas import add_legend, axes_for, literal, name_levels, named, show_range
from pyro_regression.results.plots.distributions import BAND, LEVELS, bin_edges, class_shares, histograms, tail_curves
from pyro_regression.results.result import Result
from pyro_regression.results.subgroups import subgroups
from pyro_regression.results.variables import Variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Statistic = Callable[[np.ndarray], float]

MOST_REPLICATES, FEWEST_REPLICATES, REPLICATE_NUMBERS = 1000, 20, 20_000_000
MOST_REPEATED = 200_000  # rows, that weights may stand for
MOST_NAMED, MOST_DRAWN, MOST_CURVES = 60, 300, 6  # subgroups


class _Replicated(NamedTuple):
    rows: Rows
    y: np.ndarray  # (1 + replicate, row): the data come first


def plot_ppc(fit: Result, statistic: Statistic | None = None, by: Data = None, *, ax: "Axes | None" = None) -> "Axes":
    """The response's distribution, or a `statistic` of it, in the data and in replicates from the posterior.

    With `by`, the statistic within each subgroup. It is then by default the mean, or each class's share.
    """
    posterior = fit.posterior("replicates")
    rows = fit.training_rows().counted()
    if statistic is not None and not callable(statistic):
        raise TypeError(f"statistic must be a function such as np.std, not {statistic!r}. Subgroups are given as by=.")
    if statistic is not None and is_censored(rows):
        raise ValueError("A statistic would take each censored row's bound for its value. Call plot_ppc() without one.")
    codes, keys = subgroups(Variables.of_training(fit, rows), by)
    repeats = _repeats(rows)
    rows = rows if repeats is None else rows.take(repeats)
    few = posterior.thinned(min(MOST_REPLICATES, max(REPLICATE_NUMBERS // len(rows), FEWEST_REPLICATES)))
    data = _Replicated(rows, np.vstack([rows.vectors["y"].numpy(), few.draws(rows, "response", fit.seed)]))

    is_yes_or_no = fit.model.family.takes_labels and not fit.model.family.labels  # then one share says it all
    if by is None and statistic is None and not is_yes_or_no:
        return _distribution(axes_for(ax), fit, data)
    if by is None:
        return _statistic(axes_for(ax), fit, data, statistic)
    codes = codes if repeats is None else codes[repeats]
    found, counts = np.unique(codes, return_counts=True)
    members = np.split(codes.argsort(kind="stable"), counts.cumsum()[:-1])
    names = [key[0] if len(key) == 1 else ", ".join(names_of(key)) for key in keys.iloc[found].to_numpy()]
    title = literal(", ".join(keys.columns))
    if is_censored(rows):
        return _curves_by_subgroup(ax, fit, data, dict(zip(map(named, names), members, strict=True)), title)
    return _by_subgroup(axes_for(ax), fit, [_statistics(fit, data, own, statistic) for own in members], names, title)


def _repeats(rows: Rows) -> np.ndarray | None:
    """Each row as often as its weight says or, where that is not whole or is too many, in proportion to it."""
    if "weights" not in rows.vectors:
        return None
    ends = rows.vectors["weights"].numpy().cumsum()
    count = max(min(round(ends[-1]), MOST_REPEATED), len(rows))
    return np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)


def _distribution(ax: "Axes", fit: Result, data: _Replicated) -> "Axes":
    family, y, replicates = fit.model.family, data.y[0], data.y[1:]
    if family.labels:
        class_shares(ax, y, replicates, family.labels)
    elif is_censored(data.rows):
        tail_curves(ax, y, replicates, *_censoring(data.rows))
    else:
        histograms(ax, y, replicates)
    ax.set_xlabel(literal(fit.model.response))
    add_legend(ax, ceiling=1)
    return ax


def _censoring(rows: Rows) -> tuple[np.ndarray, int]:
    """Which rows are exact, and the side of the others."""
    censored = rows.vectors["censored"].numpy()
    sides = np.unique(censored[censored != 0])
    if len(sides) > 1:
        raise ValueError("With rows censored on both sides, the data have no curve of their own to show. Use loo.")
    return censored == 0, int(sides[0])


def _statistic(ax: "Axes", fit: Result, data: _Replicated, statistic: Statistic | None) -> "Axes":
    ((name, both),) = _statistics(fit, data, slice(None), statistic).items()
    observed, values = both[0], both[1:]
    ax.hist(values, list(bin_edges(values, 30)), alpha=0.5, label="replicates")
    ax.axvline(
        observed, ymax=0.82, color="k", label=f"data (replicates at or above: {np.mean(values >= observed):.0%})"
    )
    ax.set(xlabel=name, ylabel="replicates")
    add_legend(ax)
    return ax


def _statistics(
    fit: Result, data: _Replicated, chosen: np.ndarray | slice, statistic: Statistic | None
) -> dict[str, np.ndarray]:
    """Of some rows, in the data and in each replicate, by name. Classes have one each."""
    labels, y = fit.model.family.labels, data.y[:, chosen]
    if statistic is not None:
        name = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic").replace("_", " ")
        values = [statistic(labelled(own, labels) if labels else own.copy()) for own in y]
        if np.ndim(values[0]):
            raise ValueError(f"statistic must give one number, as np.std does, but gives {np.size(values[0]):,}.")
        return {literal(f"{fit.model.response}: {name}"): np.array(values, float)}
    if labels:
        return {named(label): (y == value).mean(1) for label, value in zip(labels, values_of(labels), strict=True)}
    trials = data.rows.vectors["trials"].numpy()[chosen].mean() if fit.model.family.takes_trials else 1
    return {
        literal(f"{'' if has_probabilities(fit.model.family) else 'mean '}{response_label(fit)}"): y.mean(1) / trials
    }


def _by_subgroup(
    ax: "Axes", fit: Result, statistics: list[dict[str, np.ndarray]], names: list[object], title: str
) -> "Axes":
    """Subgroups that are too many to name are put in the order of what the model expects of them."""
    series = list(statistics[0])
    values = np.array([list(own.values()) for own in statistics])  # (subgroup, series, 1 + replicate)
    places = np.arange(len(names))
    if len(names) > MOST_NAMED:
        places = np.linspace(0, len(names) - 1, min(len(names), MOST_DRAWN)).round().astype(int)
        values = values[values[:, 0, 1:].mean(1).argsort()[places]]
        title += f": rank among {len(names):,}, by the replicates' mean"
    lower, upper = np.quantile(values[..., 1:], LEVELS, axis=2)

    width, size = 0.7 / len(series) * len(names) / len(places), 5 if len(places) * len(series) <= MOST_NAMED else 2
    for at, name in enumerate(series):
        own, heights = places + width * (at - (len(series) - 1) / 2), upper[:, at] - lower[:, at]
        ax.bar(own, heights, width, lower[:, at], alpha=0.4, label=name if len(series) > 1 else BAND)
        ax.plot(own, values[:, at, 0], "o", color="k", markersize=size, label="" if at else "data")
    if len(names) <= MOST_NAMED:
        name_levels(ax, names)
    is_share = has_probabilities(fit.model.family) and np.nanmax(values) <= 1 and np.nanmin(values) >= 0
    show_range(ax, lower, upper, values[..., 0], is_probability=is_share)
    ax.set(xlabel=title, ylabel="share of rows" if len(series) > 1 else series[0])
    add_legend(ax, BAND if len(series) > 1 else None, 1 if is_share else np.inf)
    return ax


def _curves_by_subgroup(
    ax: "Axes | None", fit: Result, data: _Replicated, members: dict[str, np.ndarray], title: str
) -> "Axes":
    if len(members) > MOST_CURVES:
        raise ValueError(f"Censored rows need a curve for each subgroup, so at most {MOST_CURVES}, not {len(members)}.")
    (is_exact, side), ax = _censoring(data.rows), axes_for(ax)
    for at, (name, own) in enumerate(members.items()):
        tail_curves(ax, data.y[0, own], data.y[1:, own], is_exact[own], side, level=(name, f"C{at}"))
    ax.set_xlabel(literal(fit.model.response))
    add_legend(ax, f"{title}: data (Kaplan–Meier)\nand {BAND}", ceiling=1)
    return ax
