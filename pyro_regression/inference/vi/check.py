"""Estimate how far a guide is from the posterior. docs/method.md derives the check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.alerts import warn
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.vi.start import LOG_SD_INFORMATION
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model
from pyro_regression.randomness import randn

ACCEPTABLE = 0.02  # about the Monte Carlo error in an sd from 2,000 independent draws
MUCH_NARROWER = 1.5

# The check takes as many draws as fit in this many numbers, within these bounds.
CHECK_NUMBERS, FEWEST_DRAWS, MOST_DRAWS = 2**19, 6, 256
ENOUGH_DRAWS = 64  # with fewer, it can only find that the error is far below the limit:
FAR_BELOW = ACCEPTABLE / 20
CLOSE_CALL = 3  # it takes more than enough only where they put the error within this factor of the limit


@dataclass(frozen=True)
class Reported:
    """The entries of (b, θ), and then the combinations of them that a report shows, such as the intercept at X = 0."""

    names: list[str]
    rows: Tensor  # (combination, b and θ)

    @classmethod
    def of(cls, model: Model) -> Self:
        layout = model.layout
        names = [name for term in layout.terms for name in term.entry_names] + layout.hyperparameters.names
        combinations = layout.combinations()
        rows = torch.cat([layout.unit.new_zeros(0, layout.size), *(each.rows for each in combinations)])
        names += [name for each in combinations for name in each.names]
        return cls(names, pad(rows, (0, len(layout.hyperparameters))))

    def at(self, points: Tensor) -> Tensor:
        return torch.cat([points, points @ self.rows.T], dim=-1)

    def variances(self, factor: JointFactor) -> Tensor:
        return torch.cat([factor.variances(), factor.transpose_times(self.rows).square().sum(1)])


def error_of_stand_in(
    log_joint: LogJoint,
    delta: Callable[[Tensor, Tensor, Tensor], Tensor],
    loc: Tensor,
    factor: JointFactor,
    count: int,
    generator: torch.Generator,
) -> float:
    """The largest relative error to be expected in any sd, from a density q whose mean derivatives are right.

    With δ(b, θ, noise) = log p − log q as a function of the guide's standard noise, and e the unit vector along which a
    parameter varies, that parameter's sd is off by about ½ · E (e · ∇δ)².
    """
    reported = Reported.of(log_joint.model)
    noise = randn(count, len(loc), generator=generator).requires_grad_()
    b, theta = (loc + factor.times(noise)).tensor_split([log_joint.size], dim=1)
    (by_noise,) = torch.autograd.grad(delta(b, theta, noise).sum(), noise)
    squares = reported.at(factor.times(by_noise)).square().mean(0) / reported.variances(factor)
    return float(squares.nan_to_num(torch.inf).max()) / 2


def guide_error(log_joint: LogJoint, loc: Tensor, factor: JointFactor, generator: torch.Generator) -> float:
    """That of a converged full-rank guide."""

    def delta(b: Tensor, theta: Tensor, noise: Tensor) -> Tensor:
        return log_joint.log_prob(b, theta) + noise.square().sum(1) / 2

    def estimate(count: int) -> float:
        return error_of_stand_in(log_joint, delta, loc, factor, count, generator)

    count = min(max(CHECK_NUMBERS // (log_joint.row_count + log_joint.size), FEWEST_DRAWS), MOST_DRAWS)
    error = estimate(min(count, ENOUGH_DRAWS))
    if count < ENOUGH_DRAWS:
        return error if error < FAR_BELOW else estimate(ENOUGH_DRAWS)
    is_close = ACCEPTABLE / CLOSE_CALL < error < ACCEPTABLE * CLOSE_CALL
    return estimate(count) if is_close and count > ENOUGH_DRAWS else error


def narrowing(prior: LogPrior, variances: Tensor, hessian: Hessian) -> float:
    """By how much the worst `Reported` sd falls short of what `hessian` implies. Warns if by much."""
    reported = Reported.of(prior.model)
    expected = reported.variances(hessian.inverse)
    for name, priors in prior.learned_scales.items():
        # Any Normal guide is as sure of a scale as if it knew every coefficient. The rows know only so many.
        data_shares = 1 - hessian.diagonal * hessian.factor.variances()
        known = sum(data_shares[each.entries].sum() for each in priors)
        at = prior.size + prior.model.layout.hyperparameters.names.index(name)
        expected[at] = expected[at].clamp(min=1 / (LOG_SD_INFORMATION * (known + 1)))
    ratio, worst = (expected / variances).sqrt().max(0)
    if ratio > MUCH_NARROWER:
        warn(
            f"This guide's intervals are too narrow, by a factor of {ratio:.1f} for {reported.names[worst]}, because "
            "it misses how the parameters depend on each other. Use guide='auto'."
        )
    return float(ratio)
