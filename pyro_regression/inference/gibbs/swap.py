"""Let two columns that are alike exchange their coefficients.

Under a sparse prior, either of them may carry an effect while the other is about zero. Between those modes the density
is low, so that steps in one entry at a time seldom cross. An entry j is picked in proportion to wⱼ, which grows with
its effect, and its partner in proportion to a high power of their correlation. They exchange their effects, and their
prior sds with them. The sum of the w is unchanged, so the proposal's ratio is that of the two totals over partners.
"""

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.moves import Proposal
from pyro_regression.inference.gibbs.target import Point, Target
from pyro_regression.randomness import uniform

CLEAR = 3.0  # standard errors, beyond which all effects are picked equally often
SQUARINGS = 4  # of a correlation, which make it a partner's weight
LEAST_WEIGHT = 1e-200


def swapped(target: Target, point: Point, generator: torch.Generator) -> Proposal:
    prior, quadratic = target.prior, target.quadratic
    sds, widths = quadratic.sds, prior.widths(point.theta)

    def partners(entry: Tensor) -> tuple[Tensor, Tensor]:
        correlations = (quadratic.design.T[entry[:, 0]] @ quadratic.design).mul_(sds).mul_(sds[entry])
        weights = correlations.pow(2)
        for _ in range(SQUARINGS - 1):
            weights.square_()
        return correlations, weights.add_(LEAST_WEIGHT).mul_(prior.has_heavy_tails).scatter_(1, entry, 0.0)

    effects = point.b / sds
    first = _pick(effects.square().clamp_(max=CLEAR**2).square_().add_(LEAST_WEIGHT) * prior.has_heavy_tails, generator)
    correlations, weights = partners(first)
    second = _pick(weights, generator)
    pair, reverse = torch.cat([first, second], dim=1), torch.cat([second, first], dim=1)

    sign = correlations.gather(1, second).sign()
    b = point.b.scatter(1, pair, effects.gather(1, reverse) * sign * sds[pair])
    unit = sds / widths.scales  # the local scale at which a prior is as wide as the standard error
    local = point.local.scatter(1, pair, (point.local / unit).gather(1, reverse) * unit.gather(1, pair))
    new = target.point(b, local, point.theta, point.effects)

    before, after = (prior.log_prob(each.b, each.local, widths.precisions(each.local)) for each in (point, new))
    of_choice = (weights.sum(1) / partners(second)[1].sum(1)).log()
    return Proposal(new, new.log_rest - point.log_rest + after - before + of_choice)


def _pick(weights: Tensor, generator: torch.Generator) -> Tensor:
    """(chain, 1)."""
    totals = weights.cumsum(1)
    return torch.searchsorted(totals, (1 - uniform(len(weights), 1, generator=generator)) * totals[:, -1:])
