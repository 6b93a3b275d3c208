"""The response against one predictor, with the others held at typical values."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data import Rows
from pyro_regression.data.tables import is_numeric
from pyro_regression.families.links import LINKS
from pyro_regression.hardware import CPU
from pyro_regression.results.intervals import intervals
from pyro_regression.results.plots.canvas import add_legend, axes_for, dots, literal, shown
from pyro_regression.results.prediction import Kind, tail_of
from pyro_regression.results.result import Result
from pyro_regression.results.unseen import regrouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 10  # that get a name and a band
MOST_LEVELS = 100  # of a grouping factor
STYLES = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")]  # a line and a marker, where colours are the classes'
CLASS_DODGE = 0.15  # of the distance between two levels, over which the classes are spread
MARKERS = {0: "o", 1: "^", -1: "v"}  # by censoring


def plot_effect(fit: Result, x: str, by: str | None = None, prob: float = 0.9, *, ax: "Axes | None" = None) -> "Axes":
    """The mean response against the variable `x`, with the data and bands for the mean and for a new response.

    There is a curve for each value of `by`. The other variables, and any offset, are at their medians or most
    common levels. A grouping factor has no effect unless it is `x` or `by`, and a new row is from a new level of it.
    Successes are shown as shares of their trials, and classes as a curve each for their probability.
    """
    rows = shown(fit.training_rows())
    data, discrete = _variables(fit, rows)
    if unknown := [name for name in (x, by) if name is not None and name not in data]:
        raise ValueError(f"The model has no variable {listing(unknown)}; choose from {listing(data, 50)}.")
    curves = [None] if by is None else _levels(data[by])
    labels = fit.model.family.labels
    most = len(STYLES) if labels else MOST_LEVELS if _grouping_factors_among(fit, {by} & discrete) else MOST_CURVES
    if len(curves) > most:
        raise ValueError(f"by={by!r} has {len(curves):,} values, but at most {most} curves can be told apart.")
    is_crowded = len(curves) > MOST_CURVES

    values = _levels(data[x]) if x in discrete else np.linspace(data[x].min(), data[x].max(), 100)
    if len(values) > MOST_LEVELS and _grouping_factors_among(fit, {x}):
        raise ValueError(f"{x!r} has too many levels to name along an axis; plot_groups shows their effects.")
    typical = {name: column.mode()[0] if name in discrete else column.median() for name, column in data.items()}
    y, per_row = _comparable_response(fit, rows)
    censored = rows.vectors["censored"].numpy() if "censored" in rows.vectors else np.zeros(len(y))
    factors = _grouping_factors_among(fit, {x, by} & discrete)
    ax, noise = axes_for(ax), np.random.default_rng(0).uniform(-0.25, 0.25, len(y)) / len(curves)
    for number, level in enumerate(curves):
        grid = pd.DataFrame(typical | ({} if by is None else {by: level}) | {x: values})
        grid = grid.astype({name: "category" for name in discrete if not is_numeric(data[name])})
        members = np.full(len(y), True) if by is None else (data[by] == level).to_numpy()
        where, positions = np.asarray(values), data[x].to_numpy()
        if x in discrete:
            where = np.arange(len(values)) + 0.7 * (number - (len(curves) - 1) / 2) / len(curves)
            positions = where[pd.Index(values).get_indexer(pd.Index(data[x]))] + noise
        colour = f"C{number}"
        curve = _Curve(where, x in discrete, colour, None if by is None else _named(level), factors)
        grid_rows = fit.model.new_rows(grid, "fitted", **per_row)
        if labels:
            _draw_classes(ax, fit, grid_rows, curve, STYLES[number], prob)
            continue
        for side, marker in MARKERS.items():
            if (shown_here := members & (censored == side)).any():
                name = f"censored: at {'least' if side > 0 else 'most'} this" if side and by is None else ""
                style = dots(len(y))
                style |= {"color": "0.45" if by is None else colour, "s": style["s"] * (3 if side else 1)}
                ax.scatter(positions[shown_here], y[shown_here], marker=marker, label=name, **style)
        _draw(ax, fit, grid_rows, curve, None if is_crowded else prob)

    if x in discrete:
        ax.set_xticks(range(len(values)), list(map(_named, values)))
    elif (data[x] % 1 == 0).all():
        ax.locator_params(axis="x", integer=True)
    held = " (other variables at typical values)" if data.keys() - {x, by} else ""
    ax.set(xlabel=literal(x) + held, ylabel=literal(_response_label(fit, per_row)))
    if is_crowded:
        ax.set_title(literal(f"a curve for each {by}"), fontsize="medium")
        return ax
    bands = "" if fit.is_point else f" (bands: {prob:.0%} for the mean)"
    add_legend(ax, literal(by or fit.model.response) + bands if by or labels else None)
    if labels:
        ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= min(1, ax.get_ylim()[1])])
    return ax


def _variables(fit: Result, rows: Rows) -> tuple[dict[str, pd.Series], set[str]]:
    """The predictors as the user knows them, and those that cannot take values in between."""
    formula, discrete = fit.model.formula, set()
    if formula is None or rows.table.frame is None:
        frame = pd.DataFrame(rows.block(CPU).X.numpy(), columns=list(fit.model.features))
    else:
        read = [column for expression in formula.predictors for column in expression.columns]
        ids = [column for expression in formula.ids for column in expression.columns if column not in read]
        frame = rows.table.frame[list(dict.fromkeys(read + ids))].iloc[
            slice(None) if rows.positions is None else rows.positions
        ]
        discrete = set(ids) | {
            name
            for coding in formula.codings.values()
            for name in coding.expression.columns
            if frame[name].nunique() <= coding.level_count
        }
    data = {str(name): column for name, column in frame.items()}
    return data, discrete | {name for name, column in data.items() if not is_numeric(column) or column.nunique() <= 2}


def _grouping_factors_among(fit: Result, variables: set[str | None]) -> list[str]:
    groups = [] if fit.model.formula is None else fit.model.formula.groups
    return [each.name for each in groups if all(variables.issuperset(part.columns) for part in each.variables)]


def _response_label(fit: Result, per_row: dict[str, float]) -> str:
    if len(fit.classes):
        return "probability"
    if fit.sample.labels:
        return f"P({fit.model.response} = {fit.sample.labels[1]})"
    label = f"{fit.model.response} / trials" if "trials" in per_row else fit.model.response
    return f"{label} at the median offset" if "offset" in per_row else label


def _levels(column: pd.Series) -> list[Any]:
    return pd.Categorical(column).remove_unused_categories().categories.tolist()


def _named(level: Any) -> str:
    return literal(f"{level:g}" if isinstance(level, float) else level)


def _comparable_response(fit: Result, rows: Rows) -> tuple[np.ndarray, dict[str, float]]:
    """y as it would be at the median offset, where the link allows that; and the curves' offset and trials."""
    y, per_row, link = rows.vectors["y"], {}, fit.model.family.link
    if (offset := rows.vectors.get("offset")) is not None:
        per_row["offset"] = float(offset.median())
        if link in ("identity", "log"):
            y = LINKS[link].inverse(LINKS[link].function(y) + per_row["offset"] - offset)
    if (trials := rows.vectors.get("trials")) is not None:
        y, per_row["trials"] = y / trials, 1
    return y.numpy(), per_row


class _Curve(NamedTuple):
    positions: np.ndarray
    is_discrete: bool
    colour: str
    name: str | None  # where it is one of several
    factors: list[str]  # the grouping factors whose own effects it shows


def _draw(ax: "Axes", fit: Result, rows: Rows, curve: _Curve, prob: float | None) -> None:
    """Without `prob` there are no bands."""
    positions, is_discrete, colour, name, factors = curve
    typical = regrouped(fit.model, rows, "zero", factors)
    label = "mean" if name is None else name
    ax.plot(positions, fit.expected(typical), "o" if is_discrete else "-", color=colour, label=label, zorder=3)
    if fit.is_point or prob is None:
        return
    bands: list[tuple[Kind, Rows, str, float, float]] = [("mean", typical, "the mean", 0.35, 4.0)]
    # A band for one new response says nothing if that is 0 or 1, and several of them would hide each other.
    if name is None and not (fit.model.family.takes_trials or fit.model.family.takes_labels):
        bands.append(("response", regrouped(fit.model, rows, "new", factors), "a new row", 0.13, 1.2))
    for kind, own_rows, subject, alpha, width in bands:
        lower, upper = intervals(fit.posterior("bands"), own_rows, kind, tail_of(prob), fit.seed).T
        label = f"{prob:.0%} interval of {subject}" if name is None else ""
        if is_discrete:
            ax.vlines(positions, lower, upper, color=colour, linewidth=width, label=label)
        else:
            ax.fill_between(positions, lower, upper, color=colour, alpha=alpha, linewidth=0, label=label)


def _draw_classes(ax: "Axes", fit: Result, rows: Rows, curve: _Curve, style: tuple[str, str], prob: float) -> None:
    """Each class's probability, with its interval."""
    typical, (line, marker) = regrouped(fit.model, rows, "zero", curve.factors), style
    means = fit.expected(typical)
    bounds = None if fit.is_point else intervals(fit.posterior("bands"), typical, "mean", tail_of(prob), fit.seed)
    for at, label in enumerate(fit.classes):
        name, colour = _named(label) if curve.name is None else f"{curve.name}: {_named(label)}", f"C{at}"
        positions = curve.positions + (CLASS_DODGE * (at / (len(fit.classes) - 1) - 0.5) if curve.is_discrete else 0)
        ax.plot(positions, means[:, at], marker if curve.is_discrete else line, color=colour, label=name, zorder=3)
        if bounds is not None and curve.is_discrete:
            ax.vlines(positions, *bounds[:, at].T, color=colour, linewidth=2)
        elif bounds is not None:
            ax.fill_between(positions, *bounds[:, at].T, color=colour, alpha=0.2, linewidth=0)
