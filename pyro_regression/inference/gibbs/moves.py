"""Moves of θ, and of all of b at once. Each returns its proposal, and the log ratio for Metropolis's rule.

A prior's scale τ is stuck between two extremes. Given the products tⱼ = τ λⱼ, the many small coefficients pin it down,
and given the λⱼ, the few large ones do. So where the tails are heavy, a move of log τ by δ carries each tⱼ by

    softplus⁻¹(tⱼ² / sⱼ²)  ←  softplus⁻¹(tⱼ² / sⱼ²) + 2 δ,      with sⱼ the entry's standard error.

That multiplies those that the rows cannot see, and hardly moves the others: a partly non-centred form
(Papaspiliopoulos, Roberts and Sköld 2007) that follows each coefficient as it comes and goes.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pyro_regression.inference.gibbs.conditional import Conditional
from pyro_regression.inference.gibbs.proposals import softplus_slope
from pyro_regression.inference.gibbs.scales import Widths
from pyro_regression.inference.gibbs.target import Point, Target, metropolis, select
from pyro_regression.inference.mcmc import hmc
from pyro_regression.randomness import randn

LINEAR = 40  # from where softplus is the identity, in double precision


class Proposal(NamedTuple):
    point: Point
    log_ratio: Tensor


def with_others(target: Target, point: Point, theta: Tensor) -> Proposal:
    """For new values that the priors on b do not read."""
    new = target.point(point.b, point.local, theta, point.effects)
    return Proposal(new, new.log_rest - point.log_rest)


def with_scales(target: Target, point: Point, theta: Tensor) -> Proposal:
    """For new scales of the priors. Each entry of b is stretched as its own posterior sd is, given the others."""
    prior = target.prior
    before, after = prior.widths(point.theta), prior.widths(theta)
    local, log_jacobian = _carried(target, point.local, before, after, target.surrogate.sds)
    precisions, new_precisions = before.precisions(point.local), after.precisions(local)
    diagonal = target.surrogate.diagonal
    stretch = (precisions + diagonal).div_(new_precisions + diagonal).sqrt_()
    new = target.point(point.b * stretch, local, theta, point.effects)
    of_prior = prior.log_prob(new.b, local, new_precisions) - prior.log_prob(point.b, point.local, precisions)
    return Proposal(new, new.log_rest - point.log_rest + of_prior + log_jacobian + stretch.log_().sum(1))


def stretched(target: Target, point: Point, theta: Tensor) -> Proposal:
    """For new scales, with all of b stretched as its prior is. Separable classes fix only the direction of b."""
    before, after = (target.prior.widths(each).precisions(point.local) for each in (point.theta, theta))
    new = target.point(point.b * (before / after).sqrt_(), point.local, theta, point.effects)
    return Proposal(new, new.log_rest - point.log_rest)


class Whitened(NamedTuple):
    """A point, with the noise that gives its b under the `Conditional` there."""

    point: Point
    noise: Tensor
    log_weight: Tensor  # the posterior density over the conditional's. That of the noise is this times a Normal's

    @classmethod
    def of(cls, target: Target, conditional: Conditional, point: Point, noise: Tensor) -> Self:
        of_prior = target.prior.log_prob(point.b, point.local, conditional.precisions)
        return cls(point, noise, point.log_rest + of_prior - conditional.log_prob(point.b - conditional.mean))

    @classmethod
    def at(cls, target: Target, conditional: Conditional, given: Point, noise: Tensor) -> Self:
        """With all but b from `given`."""
        b = conditional.mean + conditional.deviation(noise)
        return cls.of(target, conditional, target.point(b, given.local, given.theta, given.effects), noise)

    def where(self, is_kept: Tensor, other: Self) -> Self:
        noise = self.noise if self.noise is other.noise else self.noise.where(is_kept[:, None], other.noise)
        log_weight = self.log_weight.where(is_kept, other.log_weight)
        return type(self)(select(is_kept, self.point, other.point), noise, log_weight)


def redrawn(target: Target, point: Point, num_steps: int, generator: torch.Generator) -> tuple[Whitened, Tensor]:
    """All of b and the effects, by split HMC on their noise. With no steps it is an independent draw.

    Also returns each chain's acceptance.
    """
    conditional = Conditional.of(target, point.local, point.theta)
    size = sum(target.surrogate.design.shape)

    def at(position: Tensor) -> Whitened:
        noise, effects = position.tensor_split([size], dim=1)
        return Whitened.at(target, conditional, point._replace(effects=effects), noise)

    if not num_steps:
        there = at(randn(len(point.b), size + point.effects.shape[1], generator=generator))
        here = Whitened.of(target, conditional, point, there.noise)  # its weight does not depend on the noise
        is_accepted = metropolis(there.log_weight - here.log_weight, generator)
        if is_accepted.all():
            return there, is_accepted
        return there.where(is_accepted, here._replace(noise=conditional.noise_given(point.b, generator))), is_accepted

    here = Whitened.of(target, conditional, point, conditional.noise_given(point.b, generator))
    position = torch.cat([here.noise, point.effects], dim=1)
    with torch.enable_grad():
        kernel = hmc.Kernel.unadapted(lambda x: at(x).log_weight - x.square().sum(1) / 2, position, num_steps)
        state, info = kernel.step(kernel.init(position), generator)
    there = at(state.position)
    return there.where(there.log_weight.isfinite(), here), info.acceptance


def with_theta(target: Target, here: Whitened, theta: Tensor, sds: Tensor) -> tuple[Whitened, Tensor]:
    """For any new θ, at the same noise. For Gaussian rows, that is with b integrated out. `sds` are the s above."""
    point, prior = here.point, target.prior
    local, log_jacobian = _carried(target, point.local, prior.widths(point.theta), prior.widths(theta), sds)
    conditional = Conditional.of(target, local, theta)
    there = Whitened.at(target, conditional, point._replace(local=local, theta=theta), here.noise)
    return there, there.log_weight - here.log_weight + log_jacobian


def _carried(target: Target, local: Tensor, before: Widths, after: Widths, sds: Tensor) -> tuple[Tensor, Tensor]:
    """The local scales under new widths, and the log Jacobian."""
    if not any(each.kind.has_heavy_tails for each in target.prior.mixtures):
        return local, local.new_zeros(())
    is_carried = target.prior.has_heavy_tails
    growth = (after.scales / before.scales).square_()
    squares = (local * before.scales / sds).square_()
    slopes = softplus_slope(squares) * growth
    new_squares = softplus(slopes.log().add_(squares), threshold=LINEAR)
    new = (new_squares.sqrt() * sds / after.scales).where(is_carried, local)
    jacobians = softplus_slope(new_squares) / slopes * local / new
    return new, jacobians.where(is_carried, 1).log_().sum(1)
