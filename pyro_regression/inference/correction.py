"""Draw from the posterior itself, where the guide is not close enough to it."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.hmc import Chains
from pyro_regression.inference.mixing import mixing
from pyro_regression.inference.step import Estimate
from pyro_regression.inference.target import Target
from pyro_regression.inference.transport import LearnedScaleTransport, Transport
from pyro_regression.numerics import in_pieces

FEWEST_DRAWS = 4000
GOOD_R_HAT, GOOD_ESS = 1.015, 2000
USABLE_R_HAT, USABLE_ESS = 1.02, 1000  # short of these, or with many divergences, the draws are not trusted
MOST_PASSES = 20_000  # over the rows, each for all chains at once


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


def correct(
    target: Target, guide: Estimate, draws: int, generator: torch.Generator, tick: Callable[[], object]
) -> Correction:
    """At least `draws` draws. The chains grow by half, and are thinned to match, until they have mixed."""
    learned = target.model.learns_scale
    transport = (LearnedScaleTransport if learned else Transport)(target, guide)
    # A pass over a tiny problem costs the same for any number of chains. But R-hat reads high on short ones.
    is_tiny = len(target.likelihood) + sum(transport.sizes) <= 128
    width = 40 if not is_tiny else 125 if target.model.family.least_squares else 100
    # A learned scale has long tails, in which a trajectory of one step sticks.
    chains = Chains(transport.log_prob, width, sum(transport.sizes), 2 if learned else 1, generator, tick)
    chains.warm_up()

    length, spacing = 2 * math.ceil(max(draws, FEWEST_DRAWS) / width / 2), 1.0
    x = chains.run(length, spacing)
    while True:
        spent = chains.passes + length * spacing * chains.steps / 2 > MOST_PASSES * max(draws / FEWEST_DRAWS, 1)
        # Where x is much smaller than b, it is the cheaper place to see that the chains must go on.
        if spent or transport.subspace is None or _is_good(*_mixing([x])):
            sites = in_pieces(
                lambda piece: target.coordinates.sites(transport.points(piece, generator)), x.flatten(0, 1), target.size
            )
            sites = {name: site.unflatten(0, (width, length)) for name, site in sites.items()}
            r_hat, ess = _mixing(sites.values())
            if spent or _is_good(r_hat, ess):
                return Correction(sites, r_hat, ess, int(chains.divergences), chains.transitions, chains.passes)
        chains.loosen()
        spacing, kept = 1.5 * spacing, x[:, [draw for draw in range(length) if draw % 3]]
        x = torch.cat([kept, chains.run(length - kept.shape[1], spacing)], dim=1)


def _mixing(sites: Iterable[Tensor]) -> tuple[float, float]:
    return mixing([torch.atleast_3d(site).cpu().numpy() for site in sites])


def _is_good(r_hat: float, ess: float) -> bool:
    return r_hat < GOOD_R_HAT and ess >= GOOD_ESS
