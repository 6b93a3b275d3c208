"""Find a guide's optimum from a cold start."""

from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.ascent import CLOSE, EXACT, ROUGH, Ascent, Ledger, ascend
from pyro_regression.inference.identifiability import has_flat_prior, hold_back_collapse, require_finite_maximum
from pyro_regression.inference.start import coefficients_first, cold_start, smoothed
from pyro_regression.inference.step import Estimate, spread_of
from pyro_regression.inference.target import Target
from pyro_regression.inference.warm_start import warm_start
from pyro_regression.numerics import eye

MOST_STEPS = 1000  # unless num_steps says otherwise


def find_optimum(target: Target, kind: type[Guide], ledger: Ledger) -> Ascent:
    """The maximum of the ELBO over guides of this kind.

    Where the joint density has no maximum, a point's hyperparameters come from the full-rank guide.
    """
    start = cold_start(target)
    may_diverge = has_flat_prior(target.model) and target.model.family.link != "identity"
    if _is_coupled(target, kind):
        if may_diverge:
            require_finite_maximum(target, ascend(target, Delta, start, _aside(ledger), EXACT, hold=True))
        wide = MultivariateNormal if kind is Delta else kind
        found = _profile(target, wide, _as(wide, start), ledger if kind is not Delta else _aside(ledger))
        if kind is not Delta:
            return found
        point = ascend(target, Delta, _as(Delta, found.estimate), ledger, EXACT, hold=True)
        return Ascent(point.last, point.converged and found.converged)

    warm, shrinkage = warm_start(target, ledger) or (None, 1.0)
    if kind is Delta or may_diverge or warm is None:
        tolerance = EXACT if kind is Delta or may_diverge else ROUGH
        first = warm or coefficients_first(target, start, ledger)
        point = ascend(target, Delta, first, ledger if kind is Delta else _aside(ledger), tolerance)
        if hold_back_collapse(target, point):
            ledger.losses.clear()
            return find_optimum(target, kind, ledger)
        if may_diverge:
            require_finite_maximum(target, point)
        if kind is Delta:
            return point
        warm = smoothed(target, point.estimate)
    return ascend(target, kind, _as(kind, warm), ledger, CLOSE, shrinkage=shrinkage)


def _is_coupled(target: Target, kind: type[Guide]) -> bool:
    """Whether θ and the width of b depend so strongly on each other that plain steps would crawl or collapse."""
    model, count = target.model, target.moments.count
    crowded = target.size >= count if kind is Delta else target.size > count / 2
    return model.learns_scale or (crowded and bool(model.free_parameters))


def _aside(ledger: Ledger) -> Ledger:
    """A ledger for preliminary steps, whose losses belong to another objective."""
    return replace(ledger, losses=[])


def _as(kind: type[Guide], estimate: Estimate) -> Estimate:
    return estimate._replace(spread=spread_of(kind, estimate.curvature))


def _profile(target: Target, kind: type[Guide], start: Estimate, ledger: Ledger) -> Ascent:
    """BFGS over the mean of θ, with the rest of the guide at its best for each value."""

    def best_at(estimate: Estimate, move: Tensor) -> tuple[Ascent, Tensor]:
        loc = estimate.loc + torch.cat([move.new_zeros(target.size), move])
        found = ascend(target, kind, estimate._replace(loc=loc), ledger, CLOSE / 5, hold=True)
        return found, found.last.expansion.gradient[target.size :]

    here, slope = best_at(start, torch.zeros_like(target.coordinates.start))
    inverse = eye(len(slope), slope) / (2 * min(target.size, target.moments.count))
    while not ledger.spent:
        move = inverse @ slope
        if slope @ move < 1e-4:
            return here
        move *= (1 / move.abs().max()).clamp(max=1)
        there, new_slope = best_at(here.estimate, move)
        while not there.last.value >= here.last.value - 1e-3 and not ledger.spent:
            move /= 3
            there, new_slope = best_at(here.estimate, move)
        change = slope - new_slope
        if (bend := move @ change) > 0:
            shear = eye(len(slope), slope) - torch.outer(move, change) / bend
            inverse = shear @ inverse @ shear.T + torch.outer(move, move) / bend
        else:
            inverse = 2 * inverse
        here, slope = there, new_slope
    return Ascent(here.last, False)
