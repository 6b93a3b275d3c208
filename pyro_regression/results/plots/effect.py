"""The response against one predictor, with the others held at typical values."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.data import Rows
from pyro_regression.families.links import LINKS
from pyro_regression.results.checking import has_probabilities, is_censored
from pyro_regression.results.intervals import intervals, tail_of
from pyro_regression.results.plots.bins import Averages, Fitted, are_events, for_bins, response_label
from pyro_regression.results.plots.canvas import (
    MOST_POINTS,
    add_legend,
    axes_for,
    bulk,
    dots,
    literal,
    name_levels,
    named,
    show_range,
)
from pyro_regression.results.plots.grid import MOST_CURVES, MOST_LEVELS, Grid
from pyro_regression.results.result import Result
from pyro_regression.results.unseen import regrouped
from pyro_regression.results.variables import Variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STYLES = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")]  # a line and a marker, where colours are the classes'
CURVE_DODGE, CLASS_DODGE = 0.7, 0.15  # of the distance between two levels, over which curves and classes are spread
MARKERS = {0: "o", 1: "^", -1: "v"}  # by censoring
ROWS = "rows"  # marks their scatters
BESIDE_THE_MEAN = 0.2  # of the distance between two levels, at which their averages are drawn
BINS = 12  # along each curve


class _Band(NamedTuple):
    """How an interval is drawn."""

    alpha: float  # of a band along a number
    width: float  # of the bars along levels


MEAN_BAND, NEW_ROW_BAND, CLASS_BAND = _Band(0.3, 3.5), _Band(0.13, 1.2), _Band(0.2, 2.0)


class _Curve(NamedTuple):
    number: int
    positions: np.ndarray
    mean: np.ndarray
    bounds: np.ndarray | None  # of the mean, if it has a band
    name: str | None  # where it is one of several

    @property
    def colour(self) -> str:
        return f"C{self.number}"


def plot_effect(fit: Result, x: str, by: str | None = None, prob: float = 0.9, *, ax: "Axes | None" = None) -> "Axes":
    """The mean response against the variable `x`, with the data and bands for the mean and for a new response.

    There is a curve for each value of `by`, or for three quantiles of it. The axis says where the other variables are
    held. A grouping factor has no effect unless it is `x` or `by`, and a new row is from a new level of it. Events
    are shown as averages in bins, and classes as a curve each for their probability.
    """
    rows, family, tail = for_bins(fit.training_rows()), fit.model.family, tail_of(prob)
    grid = Grid.of(Variables.of_training(fit, rows), x, by)
    most = len(STYLES) if family.labels else MOST_LEVELS
    if len(grid.curves) > most:
        raise ValueError(f"by={by!r} has {len(grid.curves):,} values, but at most {most} curves can be told apart.")
    is_crowded = len(grid.curves) > MOST_CURVES
    has_bins = are_events(family, rows) and not is_censored(rows)
    has_bands = not (fit.is_point or is_crowded)

    ax = axes_for(ax)
    curves = [_curve(fit, grid, number, tail if has_bands else None) for number in range(len(grid.curves))]
    reach = [curve.mean for curve in curves]
    if not has_bins:
        reach.append(_draw_rows(ax, fit, grid, rows, curves))
    elif not family.labels and not is_crowded:
        reach += _draw_bins(ax, fit, grid, rows, curves)
    for curve in curves:
        if family.labels:
            _draw_classes(ax, grid, curve, fit.classes)
        else:
            _draw_mean(ax, grid, curve, prob)
        if curve.bounds is not None:
            reach.append(np.minimum(curve.bounds, _highest_shown(fit, curve)))
    if by is None and not (fit.is_point or has_bins):
        reach.append(np.minimum(_draw_new_row(ax, fit, grid, curves[0], prob), _highest_shown(fit, curves[0])))

    _label_axes(ax, fit, grid)
    show_range(ax, *reach, is_probability=has_probabilities(family))
    if is_crowded:
        ax.set_title(literal(f"a curve for each {by}"), fontsize="medium")
    else:
        bands = "" if fit.is_point else f" ({prob:.0%} intervals of the mean)"
        title = literal(by or fit.model.response) + bands if by or family.labels else None
        add_legend(ax, title, 1 if has_probabilities(family) else np.inf)
    if not has_bins:
        _count_hidden_rows(ax)
    return ax


def _curve(fit: Result, grid: Grid, number: int, tail: float | None) -> _Curve:
    """With the effects of only those grouping factors that are shown. Without a `tail` it has no band."""
    positions, count = grid.values, len(grid.curves)
    if grid.is_discrete:
        positions = np.arange(len(grid.values)) + CURVE_DODGE * (number - (count - 1) / 2) / count
    rows = regrouped(fit.model, grid.rows(number), "zero", grid.factors)
    bounds = None if tail is None else intervals(fit.predictor, rows, "mean", tail, fit.seed)
    name = None if grid.by is None else named(grid.curves[number])
    return _Curve(number, positions, fit.expected(rows), bounds, name)


def _highest_shown(fit: Result, curve: _Curve) -> float:
    """Under a log link, a band that opens where the rows end would flatten the curve."""
    return 2 * curve.mean.max() if fit.model.family.link == "log" else np.inf


def _label_axes(ax: "Axes", fit: Result, grid: Grid) -> None:
    if grid.is_discrete:
        name_levels(ax, grid.values)
    else:
        margin = (grid.values[-1] - grid.values[0]) / 30
        ax.set_xlim(grid.values[0] - margin, grid.values[-1] + margin)
        ax.locator_params(axis="x", integer=bool((grid.variables.column(grid.x) % 1 == 0).all()))
    ax.set(xlabel=f"{literal(grid.x)}\n{grid.held_in_words()}".strip(), ylabel=literal(response_label(fit)))


def _count_hidden_rows(ax: "Axes") -> None:
    points = np.concatenate([np.array(each.get_offsets()) for each in ax.collections if each.get_gid() == ROWS])
    lower, upper = np.transpose([ax.get_xlim(), ax.get_ylim()])
    if hidden := int(((points < lower) | (points > upper)).any(1).sum()):
        note = f"{hidden:,} of {len(points):,} rows lie outside"
        ax.annotate(note, (1, 1), (-3, -3), "axes fraction", "offset points", ha="right", va="top", fontsize="x-small")


def _draw_rows(ax: "Axes", fit: Result, grid: Grid, rows: Rows, curves: list[_Curve]) -> np.ndarray:
    """y as it would be at the curves' offset, where the link allows that. Returns the range of its bulk."""
    y, link = rows.vectors["y"], fit.model.family.link
    if (offset := rows.vectors.get("offset")) is not None and link in ("identity", "log"):
        y = LINKS[link].inverse(LINKS[link].function(y) + grid.per_row["offset"] - offset)
    rng, places, values = np.random.default_rng(0), grid.places(), y.numpy()
    is_drawn = rng.permutation(len(rows)) < MOST_POINTS
    censored = rows.vectors["censored"].numpy() if "censored" in rows.vectors else np.zeros(len(rows))
    for curve in curves:
        own = places
        if grid.is_discrete:
            own = curve.positions[places] + rng.uniform(-0.25, 0.25, len(rows)) / len(curves)
        for side, marker in MARKERS.items():
            if (chosen := is_drawn & (grid.members == curve.number) & (censored == side)).any():
                name = f"censored: at {'least' if side > 0 else 'most'} this" if side and grid.by is None else ""
                style = dots(int(is_drawn.sum()))
                style |= {"color": "0.45" if grid.by is None else curve.colour, "s": style["s"] * (3 if side else 1)}
                ax.scatter(own[chosen], values[chosen], marker=marker, label=name, gid=ROWS, **style)
    return np.array(bulk(values))


@np.errstate(divide="ignore", invalid="ignore")  # a bin whose fitted mean is at its limit is left out
def _draw_bins(ax: "Axes", fit: Result, grid: Grid, rows: Rows, curves: list[_Curve]) -> list[np.ndarray]:
    """Each lies as far from its curve, by odds or by ratio, as its rows do from their fitted means. Returns them."""
    (fitted,), places, family = Fitted.of(fit, rows), grid.places(), fit.model.family
    is_inside = (
        np.full(len(rows), True) if grid.is_discrete else (places >= grid.values[0]) & (places <= grid.values[-1])
    )
    averages = []
    for curve in curves:
        if not (chosen := is_inside & (grid.members == curve.number)).any():
            continue
        own, at = fitted.rows(chosen), places[chosen]
        bins = Averages.of(own, at, at if grid.is_discrete else own.bins_by(at, BINS), family)
        along = np.arange(len(grid.values)) if grid.is_discrete else grid.values
        on_curve, positions = (np.interp(bins.at, along, values) for values in (curve.mean, curve.positions))
        positions += BESIDE_THE_MEAN / len(curves) if grid.is_discrete else 0
        if has_probabilities(family):
            successes, failures = bins.y / bins.mean * on_curve, (1 - bins.y) / (1 - bins.mean) * (1 - on_curve)
            averages.append(successes / (successes + failures))
        else:
            averages.append(bins.y / bins.mean * on_curve)
        style = {"color": "0.3" if grid.by is None else curve.colour, "linewidths": 1, "clip_on": False, "zorder": 4}
        name = "" if curve.number else "data: averages, adjusted to these values"
        ax.scatter(positions, averages[-1], 22, marker="x", label=name, **style)  # type: ignore[arg-type]
    return averages


def _draw_mean(ax: "Axes", grid: Grid, curve: _Curve, prob: float) -> None:
    marker = "o" if grid.is_discrete else "-"
    ax.plot(curve.positions, curve.mean, marker, color=curve.colour, label=curve.name or "mean", zorder=3)
    if curve.bounds is not None:
        label = f"{prob:.0%} interval of the mean" if curve.name is None else ""
        _draw_band(ax, grid, curve.positions, curve.bounds, MEAN_BAND, color=curve.colour, label=label)


def _draw_new_row(ax: "Axes", fit: Result, grid: Grid, curve: _Curve, prob: float) -> np.ndarray:
    rows = regrouped(fit.model, grid.rows(curve.number), "new", grid.factors)
    bounds = intervals(fit.predictor, rows, "response", tail_of(prob), fit.seed)
    label = f"{prob:.0%} interval of a new row"
    _draw_band(ax, grid, curve.positions, bounds, NEW_ROW_BAND, color=curve.colour, label=label)
    return bounds


def _draw_classes(ax: "Axes", grid: Grid, curve: _Curve, classes: pd.Index) -> None:
    """Each class's probability, with its interval."""
    line, marker = STYLES[curve.number]
    for at, label in enumerate(classes):
        name, colour = named(label) if curve.name is None else f"{curve.name}: {named(label)}", f"C{at}"
        positions = curve.positions + (CLASS_DODGE * (at / (len(classes) - 1) - 0.5) if grid.is_discrete else 0)
        ax.plot(positions, curve.mean[:, at], marker if grid.is_discrete else line, color=colour, label=name, zorder=3)
        if curve.bounds is not None:
            _draw_band(ax, grid, positions, curve.bounds[:, at], CLASS_BAND, color=colour, label="")


def _draw_band(
    ax: "Axes", grid: Grid, at: np.ndarray, bounds: np.ndarray, band: _Band, *, color: str, label: str
) -> None:
    if grid.is_discrete:
        ax.vlines(at, *bounds.T, color=color, linewidth=band.width, label=label)
    else:
        ax.fill_between(at, *bounds.T, color=color, alpha=band.alpha, linewidth=0, label=label)
