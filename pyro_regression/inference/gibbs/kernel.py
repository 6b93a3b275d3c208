"""The two kinds of transition, for a batch of chains.

- `by_entries` needs no factorisation. It sweeps over b, moves a picked entry, and then each part of θ.
- `jointly` is the block Gibbs step: the local scales given b, and then all of b, and θ with it, given the scales. It
  is indifferent to correlated columns, and to a b that is tied to the noise, but costs the cube of its size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypeAlias

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.moves import Proposal, redrawn, stretched, with_others, with_scales, with_theta
from pyro_regression.inference.gibbs.proposals import Cloud, Walk
from pyro_regression.inference.gibbs.sweep import Sweep
from pyro_regression.inference.gibbs.target import Point, Target, metropolis, select
from pyro_regression.randomness import randn, uniform

Part: TypeAlias = Literal["scales", "stretch", "others"]  # the walks: two in what the priors on b read, and the rest
Acceptance: TypeAlias = dict[str, Tensor]  # of each chain, by move
PickedMove: TypeAlias = Callable[[Target, Point, torch.Generator], Proposal]

MOST_HMC_STEPS = 32
LEAP_SHARE = 0.75  # of the joint proposals of θ, where there are leaps
MOVES = {"scales": with_scales, "stretch": stretched, "others": with_others}


class State(NamedTuple):
    point: Point
    directions: dict[Part, Tensor]  # of the walks


@dataclass(frozen=True, eq=False)
class Kernel:
    target: Target
    sweeps: int  # transitions by entries, for each joint one

    sweep: Sweep
    picked: tuple[PickedMove, ...]  # the moves of one entry that are in use
    walks: dict[Part, Walk]  # for those parts of θ that the model has
    effects_angle: float  # by which their noise turns towards fresh noise

    num_steps: int  # of HMC
    cloud: Cloud | None  # if there is any θ
    leaps: bool  # whether most of its proposals give way to `_or_leap`
    sds: Tensor  # each entry's standard error, with the others integrated out

    def step(self, state: State, count: int, generator: torch.Generator) -> tuple[State, Acceptance]:
        """The transition with this number."""
        return (self.jointly if self.is_joint(count) else self.by_entries)(state, generator)

    def is_joint(self, count: int) -> bool:
        return count % (self.sweeps + 1) == 0

    def refined(self) -> Self:
        """With its moves of b in shorter parts."""
        sweep = Sweep.of(self.target.surrogate, 2 * len(self.sweep.pieces))
        return replace(self, sweep=sweep, num_steps=min(self.num_steps + 1, MOST_HMC_STEPS))

    @torch.inference_mode()
    def by_entries(self, state: State, generator: torch.Generator) -> tuple[State, Acceptance]:
        target, directions = self.target, dict(state.directions)
        point, of_sweep = self.sweep.step(target, state.point, generator)
        acceptance = {"sweep": of_sweep}
        for move in self.picked:
            point, _ = _judged(point, move(target, point, generator), generator)

        for part, walk in self.walks.items():
            theta, direction = walk.propose(point.theta, directions[part], generator)
            point, acceptance[part] = _judged(point, MOVES[part](target, point, theta), generator)
            directions[part] = direction.where(acceptance[part][:, None], -direction)

        if target.rest.effects_size:
            point, acceptance["effects"] = _judged(point, self._with_effects(point, generator), generator)
        return State(point, directions), acceptance

    def jointly(self, state: State, generator: torch.Generator) -> tuple[State, Acceptance]:
        target = self.target
        point = state.point.cloned()
        local = target.prior.next_local(point.local, point.b, target.prior.widths(point.theta), generator)
        here, acceptance = redrawn(target, point._replace(local=local), self.num_steps, generator)
        if self.cloud is not None:
            theta, of_choice = self.cloud.propose(here.point.theta, generator)
            if self.leaps:
                theta, of_choice = self._or_leap(here.point.theta, theta, of_choice, generator)
            there, log_ratio = with_theta(target, here, theta, self.sds)
            here = there.where(metropolis(log_ratio + of_choice, generator), here)
        return state._replace(point=here.point), {"b": acceptance}

    def _or_leap(
        self, theta: Tensor, proposal: Tensor, of_choice: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """A long symmetric step that leaves the priors' scales alone.

        Where a horseshoe fits wide data exactly, sigma is tiny, and the local scales rule out nearly all of the cloud.
        """
        leapt = self.walks["others"].leap(theta, generator)
        is_leap = uniform(len(theta), generator=generator) < LEAP_SHARE
        return leapt.where(is_leap[:, None], proposal), of_choice.masked_fill(is_leap, 0)

    def _with_effects(self, point: Point, generator: torch.Generator) -> Proposal:
        """A turn keeps a standard Normal (Neal 1998), so only the rest of their density is judged."""
        fresh = randn(*point.effects.shape, generator=generator)
        effects = math.cos(self.effects_angle) * point.effects + math.sin(self.effects_angle) * fresh
        new = self.target.point(point.b, point.local, point.theta, effects)
        of_normal = (effects.square() - point.effects.square()).sum(1) / 2
        return Proposal(new, new.log_rest - point.log_rest + of_normal)


def acceptance_of_b(acceptance: Acceptance) -> Tensor:
    """Each chain's, for the move of b in a transition of either kind."""
    return acceptance["b"].double() if "b" in acceptance else acceptance["sweep"].double().mean(0)


def _judged(point: Point, proposal: Proposal, generator: torch.Generator) -> tuple[Point, Tensor]:
    is_accepted = metropolis(proposal.log_ratio, generator)
    return select(is_accepted, proposal.point, point), is_accepted
