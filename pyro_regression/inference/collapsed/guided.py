"""A Normal guide with group effects: its draws, and its ELBO."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyro_regression.guides.effects import EffectsGram, as_sites, draw_effects
from pyro_regression.inference.collapsed.cells import AtNode, Cells
from pyro_regression.inference.collapsed.problem import Problem, standard_log_prob
from pyro_regression.inference.outcome import all_in_chains
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.model import Model, Sites
from pyro_regression.randomness import randn
from pyro_regression.tensors import PIECE_NUMBERS, in_pieces

CHEAP = 2e4  # entry-wise operations in a factorisation, up to which every draw gets its own
ELBO_NUMBERS, FEWEST_FOR_ELBO, MOST_FOR_ELBO = 2**19, 2, 1024  # as many draws as fit in the first, within these bounds


@torch.no_grad()
def with_effects(
    model: Model, grams: Sequence[EffectsGram], draws: Sites, means: Sites, generator: torch.Generator
) -> tuple[Sites, Sites]:
    """Add the effects to what `guide_draws` gives. The draws may change their order."""
    flat, of_effects = _with_effects(model, grams, {name: x.flatten(0, 1) for name, x in draws.items()}, generator)
    return all_in_chains(flat), means | of_effects


def _with_effects(
    model: Model, grams: Sequence[EffectsGram], draws: Sites, generator: torch.Generator
) -> tuple[Sites, Sites]:
    layout = model.layout
    points = layout.point(draws)
    structures = [gram.matrix.structure for gram in grams]
    size, cost = sum(each.size for each in structures), sum(each.cost for each in structures)

    def effects_at(b: Tensor, theta: Tensor, noise: Tensor) -> Sites:
        return as_sites(layout.groups, draw_effects(model, grams, b, theta, noise)[0])

    def own_effects(points: Tensor) -> Sites:
        b, theta = points.tensor_split([layout.size], dim=1)
        return effects_at(b, theta, randn(len(points), size, generator=generator))

    if cost <= CHEAP:
        effects = in_pieces(own_effects, points, sum(each.numbers for each in structures))
        return draws | effects, {name: values.mean(0) for name, values in effects.items()}

    def at_node(node: Tensor, members: Tensor, kept: int) -> AtNode:
        b = points[members, : layout.size]
        noise = torch.cat([b.new_zeros(1, size), randn(kept, size, generator=generator)])
        found = effects_at(torch.cat([b.mean(0, keepdim=True), b[:kept]]), node[None], noise)
        own = {name: values[members] for name, values in draws.items()}
        return AtNode(own, {name: x[1:] for name, x in found.items()}, {name: x[:1] for name, x in found.items()})

    return Cells.of(points[:, layout.size :], cost, size).gather(at_node)


@torch.no_grad()
def elbo(
    problem: Problem, grams: Sequence[EffectsGram], loc: Tensor, factor: JointFactor, generator: torch.Generator
) -> float:
    """By Monte Carlo, as Pyro's `Trace_ELBO` would estimate it."""
    model, layout, structure = problem.model, problem.model.layout, problem.design.structure
    count = min(max(int(ELBO_NUMBERS / (structure.cost + problem.base.numel())), FEWEST_FOR_ELBO), MOST_FOR_ELBO)

    def log_ratios(noise: Tensor) -> Tensor:
        b, theta = (loc + factor.times(noise[:, : len(loc)])).tensor_split([layout.size], dim=1)
        effects, log_jacobian = draw_effects(model, grams, b, theta, noise[:, len(loc) :])
        log_joint = problem.log_joint(b, theta, [effects[at] for at in problem.order])
        return log_joint + log_jacobian - standard_log_prob(noise)

    noise = randn(count, len(loc) + structure.size, generator=generator)
    batch_size = max(PIECE_NUMBERS // structure.numbers, 1)
    mean = torch.cat([log_ratios(piece) for piece in noise.split(batch_size)]).mean()
    return float(mean + factor.log_det() + layout.log_volume())
