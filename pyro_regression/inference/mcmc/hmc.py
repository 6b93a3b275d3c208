"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014), for a batch of chains.

Write the log density as  −½ |y|² + r(y).  The Hamiltonian flow of the first part is a rotation of position y and
momentum v, which is solved exactly. Only the remainder r needs steps. Each, of angle h, is

    v ← v + (h/2) ∇r(y),      (y, v) ← (y cos h + v sin h,  v cos h − y sin h),      v ← v + (h/2) ∇r(y).

A quarter turn gives an independent draw of a standard Normal. Where r is small it takes one to three steps, in any
number of dimensions. Positions are (chain, coordinate), and nothing here reads a value on the host.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.randomness import randn, uniform

TURN = math.pi / 2
JITTER = 0.2  # each trajectory is longer or shorter by up to this share, so that no direction resonates
DIVERGENT = 1000  # a rise in the energy that marks a trajectory as divergent, as in Stan


class State(NamedTuple):
    position: Tensor  # y
    log_density: Tensor
    force: Tensor  # ∇r


class Info(NamedTuple):
    """Per chain."""

    acceptance: Tensor  # the probability
    is_divergent: Tensor


@dataclass(frozen=True)
class Kernel:
    """Transitions for the density `log_prob` of x = centre + sd · y."""

    log_prob: Callable[[Tensor], Tensor]
    centre: Tensor
    sd: Tensor
    num_steps: int

    @classmethod
    def unadapted(cls, log_prob: Callable[[Tensor], Tensor], like: Tensor, num_steps: int) -> Self:
        """With y = x, for positions `like` these."""
        return cls(log_prob, torch.zeros_like(like[0]), torch.ones_like(like[0]), num_steps)

    def to_x(self, position: Tensor) -> Tensor:
        return self.centre.addcmul(self.sd, position)

    def init(self, position: Tensor) -> State:
        """One pass over the rows."""
        x = self.to_x(position).requires_grad_()
        log_density = self.log_prob(x)
        (gradient,) = torch.autograd.grad(log_density.sum(), x)
        return State(position, log_density.detach(), position.addcmul(self.sd, gradient))

    def step(self, state: State, generator: torch.Generator) -> tuple[State, Info]:
        """One transition of every chain, in `num_steps` passes."""
        momentum = randn(*state.position.shape, generator=generator)
        length, threshold = uniform(2, len(momentum), generator=generator)
        angle = (1 + JITTER * (2 * length[:, None] - 1)) * (TURN / self.num_steps)
        proposal, final_momentum = self._integrate(state, momentum, angle)

        log_ratio = _energy(state, momentum) - _energy(proposal, final_momentum)
        log_ratio = log_ratio.nan_to_num(nan=-math.inf, posinf=-math.inf)
        info = Info(log_ratio.clamp(max=0).exp(), log_ratio < -DIVERGENT)
        return _select(threshold.log() < log_ratio, proposal, state), info

    def _integrate(self, state: State, momentum: Tensor, angle: Tensor) -> tuple[State, Tensor]:
        cos, sin, half = angle.cos(), angle.sin(), angle / 2
        for _ in range(self.num_steps):
            momentum = momentum.addcmul(half, state.force)
            position = (cos * state.position).addcmul_(sin, momentum)
            momentum = (cos * momentum).addcmul_(sin, state.position, value=-1)
            state = self.init(position)
            momentum.addcmul_(half, state.force)
        return state, momentum


def _select(is_first: Tensor, first: State, second: State) -> State:
    """For each chain, one state or the other."""
    return State(
        torch.where(is_first[:, None], first.position, second.position),
        torch.where(is_first, first.log_density, second.log_density),
        torch.where(is_first[:, None], first.force, second.force),
    )


def _energy(state: State, momentum: Tensor) -> Tensor:
    return momentum.square().sum(1) / 2 - state.log_density
