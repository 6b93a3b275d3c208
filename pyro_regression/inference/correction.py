"""Draw from the posterior itself, where the guide is not close enough to it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides import Spread
from pyro_regression.inference.hmc import Chains
from pyro_regression.inference.mixing import mixing
from pyro_regression.inference.target import Target
from pyro_regression.inference.transport import Transport

CHAINS, SHORTEST = 40, 100  # R-hat reads high on shorter chains, however good their draws
GOOD_R_HAT, GOOD_ESS = 1.015, 2000
USABLE_R_HAT, USABLE_ESS = 1.02, 1000  # short of these, or with many divergences, the draws are not trusted
MOST_PASSES = 10_000  # over the rows, each for all chains at once


class Correction(NamedTuple):
    sites: dict[str, Tensor]  # (chain, draw, …)
    r_hat: float
    ess: float
    divergences: int
    transitions: int
    passes: int

    @property
    def trusted(self) -> bool:
        return self.r_hat <= USABLE_R_HAT and self.ess >= USABLE_ESS and self.divergences <= self.transitions / 100


def correct(target: Target, loc: Tensor, spread: Spread, draws: int, generator: torch.Generator, tick: Callable[[], object]) -> Correction:
    """At least `draws` draws. The chains double in length, and are thinned to match, until they have mixed."""
    transport = Transport(target, loc, spread)
    chains = Chains(transport.log_prob, CHAINS, sum(transport.sizes), transport.sizes[-1], generator, tick)
    chains.warm_up()

    def run(count: int, thinning: int) -> Tensor:
        kept = []
        for _ in range(count):
            for _ in range(thinning):
                chains.advance()
            kept.append(chains.x)
        x = torch.stack(kept, dim=1)
        return transport.points(x.flatten(0, 1), generator).unflatten(0, (CHAINS, count))

    length, thinning = max(2 * math.ceil(draws / CHAINS / 2), SHORTEST), 1
    z = run(length, thinning)
    while True:
        sites = target.coordinates.sites(z)
        r_hat, ess = mixing(torch.cat([site.reshape(CHAINS, length, -1).permute(2, 0, 1) for site in sites.values()]))
        good = r_hat < GOOD_R_HAT and ess >= GOOD_ESS
        if good or chains.passes + length * thinning * chains.steps > MOST_PASSES:
            return Correction(sites, r_hat, ess, int(chains.divergences), CHAINS * length * thinning, chains.passes)
        thinning *= 2
        z = torch.cat([z[:, 1::2], run(length // 2, thinning)], dim=1)
