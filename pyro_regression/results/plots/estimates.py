"""The estimates, and the training that led to them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.hardware import CPU
from pyro_regression.results.intervals import tail_of
from pyro_regression.results.plots.canvas import MOST_POINTS, axes_for, literal, panels_for, sampled
from pyro_regression.results.report import columns_of, group_effects, grouping_factor
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COEFFICIENTS = 40
MOST_LEVELS = 400
TINY = 1e-300  # keeps an sd of zero from dividing


def plot_coef(
    fit: Result,
    names: Sequence[str] | None = None,
    prob: float = 0.9,
    *,
    per_unit: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """The coefficients, with their 50% and `prob` intervals. Of more than 40, those farthest from zero in sds.

    Where columns are on different scales, each slope is for a round step that suits its own, unless `per_unit`.
    """
    tail, terms = tail_of(prob), fit.model.layout.coefficients
    titles = [title for term in terms for title in term.titles]
    coef = pd.Series(np.concatenate([fit.estimates[term.site] for term in terms]), titles)
    draws = np.concatenate([fit.sites[term.site] for term in terms], axis=-1)
    label = "coefficient" if fit.is_point else f"coefficient: mean, 50% and {prob:.0%} intervals"
    if coef.empty:
        raise ValueError("This model has no coefficients to plot; its intercept is in summary().")
    if names is not None:
        chosen = _places_of([names] if isinstance(names, str) else names, titles, fit)
    else:
        distance = coef.abs().to_numpy() / (1 if fit.is_point else draws.std((0, 1)) + TINY)
        plain = np.flatnonzero(~np.concatenate([term.is_in_a_smooth.cpu().numpy() for term in terms]))
        chosen = np.sort(plain[distance[plain].argsort()[-MOST_COEFFICIENTS:]])
        if len(chosen) < len(plain):
            label += f"\n(the {len(chosen)} of {len(plain):,} farthest from zero)"

    ax, heights = axes_for(ax, 1.2 + 0.27 * len(chosen)), -np.arange(len(chosen))
    steps = np.ones(len(chosen)) if per_unit else _round_steps(fit, chosen)
    ax.axvline(0, color="0.75", linewidth=1)
    if not fit.is_point:
        for each, width in ((tail, 1.2), (0.25, 3.5)):
            ax.hlines(heights, *np.quantile(draws[..., chosen] * steps, [each, 1 - each], axis=(0, 1)), linewidth=width)
    ax.plot(coef.iloc[chosen] * steps, heights, "o", markerfacecolor="C0" if fit.is_point else "white", markersize=5)
    per = ["" if step == 1 else f" (per {step:,.10g})" for step in steps]
    ax.set_yticks(heights, [literal(name) + words for name, words in zip(coef.index[chosen], per, strict=True)])
    ax.set(xlabel=label, ylim=(-len(chosen) + 0.4, 0.6))
    return ax


def _places_of(names: Sequence[str], titles: list[str], fit: Result) -> np.ndarray:
    """Among the coefficients' `titles`. A name may also be a feature's or a term's."""
    known = {name: [at] for at, name in enumerate(titles)} | _main_columns(fit)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"There is no coefficient {listing(unknown)}; the names are {listing(known, 50)}.")
    return np.array([at for name in names for at in known[name]], int)


def _round_steps(fit: Result, chosen: np.ndarray) -> np.ndarray:
    """The power of ten that is nearest to the sd of each column. A dummy keeps its step of 1."""
    steps = np.ones(len(chosen))
    if fit.rows is None:
        return steps
    columns = np.array([at for term in fit.model.layout.coefficients for at in term.predictor.columns])[chosen]
    rows = sampled(fit.rows, MOST_POINTS)
    X = np.concatenate([block.X[:, columns].numpy() for block in rows.blocks(CPU)])
    for at, column in enumerate(X.T):
        if len(values := np.unique(column)) > 1 and not set(values) <= {-1, 0, 1}:
            steps[at] = 10 ** np.log10(column.std()).round()
    return steps if len(set(steps)) > 1 else np.ones(len(chosen))


def _main_columns(fit: Result) -> dict[str, list[int]]:
    """The places of each feature and each term of the main formula, which for classes are those of every class."""
    features = fit.model.features
    places = {name: [at] for at, name in enumerate(features)} | ({} if fit.rows is None else fit.rows.table.terms)
    classes = sum(each.is_class for each in fit.model.layout.predictors) or 1
    return {name: [at + each * len(features) for at in own for each in range(classes)] for name, own in places.items()}


def plot_groups(
    fit: Result, factor: str | None = None, column: str | None = None, prob: float = 0.9, *, ax: "Axes | None" = None
) -> "Axes":
    """Each level's effect and its interval, in order of size: a caterpillar plot.

    Without `column` or `ax`, each of the factor's columns gets a panel, and the first is returned. Up to 40 levels are
    named, and of more than 400 evenly spaced ranks are drawn.
    """
    terms = grouping_factor(fit, factor)
    grouping, known = terms[0].grouping, columns_of(terms)
    if column is not None and column not in known:
        raise ValueError(f"{grouping.name!r} has no column {column!r}; choose from {listing(known)}.")
    columns = [column] if column is not None else known[: None if ax is None else 1]
    table = group_effects(fit, grouping.name, prob)
    centre = table.columns[0]
    order = table.xs(columns[0], level="column")[centre].to_numpy().argsort()
    ranks = np.linspace(0, len(order) - 1, min(len(order), MOST_LEVELS)).round().astype(int)
    is_named = len(order) <= MOST_COEFFICIENTS

    panels = [ax] if ax is not None else panels_for(len(columns), 1.2 + 0.22 * len(order) if is_named else 4.5)
    for panel, name in zip(panels, columns, strict=True):
        shown = table.xs(name, level="column").iloc[order[ranks]]
        panel.axvline(0, color="0.75", linewidth=1)
        if not fit.is_point:
            panel.hlines(ranks + 1, shown["lower"], shown["upper"], linewidth=1.2 if is_named else 0.5, alpha=0.7)
        panel.plot(shown[centre], ranks + 1, "o", markersize=4 if is_named else 1.5, color="C0" if is_named else "k")
        interval = "" if fit.is_point else f"\nmean and {prob:.0%} interval"
        panel.set_xlabel(literal(f"effect on {name}") + interval)
    if is_named:
        panels[0].set_yticks(ranks + 1, [literal(grouping.levels[at]) for at in order])
    panels[0].set_ylabel(literal(grouping.name if is_named else f"{grouping.name}: rank among {len(order):,} levels"))
    return panels[0]


def plot_loss(fit: Result, *, ax: "Axes | None" = None) -> "Axes":
    """The loss at each step of training."""
    if not len(fit.losses):
        raise ValueError("This fit was made from your own samples, so it has no losses.")
    ax = axes_for(ax)
    ax.plot(np.arange(1, len(fit.losses) + 1), fit.losses, "o-" if len(fit.losses) < 50 else "-", linewidth=1)
    ax.set(xlabel="step", ylabel="−log joint density" if fit.is_point else "−ELBO")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax
