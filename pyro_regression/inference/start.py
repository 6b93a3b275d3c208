"""Where the runner's steps begin."""

from dataclasses import replace

import torch

from pyro_regression.guides import Delta
from pyro_regression.inference.ascent import ROUGH, Ledger, ascend
from pyro_regression.inference.curvature import Curvature
from pyro_regression.inference.step import Estimate
from pyro_regression.inference.target import Target
from pyro_regression.numerics import eye


def cold_start(target: Target) -> Estimate:
    """No effects, with the curvature of the likelihood there and of Normals as wide as the priors."""
    model, moments, loc = target.model, target.moments, target.coordinates.origin
    if model.family.least_squares and model.free_parameters and target.size <= moments.count / 2:
        residual = max(moments.span(model.has_intercept).residual, target.prior.least_residual)
        for i, name in enumerate(model.free_parameters, target.size):
            guess = target.coordinates.transforms[name].inv(loc.new_tensor(residual / moments.count**0.5))
            loc[i] = guess.where(guess.isfinite(), loc[i])
    basis, count = target.basis, len(loc) - target.size
    sites = target.coordinates.hyperparameters(loc[target.size :])
    core = target.likelihood.gram * model.family.information(**model.parameters(sites))
    core = torch.block_diag(core, basis.new_zeros(target.first, target.first))
    cross, corner = basis.new_zeros(target.size, count), eye(count, basis) * 2 * max(moments.count, target.size, 10)
    return Estimate(loc, None, Curvature(basis, core, target.prior.precision(loc[target.size :]), cross, corner))


def coefficients_first(target: Target, start: Estimate, ledger: Ledger) -> Estimate:
    """Until b is roughly right, the curvature says little about where θ should go."""
    if len(start.loc) == target.size:
        return start
    return ascend(target, Delta, start, Ledger(4, ledger.tick), ROUGH, hold=True).estimate


def smoothed(target: Target, point: Estimate) -> Estimate:
    """At a point a Laplace prior has no curvature. Give it that of a Normal as wide, for a guide to start from."""
    curvature = point.curvature
    diagonal = curvature.diagonal.maximum(target.prior.precision(point.loc[target.size :]))
    corner = curvature.corner + eye(len(curvature.corner), diagonal)  # a flat maximum is no reason to start wide
    return point._replace(curvature=replace(curvature, diagonal=diagonal, corner=corner))
