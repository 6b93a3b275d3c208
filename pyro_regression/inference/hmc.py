"""A batch of Hamiltonian Monte Carlo chains for a density that is close to a standard Normal."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pyro_regression.randomness import randn

MOST_STEPS = 64
WINDOW = 5  # transitions between two adaptations
SETTLED = 0.1  # a change in a mean or a log sd that needs no further window


class Chains:
    """Chains on x = centre + sd · y that advance together, one gradient pass at a time.

    The integrator moves y exactly as a standard Normal would, by rotation, and takes steps only for
    what the density has beyond that. A quarter turn, which gives an independent draw, then needs one
    to three steps in any number of dimensions.
    """

    def __init__(
        self,
        log_prob: Callable[[Tensor], Tensor],
        count: int,
        size: int,
        steps: int,
        generator: torch.Generator,
        tick: Callable[[], object],
    ) -> None:
        self.log_prob, self.generator, self.tick = log_prob, generator, tick
        self.steps, self.passes, self.transitions = steps, 0, 0
        self.y = randn(count, size, generator=generator)
        self.centre, self.sd = self.y.new_zeros(size), self.y.new_ones(size)
        self.divergences, self.longest_wait = self.y.new_zeros(()), self.y.new_zeros(count)
        self.value, self.force = self._evaluate(self.y)

    def warm_up(self) -> None:
        """Adapt the centre, the sds and the number of steps until a window leaves them alone."""
        for window in range(20):
            draws, acceptance = [], self.y.new_zeros(len(self.y))
            for _ in range(WINDOW):
                acceptance += self.advance() / WINDOW
                draws.append(self.y)
            stuck = acceptance < 0.02
            if 0 < stuck.sum() < len(stuck):  # a start far out, where the steps are unstable
                donors = (~stuck).nonzero()[:, 0]
                self.y[stuck] = self.y[donors[torch.arange(int(stuck.sum()), device=stuck.device) % len(donors)]]
                acceptance, draws = acceptance[donors], [draw[donors] for draw in draws]
            rate, change = float(acceptance.mean()), self._whiten(torch.cat(draws[1:]))
            # Long trajectories, as a Laplace prior's kinks need, buy acceptance at a worse rate.
            enough = 0.85 if self.steps == 1 else 0.8 if self.steps < 8 else 0.7
            if rate < enough and self.steps < MOST_STEPS and (change < SETTLED or rate < enough - 0.2):
                self.steps = min(math.ceil(self.steps * (2 if rate < 0.5 else 1.3)), MOST_STEPS)
            elif window and change < SETTLED:
                break
        self.transitions, self.divergences = 0, torch.zeros_like(self.divergences)

    def run(self, count: int, spacing: float) -> Tensor:
        """`count` draws of x (chain, draw, coordinate), on average `spacing` transitions apart."""
        draws, waiting = [], self.y.new_zeros(len(self.y))
        self.longest_wait = torch.zeros_like(waiting)
        for draw in range(count):
            for _ in range(round((draw + 1) * spacing) - round(draw * spacing)):
                waiting = (waiting + 1) * (self.advance() < 0.1)
                self.longest_wait = self.longest_wait.maximum(waiting)
            draws.append(self._to_x(self.y))
        return torch.stack(draws, dim=1)

    def loosen(self) -> None:
        """Take shorter steps if, in the last run, a chain sat for long in a region too stiff for them."""
        if self.longest_wait.max() >= 12:
            self.steps = min(math.ceil(1.3 * self.steps), MOST_STEPS)

    def advance(self) -> Tensor:
        """One transition of every chain, with no read on the host. Returns the acceptance probabilities."""
        momentum = randn(*self.y.shape, generator=self.generator)
        uniform = torch.rand(2, len(self.y), generator=self.generator, dtype=self.y.dtype, device=self.y.device)
        angle = (0.8 + 0.4 * uniform[0, :, None]) * (math.pi / 2 / self.steps)
        cos, sin, half = angle.cos(), angle.sin(), angle / 2

        y, value, force = self.y, self.value, self.force
        energy = momentum.square().sum(1) / 2 - value
        for _ in range(self.steps):
            momentum = momentum.addcmul(half, force)
            y, momentum = (cos * y).addcmul_(sin, momentum), (cos * momentum).addcmul_(sin, y, value=-1)
            value, force = self._evaluate(y)
            momentum.addcmul_(half, force)
        gain = (energy - (momentum.square().sum(1) / 2 - value)).nan_to_num(-math.inf, -math.inf)

        accepted = uniform[1].log() < gain
        self.y = torch.where(accepted[:, None], y, self.y)
        self.force = torch.where(accepted[:, None], force, self.force)
        self.value = torch.where(accepted, value, self.value)
        self.transitions += len(y)
        self.divergences += (gain < -1000).sum()
        return gain.clamp(max=0).exp()

    def _to_x(self, y: Tensor) -> Tensor:
        return self.centre.addcmul(self.sd, y)

    def _evaluate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The log density, and its gradient less that of the standard Normal."""
        x = self._to_x(y).requires_grad_()
        value = self.log_prob(x)
        (gradient,) = torch.autograd.grad(value.sum(), x)
        self.passes += 1
        self.tick()
        return value.detach(), y.addcmul(self.sd, gradient)

    def _whiten(self, draws: Tensor) -> float:
        """Whiten by these draws of y. Returns the largest change in a mean or a log sd, beyond their noise."""
        # Among many coordinates, fitting the noise would spoil those that are already right.
        noise = 2 * math.sqrt((1 + math.log(draws.shape[1])) / len(draws))
        changes = torch.stack([draws.mean(0), draws.std(0).clamp(min=0.1).log()])
        mean, log_sd = changes * (changes.abs() > noise)
        self.centre, self.sd, self.y = self._to_x(mean), self.sd * log_sd.exp(), (self.y - mean) / log_sd.exp()
        self.value, self.force = self._evaluate(self.y)
        return float(changes.abs().max()) - noise
