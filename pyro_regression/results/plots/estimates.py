"""The estimates, and the training that led to them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyro_regression.alerts import listing
from pyro_regression.results.plots.canvas import axes_for, literal
from pyro_regression.results.prediction import tail_of
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COEFFICIENTS = 40


def plot_coef(
    fit: Result, names: Sequence[str] | None = None, prob: float = 0.9, *, ax: "Axes | None" = None
) -> "Axes":
    """The coefficients, with their 50% and `prob` intervals. Of more than 40, those farthest from zero in sds."""
    tail, coef, draws = tail_of(prob), fit.coef, fit.sites["coef"]
    label = "coefficient" if fit.is_point else f"coefficient: mean, 50% and {prob:.0%} intervals"
    if coef.empty:
        raise ValueError("This model has no coefficients to plot; its intercept is in summary().")
    if names is not None:
        names = [names] if isinstance(names, str) else names
        known = {name: [at] for at, name in enumerate(coef.index)} if fit.rows is None else fit.rows.table.groups
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"There is no coefficient {listing(unknown)}; the names are {listing(known, 50)}.")
        chosen = np.array([at for name in names for at in known[name]], int)
    else:
        distance = coef.abs().to_numpy() / (1 if fit.is_point else draws.std((0, 1)) + 1e-300)
        chosen = np.sort(distance.argsort()[-MOST_COEFFICIENTS:])
        if len(chosen) < len(coef):
            label += f"\n(the {len(chosen)} of {len(coef):,} farthest from zero)"

    ax, heights = axes_for(ax, 1.2 + 0.27 * len(chosen)), -np.arange(len(chosen))
    ax.axvline(0, color="0.75", linewidth=1)
    if not fit.is_point:
        for each, width in ((tail, 1.2), (0.25, 3.5)):
            ax.hlines(heights, *np.quantile(draws[..., chosen], [each, 1 - each], axis=(0, 1)), linewidth=width)
    ax.plot(coef.iloc[chosen], heights, "o", markerfacecolor="C0" if fit.is_point else "white", markersize=5)
    ax.set_yticks(heights, list(map(literal, coef.index[chosen])))
    ax.set(xlabel=label, ylim=(-len(chosen) + 0.4, 0.6))
    return ax


def plot_loss(fit: Result, *, ax: "Axes | None" = None) -> "Axes":
    """The loss at each step of training."""
    ax = axes_for(ax)
    ax.plot(np.arange(1, len(fit.losses) + 1), fit.losses, "o-" if len(fit.losses) < 50 else "-", linewidth=1)
    ax.set(xlabel="step", ylabel="−log joint density" if fit.is_point else "−ELBO")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax
