"""Draw from the posterior itself, where the guide is not close enough to it.

    x  ──Transport──▶  (a, θ)  ──Subspace──▶  (b, θ)  ──Layout──▶  sites

The chains run on x. For wide data a is the few directions of b that the rows see, and otherwise it is b.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.mcmc.chains import Chains, Tick, run, warm_up, with_shorter_steps
from pyro_regression.inference.mcmc.diagnostics import Convergence, convergence
from pyro_regression.inference.mcmc.hmc import Kernel
from pyro_regression.inference.mcmc.subspace import Subspace
from pyro_regression.inference.mcmc.transport import Transport
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.model import Sites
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
CHAINS_IF_TINY, CHAINS_IF_TINY_AND_GAUSSIAN = 100, 125
STEPS_IF_LEARNED = 2  # a learned scale has long tails, in which a trajectory of one step sticks
DROPPED = 3  # each time that the chains grow, one draw in this many makes way for a new one


class Correction(NamedTuple):
    sites: Sites  # (chain, draw, …)
    convergence: Convergence
    divergences: int
    transitions: int
    passes: int

    @property
    def is_trusted(self) -> bool:
        return self.convergence.meets(USABLE) and self.divergences <= MOST_DIVERGENT * self.transitions


def correct(log_joint: LogJoint, guide: Estimate, draws: int, generator: torch.Generator, tick: Tick) -> Correction:
    """At least `draws` draws. The chains grow by half, and are thinned to match, until they have converged."""
    subspace = Subspace.of(log_joint, guide)
    transport = Transport.of(subspace.log_joint, subspace.guide)
    chains = _warm_chains(transport, generator, tick)

    def sites_at(x: Tensor) -> Sites:
        b, theta, _ = transport.forward(x)
        return log_joint.model.layout.sites(torch.cat([subspace.lift(b, theta, generator), theta], dim=1))

    draws = max(draws, FEWEST_DRAWS)
    length = 2 * math.ceil(draws / len(chains.state.position) / 2)  # even, for the split chains of R-hat
    kept, thinning = chains.state.position[:, None][:, :0], 1.0
    divergences = transitions = 0
    while True:
        chains, new = run(chains, length - kept.shape[1], thinning, generator, tick)
        x = torch.cat([kept, new.draws], dim=1)
        divergences += new.divergences
        transitions += new.transitions

        thinning *= DROPPED / (DROPPED - 1)
        next_passes = length / DROPPED * thinning * chains.kernel.num_steps
        is_last = chains.passes + next_passes > MOST_PASSES * draws / FEWEST_DRAWS
        # Where x is much smaller than b, it is the cheaper place to see that the chains must go on.
        if is_last or not subspace.hidden or _convergence([x]).meets(GOOD):
            flat = in_pieces(sites_at, x.flatten(0, 1), log_joint.size)
            sites = {name: site.unflatten(0, x.shape[:2]) for name, site in flat.items()}
            found = _convergence(sites.values())
            if is_last or found.meets(GOOD):
                return Correction(sites, found, divergences, transitions, chains.passes)
        if new.was_stuck:
            chains = with_shorter_steps(chains)
        kept = x[:, [draw for draw in range(length) if draw % DROPPED]]


def _warm_chains(transport: Transport, generator: torch.Generator, tick: Tick) -> Chains:
    log_joint, count = transport.log_joint, CHAINS
    if log_joint.row_count + transport.size <= TINY:
        count = CHAINS_IF_TINY_AND_GAUSSIAN if log_joint.model.family.least_squares else CHAINS_IF_TINY
    position = randn(count, transport.size, generator=generator)
    num_steps = STEPS_IF_LEARNED if log_joint.prior.learned_scales else 1
    kernel = Kernel(transport.log_prob, torch.zeros_like(position[0]), torch.ones_like(position[0]), num_steps)
    return warm_up(kernel, position, generator, tick)


def _convergence(sites: Iterable[Tensor]) -> Convergence:
    return convergence([torch.atleast_3d(site).cpu().numpy() for site in sites])
