"""Independent draws by importance resampling (Rubin 1987), for a density that is close to a standard Normal.

All the proposals are weighed at once and need no gradient, so where it works it takes a few passes for HMC's hundreds.
The first entries of x, which give θ, are drawn from a Student-t that is fitted to a pilot. Its tails are heavier than
the posterior's, which bounds their part of the weights.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.inference.mcmc import student_t
from pyro_regression.linalg.dense import eye
from pyro_regression.randomness import randn, uniform

TAIL_DF = 8
PILOT = 500  # proposals
LEAST_EFFICIENCY = 0.2  # the effective sample size for each proposal, below which HMC is faster
PILOT_EFFICIENCY = 0.15  # the same before the proposal is fitted
PRIOR_DRAWS = 50  # that the standard Normal counts for, beside the pilot
TRUNCATED = 40  # the largest weights, which are cut down to the least of them
WIDENING = 1.25  # of a proposal that is not fitted, so that it reaches what its map has missed
EFFECTIVE_SHARE = 0.75  # of the draws: the effective sample size to reach


class Resampled(NamedTuple):
    x: Tensor  # the copies of one proposal are neighbours, as in a chain that has waited
    ess: float


class _Proposal(NamedTuple):
    """A Student-t for the leading entries of x, and a standard Normal for any others."""

    mean: Tensor
    factor: Tensor

    @classmethod
    def spherical(cls, size: int, scale: float, device: torch.device) -> Self:
        mean = torch.zeros(size, dtype=torch.float64, device=device)
        return cls(mean, scale * eye(size, mean))

    def weighed(
        self, log_prob: Callable[[Tensor], Tensor], count: int, size: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draws of x, and their log weights up to a constant."""
        leading = len(self.mean)
        noise = randn(count, size + TAIL_DF, generator=generator)
        z, others, for_chi_square = noise.tensor_split([leading, size], dim=1)
        t = student_t.from_normals(z, for_chi_square)
        x = torch.cat([torch.addmm(self.mean, t, self.factor.T), others], dim=1)
        log_proposal = student_t.log_prob(t, TAIL_DF) - others.square().sum(1) / 2
        return x, (log_prob(x) - log_proposal).nan_to_num(-torch.inf, -torch.inf, -torch.inf)


@torch.no_grad()
def resample(
    log_prob: Callable[[Tensor], Tensor], size: int, leading: int, draws: int, generator: torch.Generator
) -> Resampled | None:
    """None, if the weights are too uneven. `leading` is how many of the `size` entries of x give θ."""
    x, log_weights = _Proposal.spherical(leading, 1.0, generator.device).weighed(log_prob, PILOT, size, generator)
    efficiency = _effective_size(log_weights) / PILOT
    if not efficiency > PILOT_EFFICIENCY:
        return None
    proposal = _fitted(x[:, :leading], log_weights)

    wanted = EFFECTIVE_SHARE * draws
    x, log_weights, ess = x[:0], log_weights[:0], 0.0
    while ess < wanted:
        count = max(min(int((wanted - ess) / efficiency), 2 * draws), PILOT)
        new_x, new_log_weights = proposal.weighed(log_prob, count, size, generator)
        x, log_weights = torch.cat([x, new_x]), torch.cat([log_weights, new_log_weights])
        ess = _effective_size(log_weights)
        efficiency = ess / len(x)
        if not efficiency > LEAST_EFFICIENCY:
            return None

    chosen = _systematic(log_weights.softmax(0), draws, generator)
    return Resampled(x[chosen], draws**2 / float(chosen.bincount().square().sum()))


@torch.no_grad()
def rough_draws(log_prob: Callable[[Tensor], Tensor], size: int, count: int, generator: torch.Generator) -> Tensor:
    """From as many proposals. The weights are truncated (Ionides 2008), so that no few of them take over."""
    x, log_weights = _Proposal.spherical(size, WIDENING, generator.device).weighed(log_prob, count, size, generator)
    cap = log_weights.topk(TRUNCATED).values[-1]
    return x[_systematic(log_weights.clamp(max=cap).softmax(0), count, generator)]


def _systematic(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The places of so many draws, evenly spaced along the weights."""
    places = (uniform(generator=generator) + torch.arange(count, device=weights.device)) / count
    return torch.searchsorted(weights.cumsum(0), places).clamp(max=len(weights) - 1)


def _effective_size(log_weights: Tensor) -> float:
    return float(log_weights.softmax(0).square().sum().reciprocal())


def _fitted(x: Tensor, log_weights: Tensor) -> _Proposal:
    ess = _effective_size(log_weights)
    trust = ess / (ess + PRIOR_DRAWS)
    weights = log_weights.softmax(0)
    mean = weights @ x
    covariance = eye(len(mean), x).lerp((x - mean).T * weights @ (x - mean), trust)
    return _Proposal(trust * mean, torch.linalg.cholesky(covariance))
