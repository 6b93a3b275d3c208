"""The posterior of a model that is too large to factorise for every draw.

θ is drawn from an emulator of its marginal posterior, which takes a few factorisations for each entry. b and the
effects are drawn from the working model at the nodes of `Cells`. Those also give the marginal's own value, and so
measure the emulator's error: if that has the variance s², sds and means are off by about s² of an sd. Where that is
too much, the emulator is taught the marginal at more and more of its own draws.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides.effects import as_sites
from pyro_regression.inference.collapsed.cells import AtNode, Cells
from pyro_regression.inference.collapsed.emulator import Emulator
from pyro_regression.inference.collapsed.peak import FOR_A_GUIDE, Peak
from pyro_regression.inference.collapsed.rare import RareDirections
from pyro_regression.inference.collapsed.skew import Skew
from pyro_regression.inference.mcmc.correction import FEWEST_DRAWS
from pyro_regression.inference.mcmc.signed_root import SignedRootMap, Slices
from pyro_regression.model import Sites
from pyro_regression.progress import Progress
from pyro_regression.randomness import randn

TOLERANCE = 30 * FOR_A_GUIDE.value  # of the marginal's values. Unlike a gradient, a value's error is of second order
OVERSAMPLING = 8  # the emulator costs nothing, so its draws need hardly repeat
GOOD = 0.02  # an error that needs no more places
PLACES_PER_ENTRY = (8, 16, 32, 64)  # of θ, in each round that teaches the emulator


class Emulated(NamedTuple):
    draws: Sites
    means: Sites
    error: float


class _StandIn(NamedTuple):
    """For θ's log marginal posterior, less its value at the peak."""

    emulator: Emulator
    theta_map: SignedRootMap  # which proposes its draws

    def draws(self, count: int, generator: torch.Generator) -> Tensor:
        return self.theta_map.draws(self.emulator, OVERSAMPLING * count, generator)[::OVERSAMPLING]

    def error(self, places: Tensor, values: Tensor) -> float:
        return float((values - self.emulator(places)).var(correction=0).nan_to_num(torch.inf))

    def taught(self, places: Tensor, values: Tensor, generator: torch.Generator) -> "_StandIn":
        emulator = self.emulator.knowing(places, values)
        return _StandIn(emulator, self.theta_map.refined(emulator, generator))


def emulate(peak: Peak, cost: float, count: int, generator: torch.Generator, progress: Progress) -> Emulated:
    """`cost` is that of the marginal at one θ."""
    problem = peak.marginal.working.problem

    def log_probs(places: Tensor) -> Tensor:
        progress.tick(len(places))
        values = [peak.marginal.moved_to(theta, TOLERANCE).log_prob(theta[None]) for theta in places]
        return torch.cat([places.new_zeros(0), *values])

    def posterior(stand_in: _StandIn) -> tuple[Emulated, Tensor, Tensor]:
        """Also returns the nodes, and the marginal's values there."""
        theta = stand_in.draws(max(count, FEWEST_DRAWS), generator)
        cells = Cells.of(theta, cost, problem.design.structure.size)
        draws, means, values = _at_nodes(peak, theta, cells, generator, progress)
        first = {name: x[:count] for name, x in draws.items()}
        return Emulated(first, means, stand_in.error(cells.nodes, values)), cells.nodes, values

    progress.stage("Mapping the posterior of the sds of the groups")
    slices = Slices.of(log_probs, peak.marginal.theta, peak.value, peak.inverse_hessian)
    stand_in = _StandIn(Emulator.of(slices, problem.model.layout), SignedRootMap.of(slices))
    found, places, values = posterior(stand_in)
    if found.error <= GOOD:
        return found
    del found  # whose effects may fill much of the memory

    progress.stage("Mapping the sds again, since the first map was too rough")
    for per_entry in PLACES_PER_ENTRY:
        stand_in = stand_in.taught(places, values - peak.value, generator)
        places = stand_in.draws(per_entry * len(peak.marginal.theta), generator)
        values = log_probs(places)
        if stand_in.error(places, values) <= GOOD:
            break
    found, _, _ = posterior(stand_in.taught(places, values - peak.value, generator))
    return found


def _at_nodes(
    peak: Peak, theta: Tensor, cells: Cells, generator: torch.Generator, progress: Progress
) -> tuple[Sites, Sites, Tensor]:
    """The draws given θ, their means, and the marginal's values at the nodes."""
    problem, skew = peak.marginal.working.problem, Skew.of(peak.marginal)
    layout, values = problem.model.layout, []
    rare = RareDirections.of(peak.marginal, generator)

    progress.stage("Drawing the group effects", len(cells.nodes))

    def at_node(node: Tensor, members: Tensor, kept: int) -> AtNode:
        progress.tick(1)
        marginal = peak.marginal.moved_to(node, TOLERANCE)
        conditional = marginal.working.given(node[None])
        values.append(marginal.log_prob_of(conditional, node[None]))
        noise = randn(len(members), problem.size, generator=generator)
        b = conditional.b(noise if rare is None else rare(noise))
        mean_b = conditional.mean_b() if rare is None else conditional.b(rare.mean())
        noise = randn(kept, problem.design.structure.size, generator=generator)
        noise = noise if skew is None else skew(noise)[0]
        effects = as_sites(problem.terms, conditional.of_effects.effects(noise, conditional.given_vector(b[:kept])))
        means = layout.sites(torch.cat([mean_b, node[None]], dim=1))
        means |= as_sites(problem.terms, conditional.mean_effects(mean_b))
        return AtNode(layout.sites(torch.cat([b, theta[members]], dim=1)), effects, means)

    draws, means = cells.gather(at_node)
    return draws, means | {name: draws[name].mean(0) for name in layout.nonlinear}, torch.cat(values)
