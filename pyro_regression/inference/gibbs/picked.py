"""Moves of one entry of b, which is picked in proportion to a weight w that grows with its effect.

- `swapped`. Under a sparse prior, either of two like columns may carry an effect while the other is about zero. Between
  those modes the density is low, so that steps in one entry at a time seldom cross. So the entry takes a partner, in
  proportion to a high power of their correlation, and they exchange their effects and their prior sds. The sum of the
  w is unchanged, so the proposal's ratio is that of the two totals over partners.
- `rescaled`. A column that separates the classes has the tail of its prior, over orders of magnitude that no quadratic
  can span. So the entry and its local scale are multiplied by one log-Normal factor, and at random the intercepts
  too, or all of b, which keeps the boundary between the classes in place.
"""

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.moves import Proposal
from pyro_regression.inference.gibbs.scales import Widths
from pyro_regression.inference.gibbs.target import Point, Target
from pyro_regression.randomness import randn, uniform

CLEAR = 3.0  # standard errors, beyond which all effects are picked equally often
SQUARINGS = 4  # of a correlation, which make it a partner's weight
ALIKE = 0.65  # a correlation below which sweeps do as well
RESCALING = 0.5  # the sd of the log factor
WITH_INTERCEPTS, WITH_ALL = 0.8, 0.4  # the probabilities that these are rescaled too
LEAST_WEIGHT = 1e-200


def swapped(target: Target, point: Point, generator: torch.Generator) -> Proposal:
    sds, widths = target.surrogate.sds, target.prior.widths(point.theta)
    effects = point.b / sds
    first = _pick(_weights(target, point.b), generator)
    correlations, weights = _partners(target, first)
    second = _pick(weights, generator)
    pair, reverse = torch.cat([first, second], dim=1), torch.cat([second, first], dim=1)

    sign = torch.ones_like(effects[:, :1]).copysign(correlations.gather(1, second))
    b = point.b.scatter(1, pair, effects.gather(1, reverse) * sign * sds[pair])
    unit = sds / widths.scales  # the local scale at which a prior is as wide as the standard error
    local = point.local.scatter(1, pair, (point.local / unit).gather(1, reverse) * unit.gather(1, pair))
    new = target.point(b, local, point.theta, point.effects)

    of_choice = (weights.sum(1) / _partners(target, second)[1].sum(1)).log()
    return Proposal(new, _log_ratio(target, widths, point, new) + of_choice)


def rescaled(target: Target, point: Point, generator: torch.Generator) -> Proposal:
    prior, weights = target.prior, _weights(target, point.b)
    entry, log_factor = _pick(weights, generator), RESCALING * randn(len(weights), 1, generator=generator)
    company = uniform(len(weights), 1, generator=generator)
    is_moved = (company < torch.where(prior.is_free, WITH_INTERCEPTS, WITH_ALL)).scatter_(1, entry, True)
    of_b, of_local = log_factor * is_moved, log_factor * (is_moved & prior.has_local)
    new = target.point(point.b * of_b.exp(), point.local * of_local.exp(), point.theta, point.effects)

    before, after = (each.gather(1, entry)[:, 0] / each.sum(1) for each in (weights, _weights(target, new.b)))
    of_proposal = (after / before).log() + (of_b + of_local).sum(1)
    return Proposal(new, _log_ratio(target, prior.widths(point.theta), point, new) + of_proposal)


def has_like_columns(target: Target, point: Point, generator: torch.Generator) -> bool:
    """Whether any chain picks an entry that has a partner worth a swap."""
    _, weights = _partners(target, _pick(_weights(target, point.b), generator))
    return bool(weights.max() > ALIKE ** (2**SQUARINGS))


def _partners(target: Target, entry: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's correlation with this one, and its weight as a partner."""
    design, sds = target.surrogate.design, target.surrogate.sds
    correlations = (design.T[entry[:, 0]] @ design).mul_(sds).mul_(sds[entry])
    weights = correlations.square()
    for _ in range(SQUARINGS - 1):
        weights.square_()
    return correlations, weights.add_(LEAST_WEIGHT).mul_(target.prior.has_heavy_tails).scatter_(1, entry, 0.0)


def _weights(target: Target, b: Tensor) -> Tensor:
    squares = (b / target.surrogate.sds).square_().clamp_(max=CLEAR**2)
    return squares.square_().add_(LEAST_WEIGHT).mul_(target.prior.has_heavy_tails)


def _log_ratio(target: Target, widths: Widths, old: Point, new: Point) -> Tensor:
    before, after = (target.prior.log_prob(each.b, each.local, widths.precisions(each.local)) for each in (old, new))
    return new.log_rest - old.log_rest + after - before


def _pick(weights: Tensor, generator: torch.Generator) -> Tensor:
    """(chain, 1)."""
    totals = weights.cumsum(1)
    return torch.searchsorted(totals, (1 - uniform(len(weights), 1, generator=generator)) * totals[:, -1:])
