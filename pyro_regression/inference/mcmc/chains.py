"""Warm a batch of chains up, and run them.

Adaptation pools the chains, as in Hoffman and Sountsov (2022): a few transitions of many chains say as much as many
transitions of one. It tunes the kernel's centre and sds, and its number of steps.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.mcmc.hmc import Kernel, State

Tick = Callable[[int], object]  # is told of so many passes over the rows

WINDOW, MOST_WINDOWS = 5, 20  # transitions between two adaptations
SETTLED = 0.1  # a change in a mean or a log sd that needs no further window
NARROWEST = 0.1  # the most that one window may shrink an sd by, since chains that have not moved look narrow
STUCK = 0.02  # a chain's mean acceptance over a window, below which it is moved to another chain's place

MOST_STEPS = 64
# The acceptance to aim for with fewer steps than each count. Long trajectories, as a Laplace prior's kinks need, buy
# it at a worse rate.
TARGET_ACCEPTANCE, TARGET_ACCEPTANCE_OTHERWISE = ((2, 0.85), (8, 0.8)), 0.7
FAR_SHORT = 0.2  # of that target: more steps are needed even before the sds have settled
HOPELESS = 0.5  # an acceptance below which the steps are doubled
GROWTH = 1.3  # of the steps otherwise
REJECTED, LONG_WAIT = 0.1, 12  # this many transitions in a row below that acceptance mark a region that is too stiff


class Chains(NamedTuple):
    kernel: Kernel
    state: State
    passes: int  # over the rows, so far


class Run(NamedTuple):
    draws: Tensor  # of x (chain, draw, coordinate)
    acceptance: Tensor  # (chain, draw): the probability, in the transition that made it
    divergences: Tensor  # (chain, draw): of that chain up to that draw
    transitions: int  # of all the chains together
    was_stuck: bool  # whether a chain has lately sat for long in one place

    def followed_by(self, later: "Run") -> "Run":
        return Run(
            draws=torch.cat([self.draws, later.draws], dim=1),
            acceptance=torch.cat([self.acceptance, later.acceptance], dim=1),
            divergences=torch.cat([self.divergences, self.divergences[:, -1:] + later.divergences], dim=1),
            transitions=self.transitions + later.transitions,
            was_stuck=later.was_stuck,
        )

    def thinned(self, drop_one_in: int) -> "Run":
        kept = [draw for draw in range(self.draws.shape[1]) if draw % drop_one_in]
        divergences = self.divergences[:, kept]
        divergences[:, -1] = self.divergences[:, -1]  # the last draw may be among those dropped
        return self._replace(draws=self.draws[:, kept], acceptance=self.acceptance[:, kept], divergences=divergences)

    @property
    def stats(self) -> dict[str, Tensor]:
        """By ArviZ's names for them."""
        return {"acceptance_rate": self.acceptance, "diverging": pad(self.divergences, (1, 0)).diff() > 0}


def warm_up(kernel: Kernel, position: Tensor, generator: torch.Generator, tick: Tick) -> Chains:
    """Adapt the kernel until a window leaves it alone."""
    state, passes = kernel.init(position), 1
    for window in range(MOST_WINDOWS):
        positions, acceptance = [], torch.zeros_like(state.log_density)
        for _ in range(WINDOW):
            state, info = kernel.step(state, generator)
            positions.append(state.position)
            acceptance += info.acceptance / WINDOW
            tick(kernel.num_steps)
        passes += WINDOW * kernel.num_steps + 1

        sources = without_stuck_chains(acceptance)
        moving = sources.unique()
        mean, log_sd, change = _whitening(torch.stack(positions[1:])[:, moving].flatten(0, 1))
        kernel = replace(kernel, centre=kernel.to_x(mean), sd=kernel.sd * log_sd.exp())
        state = kernel.init((state.position[sources] - mean) / log_sd.exp())

        num_steps = _adapted_steps(kernel.num_steps, float(acceptance[moving].mean()), change)
        if window and change < SETTLED and num_steps == kernel.num_steps:
            break
        kernel = replace(kernel, num_steps=num_steps)
    return Chains(kernel, state, passes)


def run(chains: Chains, count: int, thinning: float, generator: torch.Generator, tick: Tick) -> tuple[Chains, Run]:
    """`count` draws from each chain, on average `thinning` transitions apart."""
    kernel, state, passes = chains
    kept: list[tuple[Tensor, Tensor, Tensor]] = []
    transitions = 0
    divergences = wait = longest_wait = torch.zeros_like(state.log_density)
    while len(kept) < count:
        state, info = kernel.step(state, generator)
        tick(kernel.num_steps)
        transitions += 1
        divergences = divergences + info.is_divergent
        wait = torch.where(info.acceptance < REJECTED, wait + 1, 0)
        longest_wait = longest_wait.maximum(wait)
        if transitions >= round((len(kept) + 1) * thinning):
            kept.append((state.position, info.acceptance, divergences))
    was_stuck = bool(longest_wait.max() >= LONG_WAIT)
    positions, acceptances, so_far = (torch.stack(each, dim=1) for each in zip(*kept, strict=True))
    result = Run(kernel.to_x(positions), acceptances, so_far, transitions * len(wait), was_stuck)
    return Chains(kernel, state, passes + transitions * kernel.num_steps), result


def with_shorter_steps(chains: Chains) -> Chains:
    return chains._replace(kernel=replace(chains.kernel, num_steps=_grown(chains.kernel.num_steps, GROWTH)))


def without_stuck_chains(acceptance: Tensor) -> Tensor:
    """The chain that each goes on from: itself or, if it began where steps are unstable, one that moves."""
    chains = torch.arange(len(acceptance), device=acceptance.device)
    is_stuck = acceptance < STUCK
    if is_stuck.all():
        return chains
    moving, stuck = chains[~is_stuck], chains[is_stuck]
    return chains.index_copy(0, stuck, moving[chains[: len(stuck)] % len(moving)])


def chain_length(draws: int, chains: int) -> int:
    """That gives at least so many draws. It is even, for the split chains of R-hat."""
    return 2 * math.ceil(draws / chains / 2)


def _whitening(positions: Tensor) -> tuple[Tensor, Tensor, float]:
    """Each coordinate's mean and log sd where those exceed their noise, and by how much the largest does."""
    # Among many coordinates, fitting the noise would spoil those that are already right.
    count, size = positions.shape
    error_bound = 2 * math.sqrt((1 + math.log(size)) / count)  # on the largest of so many errors
    changes = torch.stack([positions.mean(0), positions.std(0).clamp(min=NARROWEST).log()])
    mean, log_sd = changes.where(changes.abs() > error_bound, 0)
    return mean, log_sd, float(changes.abs().max()) - error_bound


def _adapted_steps(num_steps: int, acceptance: float, change: float) -> int:
    target = next((rate for below, rate in TARGET_ACCEPTANCE if num_steps < below), TARGET_ACCEPTANCE_OTHERWISE)
    if acceptance >= (target if change < SETTLED else target - FAR_SHORT):
        return num_steps
    return _grown(num_steps, 2 if acceptance < HOPELESS else GROWTH)


def _grown(num_steps: int, factor: float) -> int:
    return min(math.ceil(factor * num_steps), MOST_STEPS)
