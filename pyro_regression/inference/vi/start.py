"""Where the steps begin."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.guides import Delta
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import ROUGH, Budget, maximize
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model

LOG_SD_INFORMATION = 2  # that one Normal value holds about its log sd
FEWEST_VALUES = 10  # that θ is first taken to be measured by, so that no guide starts wide in it
STEPS_IN_B = 4
HEAVIER = 1.0  # in a logarithm, which takes `df` from 4 to 1.5


def cold_start(log_joint: LogJoint) -> Estimate:
    """No effects, with the Hessian of the likelihood there and of Normals as wide as the priors."""
    theta = first_theta(log_joint)
    b = theta.new_zeros(log_joint.size)
    information = log_joint.model.information(log_joint.hyperparameters.constrain(theta))
    gram = log_joint.likelihood.gram([information, *(1.0 for _ in log_joint.model.layout.predictors[1:])])
    values = max(log_joint.moments.count, log_joint.size, FEWEST_VALUES)
    hessian = Hessian(
        basis=log_joint.hessian_basis,
        core=pad(gram, (0, len(log_joint.prior.on_rows)) * 2),
        diagonal=log_joint.prior.precisions(theta),
        cross=b.new_zeros(len(b), len(theta)),
        hyper=eye(len(theta), b) * LOG_SD_INFORMATION * values,
    )
    return Estimate(torch.cat([b, theta]), None, hessian)


def first_theta(log_joint: LogJoint) -> Tensor:
    """The model's guesses. For Gaussian rows with rows to spare, the least-squares residual gives a better sigma."""
    model, moments = log_joint.model, log_joint.moments
    theta = model.layout.origin[log_joint.size :]
    if model.family.least_squares and log_joint.size <= moments.count / 2:
        for at, sigma in enumerate(model.free):
            residual = max(moments.span(model.has_intercept).residual, log_joint.prior.residual_floor)
            theta[at] = sigma.start_near(theta.new_tensor(residual / moments.count**0.5))
    return theta


def with_heavy_tails(model: Model, point: Tensor) -> Tensor:
    """θ, or (b, θ), with parameters such as `df` well below their first guesses.

    A fit to the bulk of the rows finds light tails, under which the far rows would pull b straight back.
    """
    names, point = model.layout.hyperparameters.names, point.clone()
    for at, name in enumerate(names, -len(names)):
        if name in model.family.open_ended:
            point[at] = model.layout.origin[at] - HEAVIER
    return point


def with_b_roughly_right(log_joint: LogJoint, start: Estimate, budget: Budget) -> Estimate:
    """Until then, the Hessian says little about where θ should go."""
    if not len(log_joint.hyperparameters):
        return start
    return maximize(log_joint, start, Goal(Delta, ROUGH, fix_theta=True), budget.of(STEPS_IN_B)).estimate


def smoothed(log_joint: LogJoint, point: Estimate) -> Estimate:
    """At a point a Laplace prior has no curvature. Give it that of a Normal as wide, for a guide to start from."""
    hessian = point.hessian
    diagonal = hessian.diagonal.maximum(log_joint.prior.precisions(point.loc[log_joint.size :]))
    hyper = hessian.hyper + eye(len(hessian.hyper), diagonal)  # a flat maximum is no reason to start wide
    return point._replace(hessian=replace(hessian, diagonal=diagonal, hyper=hyper))
