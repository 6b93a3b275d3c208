"""The posterior of a model that is too large to factorise for every draw.

θ is drawn from an emulator of its marginal posterior, which takes a few factorisations for each entry. b and the
effects are drawn from the working model at the nodes of `Cells`. Those also give the marginal's own value, and so
measure the emulator's error: if that has the variance s², sds and means are off by about s² of an sd.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides.effects import as_sites
from pyro_regression.inference.collapsed.cells import AtNode, Cells
from pyro_regression.inference.collapsed.peak import FOR_A_GUIDE, Peak
from pyro_regression.inference.collapsed.skew import Skew
from pyro_regression.inference.mcmc.chains import Tick
from pyro_regression.inference.mcmc.importance import resample
from pyro_regression.inference.mcmc.signed_root import SignedRootMap, Slices
from pyro_regression.model import Sites
from pyro_regression.randomness import randn

TOLERANCE = 30 * FOR_A_GUIDE.value  # of the marginal's values. Unlike a gradient, a value's error is of second order
OVERSAMPLING = 8  # the emulator costs nothing, so its draws need hardly repeat


class Emulated(NamedTuple):
    draws: Sites
    means: Sites
    error: float


def emulate(peak: Peak, cost: float, count: int, generator: torch.Generator, tick: Tick) -> Emulated | None:
    """None, if even the emulator cannot be drawn from. `cost` is that of the marginal at one θ."""
    problem = peak.marginal.working.problem
    layout = problem.model.layout

    def log_probs(places: Tensor) -> Tensor:
        tick(len(places))
        values = [peak.marginal.moved_to(theta, TOLERANCE).log_prob(theta[None]) for theta in places]
        return torch.cat([places.new_zeros(0), *values])

    slices = Slices.of(log_probs, peak.marginal.theta, peak.value, peak.inverse)
    emulator, theta_map = slices.emulator(), SignedRootMap.of(slices)

    def log_prob(x: Tensor) -> Tensor:
        theta, log_jacobian = theta_map(x)
        return emulator(theta) + log_jacobian

    size = len(slices.peak)
    if (found := resample(log_prob, size, size, OVERSAMPLING * count, generator)) is None:
        return None
    theta, _ = theta_map(found.x[::OVERSAMPLING])
    cells = Cells.of(theta, cost, problem.design.structure.size)
    skew = Skew.of(peak.marginal)
    values = []

    def at_node(node: Tensor, members: Tensor, kept: int) -> AtNode:
        tick(1)
        marginal = peak.marginal.moved_to(node, TOLERANCE)
        conditional = marginal.working.given(node[None])
        values.append(marginal.log_prob_of(conditional, node[None]))
        b, mean_b = conditional.b(randn(len(members), problem.size, generator=generator)), conditional.mean_b()
        noise = randn(kept, problem.design.structure.size, generator=generator)
        noise = noise if skew is None else skew(noise)[0]
        effects = as_sites(problem.terms, conditional.of_effects.effects(noise, conditional.given(b[:kept])))
        means = layout.sites(torch.cat([mean_b, node[None]], dim=1))
        means |= as_sites(problem.terms, conditional.mean_effects(mean_b))
        return AtNode(layout.sites(torch.cat([b, theta[members]], dim=1)), effects, means)

    draws, means = cells.gather(at_node)
    means |= {name: draws[name].mean(0) for name in layout.hyperparameters.names}
    error = (torch.cat(values) - emulator(cells.nodes)).var(correction=0)
    return Emulated(draws, means, float(error.nan_to_num(torch.inf)))
