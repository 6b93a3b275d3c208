"""On tall data, get close to the optimum without a full pass of the runner."""

import torch

from pyro_regression.guides import Delta, MultivariateNormal
from pyro_regression.inference.ascent import ROUGH, Ledger, ascend
from pyro_regression.inference.start import coefficients_first, cold_start, smoothed
from pyro_regression.inference.step import Estimate, spread_of
from pyro_regression.inference.target import Target


def warm_start(target: Target, ledger: Ledger) -> tuple[Estimate, float] | None:
    """The mode of a sample of the rows, moved by the gradients of all of them.

    Also returns by what factor those last steps shrank, which full steps will at least match.
    None, if the data are not tall or the sample has no mode.
    """
    rows, size = target.likelihood.rows, max(30_000, 200 * target.size)
    if len(target.likelihood) < 4 * size:
        return None
    sample = rows.sample(size / len(rows))
    small = Target(target.model, sample, target.moments, target.prior.least_residual)
    small.likelihood.stands_for = len(rows) / len(sample)
    start = coefficients_first(small, cold_start(small), ledger)
    found = ascend(small, Delta, start, Ledger(20, ledger.tick), ROUGH)
    return _refined(target, smoothed(target, found.estimate)) if found.converged else None


def _refined(target: Target, start: Estimate) -> tuple[Estimate, float]:
    """Newton steps that keep the sample's curvature, and so cost a tenth of a full step."""
    spread = spread_of(MultivariateNormal, start.curvature)
    assert spread is not None
    loc, length, shrinkage = start.loc, torch.inf, 1.0
    while length * shrinkage > 0.05:
        z = loc[None].clone().requires_grad_()
        (gradient,) = torch.autograd.grad(target.log_prob(z[:, : target.size], z[:, target.size :]), z)
        pull = spread.transpose_times(gradient[0])
        if not pull.norm() < length / 2:  # the sample misjudges some direction, such as a rare level's
            return start, 1.0
        start = start._replace(loc=loc)
        shrinkage, length = float(pull.norm()) / length or 1.0, float(pull.norm())
        loc = loc + spread.times(pull)
    return start._replace(loc=loc), shrinkage
