"""Estimate how far a guide is from the posterior."""

import torch
from torch import Tensor

from pyro_regression.alerts import warn
from pyro_regression.guides import Spread
from pyro_regression.inference.step import Estimate
from pyro_regression.inference.target import Target
from pyro_regression.randomness import randn

ACCEPTABLE = 0.02  # about the Monte Carlo error in an sd from 2,000 independent draws
MUCH_NARROWER = 1.5


def guide_error(target: Target, loc: Tensor, spread: Spread, generator: torch.Generator) -> float:
    """The largest relative error to be expected in any sd of a converged full-rank guide.

    Let δ = log p − log q. At the ELBO's optimum δ has no linear or quadratic part, so the means and
    sds are right to first order. To second order, a parameter's variance is off by the mean square of
    δ's slope along that parameter, which also bounds its skew. A mean of squares needs few draws, and
    unlike the variance of δ it neither grows with the dimension nor hides one bad coefficient.
    """
    variances = target.variances(spread)

    def estimate(count: int) -> float:
        noise = randn(count, len(loc), generator=generator).requires_grad_()
        z = loc + spread.times(noise)
        (slope,) = torch.autograd.grad(target.log_prob(z[:, : target.size], z[:, target.size :]).sum(), noise)
        squares = target.reported(spread.times(slope + noise.detach())).square().mean(0)
        return float((squares / variances).nan_to_num(torch.inf).max()) / 2

    # On tall data each draw is costly, and a few suffice to see that the error is far below the limit.
    count = min(max(2**19 // (len(target.likelihood) + target.size), 6), 256)
    error = estimate(count)
    return error if count >= 64 or error < ACCEPTABLE / 20 else estimate(64)


def narrowing(target: Target, variances: Tensor, full: Estimate) -> float:
    """By how much a guide's worst sd falls short of what the `full`-rank curvature implies. Warns if by much."""
    assert full.spread is not None
    expected, hyperparameters = target.variances(full.spread), list(target.coordinates.transforms)
    if target.model.learns_scale:
        # Any Normal guide is as sure of the scale as if it knew every coefficient. The rows know only this many.
        known = target.size - full.curvature.diagonal @ full.spread.scale.variances()
        expected[target.size + hyperparameters.index("prior_scale")].clamp_(min=1 / (2 * known + 2))
    factor, worst = (expected / variances).sqrt().max(0)
    if factor > MUCH_NARROWER:
        warn(
            f"This guide's intervals are too narrow, by a factor of {factor:.1f} for {target.names[worst]}, because "
            "it misses how the parameters depend on each other. Use guide='auto'."
        )
    return float(factor)
