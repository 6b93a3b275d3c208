"""Find a guide's optimum from a cold start."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.ascent import Ascent, Ledger, ascend
from pyro_regression.inference.curvature import Curvature
from pyro_regression.inference.identifiability import has_flat_prior, require_finite_maximum
from pyro_regression.inference.step import Estimate, spread_of
from pyro_regression.inference.target import Target
from pyro_regression.numerics import eye

MOST_STEPS = 1000  # unless num_steps says otherwise

# How far from the optimum a run may stop, in posterior sds.
EXACT, CLOSE, ROUGH = 1e-6, 2e-3, 0.3


def find_optimum(target: Target, kind: type[Guide], ledger: Ledger) -> Ascent:
    """The maximum of the ELBO over guides of this kind.

    Where the joint density has no maximum, a point's hyperparameters come from the full-rank guide.
    """
    start = _cold_start(target)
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

    warm = _from_subsample(target, ledger)
    if kind is Delta or may_diverge or warm is None:
        tolerance = EXACT if kind is Delta or may_diverge else ROUGH
        point = ascend(
            target,
            Delta,
            warm or _coefficients_first(target, start, ledger),
            ledger if kind is Delta else _aside(ledger),
            tolerance,
        )
        if may_diverge:
            require_finite_maximum(target, point)
        if kind is Delta:
            return point
        warm = _smoothed(target, point.estimate)
    return ascend(target, kind, _as(kind, warm), ledger, CLOSE)


def _is_coupled(target: Target, kind: type[Guide]) -> bool:
    """Whether θ and the width of b depend so strongly on each other that plain steps would crawl or collapse."""
    model, count = target.model, target.moments.count
    crowded = target.size >= count if kind is Delta else target.size > count / 2
    return "prior_scale" in model.hyperpriors or (crowded and bool(model.free_parameters))


def _aside(ledger: Ledger) -> Ledger:
    """A ledger for preliminary steps, whose losses belong to another objective."""
    return replace(ledger, losses=[])


def _as(kind: type[Guide], estimate: Estimate) -> Estimate:
    return estimate._replace(spread=spread_of(kind, estimate.curvature))


def _cold_start(target: Target) -> Estimate:
    """No effects, with the curvature of the likelihood there and of Normals as wide as the priors."""
    model, moments, loc = target.model, target.moments, target.coordinates.origin
    if model.family.least_squares and model.free_parameters and target.size <= moments.count / 2:
        residual = max(moments.span(model.has_intercept).residual, target.least_residual)
        for i, name in enumerate(model.free_parameters, target.size):
            guess = target.coordinates.transforms[name].inv(loc.new_tensor(residual / moments.count**0.5))
            loc[i] = guess.where(guess.isfinite(), loc[i])
    basis, count = target.basis, len(loc) - target.size
    sites = target.coordinates.hyperparameters(loc[target.size :])
    core = target.likelihood.gram * model.family.information(**model.parameters(sites))
    core = torch.block_diag(core, basis.new_zeros(target.first, target.first))
    cross, corner = (
        basis.new_zeros(target.size, count),
        eye(count, basis) * 2 * max(moments.count, target.size, 10),
    )
    return Estimate(
        loc, None, Curvature(basis, core, target.prior_precision(loc[target.size :]), cross, corner)
    )


def _coefficients_first(target: Target, start: Estimate, ledger: Ledger) -> Estimate:
    """Until b is roughly right, the curvature says little about where θ should go."""
    if len(start.loc) == target.size:
        return start
    return ascend(target, Delta, start, Ledger(4, ledger.tick), ROUGH, hold=True).estimate


def _smoothed(target: Target, point: Estimate) -> Estimate:
    """At a point a Laplace prior has no curvature. Give it that of a Normal as wide, for a guide to start from."""
    curvature = point.curvature
    diagonal = curvature.diagonal.maximum(target.prior_precision(point.loc[target.size :]))
    corner = curvature.corner + eye(
        len(curvature.corner), diagonal
    )  # a flat maximum is no reason to start wide
    return point._replace(curvature=replace(curvature, diagonal=diagonal, corner=corner))


def _from_subsample(target: Target, ledger: Ledger) -> Estimate | None:
    """On tall data, the mode of a reweighted sample of the rows saves most of the passes over all of them."""
    rows, size = target.likelihood.rows, max(30_000, 200 * target.size)
    if len(target.likelihood) < 4 * size:
        return None
    sample = rows.take(np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False)))
    weights = sample.vectors.get("weights", torch.ones_like(sample.vectors["y"]))
    sample = replace(
        sample, vectors=sample.vectors | {"weights": weights * (target.moments.count / weights.sum())}
    )
    small = Target(target.model, sample, target.moments, target.least_residual)
    found = ascend(
        small, Delta, _coefficients_first(small, _cold_start(small), ledger), Ledger(12, ledger.tick), ROUGH
    )
    return _smoothed(target, found.estimate) if found.converged else None


def _profile(target: Target, kind: type[Guide], start: Estimate, ledger: Ledger) -> Ascent:
    """BFGS over the mean of θ, with the rest of the guide at its best for each value."""

    def best_at(estimate: Estimate, move: Tensor) -> tuple[Ascent, Tensor]:
        loc = estimate.loc + torch.cat([move.new_zeros(target.size), move])
        found = ascend(target, kind, estimate._replace(loc=loc), ledger, CLOSE / 2, hold=True)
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
