"""Draw from a posterior with several modes.

The guides at the modes split the posterior into parts,  p = Σₖ p · rₖ,  with responsibilities

    rₖ(b, θ) ∝ exp(ELBOₖ) · tₖ(b, θ),

where tₖ is the guide with a Student-t's tails. Any such split is exact, and each part has one mode, so it gets chains
and a transport of its own. Its mass is then found by bridge sampling between its draws and a Normal, and the parts'
draws are mixed in those proportions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.guides import MultivariateNormal
from pyro_regression.hardware import CPU
from pyro_regression.inference.mcmc import student_t
from pyro_regression.inference.mcmc.bridge import bridge
from pyro_regression.inference.mcmc.correction import Correction, Effort, Target, sample
from pyro_regression.inference.mcmc.diagnostics import Convergence, convergence_of
from pyro_regression.inference.mcmc.subspace import Subspace
from pyro_regression.inference.mcmc.transport import Transport
from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.linalg.dense import eye
from pyro_regression.model import Sites
from pyro_regression.progress import Progress
from pyro_regression.randomness import randn

TAIL_DF = 2.0  # a mode that follows one heavy-tailed row has such tails itself
# A part with less of the mass than this needs, and gets, only so much of the usual effort. It is judged in the mixture.
MAJOR, LEAST_EFFORT = 0.25, 0.05
POINTS_AT_ONCE = 400


@dataclass(frozen=True)
class Responsibilities:
    locs: Tensor  # (mode, b and θ)
    whitenings: Tensor  # (mode, b and θ, noise): the transposed inverses of the guides' factors
    log_heights: Tensor  # (mode)

    @classmethod
    def of(cls, guides: Sequence[Estimate], log_masses: Sequence[float]) -> Self:
        locs = torch.stack([guide.loc for guide in guides])
        factors = [guide.hessian.inverse for guide in guides]
        transposed = torch.stack([factor.times(eye(locs.shape[1], locs)) for factor in factors])
        log_heights = locs.new_tensor(log_masses) - torch.stack([factor.log_det() for factor in factors])
        return cls(locs, torch.linalg.inv(transposed), log_heights)

    def log_share(self, mode: int, b: Tensor, theta: Tensor) -> Tensor:
        """log rₖ at a batch of points."""
        noise = (torch.cat([b, theta], dim=1) - self.locs[:, None]) @ self.whitenings
        return (self.log_heights[:, None] + student_t.log_prob(noise, TAIL_DF)).log_softmax(0)[mode]


class _Part(NamedTuple):
    correction: Correction
    log_mass: Tensor


def correct_modes(modes: Sequence[Optimum], draws: int, generator: torch.Generator, progress: Progress) -> Correction:
    elbos = [mode.last.value for mode in modes]
    responsibilities = Responsibilities.of([mode.estimate for mode in modes], elbos)
    efforts = efforts_for(elbos, draws)

    def part(at: int) -> _Part:
        log_joint = modes[at].log_joint
        guide = modes[at].estimate.as_kind(MultivariateNormal)
        transport = Transport.of(log_joint, guide)
        transport = replace(transport, log_factor=lambda b, theta: responsibilities.log_share(at, b, theta))
        target = Target.of(transport, Subspace(log_joint, guide), generator)
        correction = sample(target, efforts[at], generator, progress)
        log_mass = log_integral(transport.log_prob, correction.x.flatten(0, 1), generator)
        return _Part(correction, log_mass + transport.log_jacobian_constant())

    parts = [part(at) for at in range(len(modes))]
    return _mixed([each.correction for each in parts], torch.stack([each.log_mass for each in parts]), generator)


def efforts_for(log_masses: Sequence[float], draws: int) -> list[Effort]:
    """For each part, from a guess of its mass."""
    shares = torch.tensor(log_masses, dtype=torch.float64, device=CPU).softmax(0).tolist()
    return [Effort(draws, min(max(share / MAJOR, LEAST_EFFORT), 1.0)) for share in shares]


@torch.no_grad()
def log_integral(log_prob: Callable[[Tensor], Tensor], x: Tensor, generator: torch.Generator) -> Tensor:
    """Of a density, from its draws `x`, up to a constant that only its dimension decides."""
    mean, sd = x.mean(0), x.std(0)
    proposals = mean + sd * randn(*x.shape, generator=generator)

    def log_ratios(points: Tensor) -> Tensor:
        log_densities = torch.cat([log_prob(piece) for piece in points.split(POINTS_AT_ONCE)])
        log_normal = ((points - mean) / sd).square().sum(1) / -2 - sd.log().sum()
        return (log_densities - log_normal).nan_to_num(-math.inf, -math.inf, -math.inf)

    log_mass, _ = bridge(log_ratios(x), log_ratios(proposals))
    return log_mass


def allotted(shares: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The part that each of so many places goes to. Each gets its exact share of them, chosen at random."""
    ranks = torch.randperm(count, generator=generator, device=generator.device)
    return torch.searchsorted(shares.cumsum(0)[:-1], (ranks.double() + 0.5) / count)


def chosen_from(parts: Sequence[Sites], choice: Tensor) -> Sites:
    """Each draw from the part that it was allotted to, for as many draws of a site as all the parts have."""
    chosen = {}
    for name in parts[0]:
        count = min(len(part[name]) for part in parts)
        stacked = torch.stack([part[name][:count] for part in parts])
        chosen[name] = stacked[choice[:count], torch.arange(count, device=choice.device)]
    return chosen


def _mixed(parts: Sequence[Correction], log_masses: Tensor, generator: torch.Generator) -> Correction:
    masses = log_masses.nan_to_num(-math.inf).softmax(0)
    shape = parts[0].x.shape[:2]
    choice = allotted(masses, shape.numel(), generator)

    def mixed(by_part: list[Sites]) -> Sites:
        flat = [{name: x.flatten(0, 1) for name, x in own.items()} for own in by_part]
        return {name: x.unflatten(0, shape) for name, x in chosen_from(flat, choice).items()}

    sites = mixed([part.sites for part in parts])
    major = [part for part, mass in zip(parts, masses, strict=True) if mass >= min(MAJOR, masses.max())]
    judged = [convergence_of(sites.values()), *(each.convergence for each in major)]
    return parts[0]._replace(
        sites=sites,
        stats=mixed([part.stats for part in parts]),
        convergence=Convergence(max(each.r_hat for each in judged), min(each.ess for each in judged)),
        divergences=sum(each.divergences for each in major),
        transitions=sum(each.transitions for each in major),
        passes=sum(each.passes for each in parts),
        share=1.0,
    )
