"""Let warmed-up chains grow, and thin them to match, until they have converged.

On a small problem a transition costs little more for several times the chains. So each chain may first fork into
branches, whose draws are then laid end to end as its own. They share the state that it had reached, so a chain that is
held in one mode still shows in R-hat: this is the nested R-hat of Margossian et al. (2024).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.costs import Costs
from pyro_regression.inference.gibbs.kernel import Kernel, State, acceptance_of_b
from pyro_regression.inference.gibbs.proposals import Cloud
from pyro_regression.inference.gibbs.target import Point, Target
from pyro_regression.inference.mcmc.chains import LONG_WAIT, REJECTED, Tick, chain_length
from pyro_regression.inference.mcmc.correction import FEWEST_DRAWS, GOOD, Correction, by_chain
from pyro_regression.inference.mcmc.diagnostics import convergence_of, plain_r_hat
from pyro_regression.model import Sites
from pyro_regression.progress import Progress
from pyro_regression.tensors import in_pieces

BRANCHES = (1, 2, 5)
PARTING = 3  # draws' worth of transitions that branches need to forget their fork, and that are discarded
GROWTH = 1.15  # of the chains, each time that they have not converged
MARGIN, MOST_GROWTH = 1.05, 2.0  # of that which their effective sample size calls for
MOST_TRANSITIONS = 12_000
MOST_COST = 2e11  # in entry-wise operations, which take a few minutes. The shortest run is never cut for it


class _Run(NamedTuple):
    kernel: Kernel
    state: State
    kept: tuple[tuple[Tensor, Tensor], ...] = ()  # positions, evenly spaced, and the acceptance of b there
    thinning: int = 1
    transitions: int = 0
    cost: float = 0.0


def sample(kernel: Kernel, state: State, draws: int, generator: torch.Generator, progress: Progress) -> Correction:
    chains = len(state.point.b)
    draws = max(draws, FEWEST_DRAWS)
    length = chain_length(draws, chains)
    branches = min(BRANCHES, key=lambda count: (PARTING + length / count) * _cost(kernel, chains * count))
    slots = PARTING + math.ceil(length / branches)

    run = _Run(kernel, _forked(state, branches))
    goal, note = slots, ""
    while True:
        progress.expect(goal - run.transitions, note)
        run = _continued(run, goal, slots, generator, progress.tick)
        x, acceptance = _draws(run, slots, chains, length)
        _, theta, _ = kernel.target.split(x)

        # The share of the budget, which is larger for more draws.
        spent = max(run.transitions * branches / MOST_TRANSITIONS, run.cost / MOST_COST) * FEWEST_DRAWS / draws
        is_last = GROWTH * spent > 1
        growth = GROWTH
        r_hat = plain_r_hat(theta)  # θ is mostly the slowest, and is cheap to check
        note = f"R-hat {r_hat:.3f}"
        if is_last or r_hat < GOOD.r_hat:
            sites = _sites(kernel.target, x, generator)
            found = convergence_of(sites.values())
            if is_last or found.meets(GOOD):
                break
            note = found.shortfall(GOOD)
            growth = max(GROWTH, min(MOST_GROWTH, 1 / spent, MARGIN * GOOD.ess / found.ess))
        goal = math.ceil(growth * goal)
        if kernel.cloud is not None:  # the warm-up may have missed a tail. These refits grow ever rarer, and smaller
            run = run._replace(kernel=replace(run.kernel, cloud=Cloud.of(theta.flatten(0, 1))))

    return Correction(
        x=x,
        sites=sites,
        stats={"acceptance_rate": acceptance},
        convergence=found,
        divergences=0,
        transitions=run.transitions * chains * branches,
        passes=run.transitions,
    )


def _continued(run: _Run, goal: int, slots: int, generator: torch.Generator, tick: Tick) -> _Run:
    """Up to `goal` transitions. At least `slots` of them are kept."""
    kernel, state, kept, thinning, _, cost = run
    wait = longest_wait = torch.zeros_like(state.point.log_rest)
    for count in range(run.transitions + 1, goal + 1):
        state, acceptance = kernel.step(state, count, generator)
        tick(1)
        of_b = acceptance_of_b(acceptance)
        wait = torch.where(of_b < REJECTED, wait + 1, 0)
        longest_wait = longest_wait.maximum(wait)
        if count % thinning == 0:
            kept += ((state.point.position, of_b),)
        if len(kept) == 2 * slots:
            kept, thinning = kept[1::2], 2 * thinning
    cost += (goal - run.transitions) * _cost(kernel, len(wait))
    if longest_wait.max() >= LONG_WAIT:  # far out, the true density may have much heavier tails than the surrogate
        kernel = kernel.refined()
    return _Run(kernel, state, kept, thinning, goal, cost)


def _draws(run: _Run, slots: int, chains: int, length: int) -> tuple[Tensor, Tensor]:
    """The positions and acceptances (chain, draw, …) in evenly spaced slots, with a chain's branches end to end."""
    chosen = [run.kept[round(at * (len(run.kept) - 1) / (slots - 1))] for at in range(PARTING, slots)]
    positions, acceptance = (torch.stack(each, dim=1) for each in zip(*chosen, strict=True))
    return positions.view(chains, -1, positions.shape[2])[:, :length], acceptance.view(chains, -1)[:, :length]


def _cost(kernel: Kernel, chains: int) -> float:
    return Costs.of(kernel, chains).mean(kernel.sweeps)


def _forked(state: State, branches: int) -> State:
    point = Point._make(x.repeat_interleave(branches, dim=0) for x in state.point)
    return State(point, {part: x.repeat_interleave(branches, dim=0) for part, x in state.directions.items()})


def _sites(target: Target, x: Tensor, generator: torch.Generator) -> Sites:
    def sites_at(positions: Tensor) -> Sites:
        return target.rest.sites(*target.split(positions), generator)

    width = max(x.shape[2], target.rest.numbers)
    return by_chain(lambda flat: in_pieces(sites_at, flat, width), x)
