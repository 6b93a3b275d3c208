"""Maximise the ELBO where θ and the width of b depend so strongly on each other that plain steps would crawl.

The profile  F(μ) = max ELBO over guides whose θ has the mean μ  is climbed by BFGS (Nocedal and Wright 2006).
Natural-gradient steps do the inner maximum, and by the envelope theorem ∇F is the ELBO's gradient by μ there.
"""

import torch
from torch import Tensor

from pyro_regression.guides import Guide
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import CLOSE, Budget, Optimum, maximize
from pyro_regression.inference.vi.start import LOG_SD_INFORMATION
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.linalg.dense import eye

INNER_TOLERANCE = CLOSE / 5  # BFGS takes differences of gradients, which need more digits than the guide itself
SETTLED = 1e-4  # the squared length of a step at which to stop: a hundredth of a posterior sd
LONGEST_STEP = 1.0  # in any entry of θ
VALUE_NOISE = 1e-3  # a fall in the profile that the inner tolerance can account for
BACKTRACK = 3  # a step that fails is cut by this factor


def maximize_profile(log_joint: LogJoint, start: Estimate, kind: type[Guide], budget: Budget) -> Optimum:
    goal, size = Goal(kind, INNER_TOLERANCE, fix_theta=True), log_joint.size
    losses: list[float] = []

    def profile(log_joint: LogJoint, estimate: Estimate, move: Tensor) -> tuple[Optimum, Tensor]:
        loc = estimate.loc + torch.cat([move.new_zeros(size), move])
        found = maximize(log_joint, estimate._replace(loc=loc), goal, budget.of(budget.steps - len(losses)))
        losses.extend(found.losses)
        return found, found.last.expansion.gradient[size:]

    here, gradient = profile(log_joint, start, torch.zeros_like(start.loc[size:]))
    inverse = _first_inverse_hessian(log_joint)
    while len(losses) < budget.steps:
        move = inverse @ gradient
        if gradient @ move < SETTLED:
            return here._replace(losses=losses)
        move *= (LONGEST_STEP / move.abs().max()).clamp(max=1)
        there, new_gradient = profile(here.log_joint, here.estimate, move)
        while not there.last.value >= here.last.value - VALUE_NOISE and len(losses) < budget.steps:
            move /= BACKTRACK
            there, new_gradient = profile(here.log_joint, here.estimate, move)
        inverse = _updated(inverse, move, gradient - new_gradient)
        here, gradient = there, new_gradient
    return here._replace(converged=False, losses=losses)


def _first_inverse_hessian(log_joint: LogJoint) -> Tensor:
    """As if each hyperparameter were the log sd of as many values as the data can tell it about."""
    sizes = {name: sum(map(len, priors)) for name, priors in log_joint.prior.learned_scales.items()}
    counts = [min(sizes.get(name, log_joint.size), log_joint.moments.count) for name in log_joint.hyperparameters.names]
    return (1 / (LOG_SD_INFORMATION * log_joint.hessian_basis.new_tensor(counts))).diag()


def _updated(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """The BFGS update. Where the profile is not concave along `move`, take longer steps instead."""
    curvature = move @ change
    if not curvature > 0:
        return 2 * inverse
    projection = eye(len(move), move) - torch.outer(move, change) / curvature
    return projection @ inverse @ projection.T + torch.outer(move, move) / curvature
