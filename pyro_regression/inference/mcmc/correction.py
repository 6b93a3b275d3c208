"""Draw from the posterior itself, where the guide is not close enough to it.

    x  ──Transport──▶  (a, θ)  ──Subspace──▶  (b, θ)  ──Layout──▶  sites

The chains run on x. For wide data a is the few directions of b that the rows see, and otherwise it is b.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.chains import chain_length, run, warm_up, with_shorter_steps
from pyro_regression.inference.mcmc.diagnostics import Convergence, convergence_of
from pyro_regression.inference.mcmc.hmc import Kernel
from pyro_regression.inference.mcmc.split import Split
from pyro_regression.inference.mcmc.subspace import Subspace
from pyro_regression.inference.mcmc.transport import Transport
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.model import Sites
from pyro_regression.progress import Progress
from pyro_regression.randomness import randn
from pyro_regression.tensors import in_pieces

FEWEST_DRAWS = 4000
GOOD = Convergence(r_hat=1.015, ess=2000)  # at which the chains stop
USABLE = Convergence(r_hat=1.02, ess=1000)  # short of which, or with more divergences than this share, they warn:
MOST_DIVERGENT = 0.01
MOST_PASSES = 20_000  # over the rows, each for all chains at once

CHAINS = 40  # R-hat reads high on short chains, so more would need more draws
# A pass over at most this many rows and coordinates costs the same for any number of chains.
TINY = 128
# These are the most that divide 4,000 draws and still reach a good R-hat: in 40 draws each, or in 32 nearly exact ones.
CHAINS_IF_TINY, CHAINS_IF_TINY_AND_GAUSSIAN = 100, 125
STEPS_IF_LEARNED = 2  # a learned scale has long tails, in which a trajectory of one step sticks
DROP_ONE_IN = 3  # each time that the chains grow, one draw in this many makes way for a new one


class Effort(NamedTuple):
    draws: int  # at least
    share: float = 1.0  # of the usual passes and effective sample size, for chains that give only some of the draws

    @property
    def standard(self) -> Convergence:
        return GOOD.relaxed(self.share)


class Correction(NamedTuple):
    x: Tensor  # (chain, draw, coordinate)
    sites: Sites  # (chain, draw, …)
    stats: Sites  # (chain, draw), by ArviZ's names for them
    convergence: Convergence
    divergences: int
    transitions: int
    passes: int
    share: float = 1.0  # of the usual effort

    @property
    def is_trusted(self) -> bool:
        has_mixed = self.convergence.meets(USABLE.relaxed(self.share))
        return has_mixed and self.share * self.divergences <= MOST_DIVERGENT * self.transitions


class Target(NamedTuple):
    """What the chains run on."""

    log_prob: Callable[[Tensor], Tensor]  # of x (chain, coordinate)
    size: int  # of x
    sites: Callable[[Tensor], Sites]  # for any number of x
    chains: int = CHAINS
    num_steps: int = 1  # in a trajectory, at first
    is_partial: bool = False  # whether x is much smaller than the sites, whose other directions are drawn afterwards

    @classmethod
    def of(cls, transport: Transport, subspace: Subspace, generator: torch.Generator) -> "Target":
        log_joint, layout = transport.log_joint, transport.log_joint.model.layout

        def sites_at(x: Tensor) -> Sites:
            b, theta, _ = transport.forward(x)
            return layout.sites(torch.cat([subspace.lift(b, theta, generator), theta], dim=1))

        chains = CHAINS
        if log_joint.row_count + transport.size <= TINY:
            chains = CHAINS_IF_TINY_AND_GAUSSIAN if log_joint.model.family.least_squares else CHAINS_IF_TINY
        return cls(
            log_prob=transport.log_prob,
            size=transport.size,
            sites=lambda x: in_pieces(sites_at, x, layout.size),
            chains=chains,
            num_steps=STEPS_IF_LEARNED if log_joint.prior.learned_scales else 1,
            is_partial=bool(subspace.hidden),
        )


def target_of(log_joint: LogJoint, guide: Estimate, split: Split | None, generator: torch.Generator) -> Target:
    subspace = Subspace.of(log_joint, guide)
    transport = Transport.of(subspace.log_joint, subspace.guide)
    if split is not None:  # of tall rows, whose subspace is all of b
        transport = replace(transport, log_joint=split.wide, log_factor=split.others.log_prob)
    return Target.of(transport, subspace, generator)


def sample(target: Target, effort: Effort, generator: torch.Generator, progress: Progress) -> Correction:
    """The chains grow by half, and are thinned to match, until they have converged."""
    position = randn(target.chains, target.size, generator=generator)
    chains = warm_up(Kernel.unadapted(target.log_prob, position, target.num_steps), position, generator, progress.tick)

    draws = max(effort.draws, FEWEST_DRAWS)
    length = chain_length(draws, target.chains)
    most_passes = effort.share * MOST_PASSES * draws / FEWEST_DRAWS

    thinning = 1.0
    progress.expect(length * chains.kernel.num_steps, "")
    chains, kept = run(chains, length, thinning, generator, progress.tick)
    while True:
        thinning *= DROP_ONE_IN / (DROP_ONE_IN - 1)
        next_passes = length / DROP_ONE_IN * thinning * chains.kernel.num_steps
        is_last = chains.passes + next_passes > most_passes
        # Where x is much smaller than b, it is the cheaper place to see that the chains must go on.
        if is_last or not target.is_partial or (found := convergence_of([kept.draws])).meets(effort.standard):
            sites = by_chain(target.sites, kept.draws)
            found = convergence_of(sites.values())
            if is_last or found.meets(effort.standard):
                break

        if kept.was_stuck:
            chains = with_shorter_steps(chains)
        kept = kept.thinned(DROP_ONE_IN)
        missing = length - kept.draws.shape[1]
        progress.expect(round(missing * thinning) * chains.kernel.num_steps, found.shortfall(effort.standard))
        chains, new = run(chains, missing, thinning, generator, progress.tick)
        kept = kept.followed_by(new)

    divergences = int(kept.divergences[:, -1].sum())
    return Correction(kept.draws, sites, kept.stats, found, divergences, kept.transitions, chains.passes, effort.share)


def by_chain(sites_at: Callable[[Tensor], Sites], x: Tensor) -> Sites:
    """The sites of x (chain, draw, coordinate), from a function that takes a flat batch."""
    return {name: site.unflatten(0, x.shape[:2]) for name, site in sites_at(x.flatten(0, 1)).items()}
