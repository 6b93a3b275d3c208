"""A batch of Hamiltonian Monte Carlo chains for a density that is close to a standard Normal."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pyro_regression.guides import Scale, Spread
from pyro_regression.numerics import eye, psd_root, randn

TARGET_ACCEPTANCE = 0.85
MOST_STEPS = 64
WINDOW = 6  # transitions between two adaptations


class Chains:
    """Chains on x = centre + spread · y that advance together, one gradient pass at a time.

    The integrator moves y exactly as a standard Normal would, by rotation, and takes steps only for
    what the density has beyond that. A quarter turn, which gives an independent draw, then needs two
    or three steps in any number of dimensions.
    """

    def __init__(
        self,
        log_prob: Callable[[Tensor], Tensor],
        count: int,
        size: int,
        correlated: int,
        generator: torch.Generator,
        tick: Callable[[], object],
    ) -> None:
        """The last `correlated` of the `size` coordinates get a full covariance in the warm-up."""
        self.log_prob, self.generator, self.tick = log_prob, generator, tick
        self.steps, self.passes, self.plain = 2, 0, size - correlated
        self.y = randn(count, size, generator=generator)
        self.centre = self.y.new_zeros(size)
        self.spread = Spread.diagonal(self.y.new_ones(size), self.plain)
        self.divergences = self.y.new_zeros(())
        self.value, self.force = self._evaluate(self.y)

    @property
    def x(self) -> Tensor:
        return self._to_x(self.y)

    def warm_up(self) -> None:
        """Adapt the centre, the spread and the number of steps until a window leaves them alone."""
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
            change = self._recentre(torch.cat(draws[1:]))
            rate = float(acceptance.mean())
            if rate < TARGET_ACCEPTANCE and self.steps < MOST_STEPS and (change < 0.3 or rate < 0.6):
                self.steps = min(math.ceil(self.steps * (2 if rate < 0.6 else 1.3)), MOST_STEPS)
            elif window and change < 0.3:
                break
        self.divergences.zero_()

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
        self.divergences += (gain < -1000).sum()
        return gain.clamp(max=0).exp()

    def _to_x(self, y: Tensor) -> Tensor:
        return self.centre + self.spread.times(y)

    def _evaluate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The log density, and its gradient less that of the standard Normal."""
        x = self._to_x(y).requires_grad_()
        value = self.log_prob(x)
        (gradient,) = torch.autograd.grad(value.sum(), x)
        self.passes += 1
        self.tick()
        return value.detach(), self.spread.transpose_times(gradient) + y

    def _recentre(self, draws: Tensor) -> float:
        """Whiten by these draws of y. Returns the largest change in a mean or a log sd, beyond their noise."""
        noise = 2 * math.sqrt((1 + math.log(draws.shape[1])) / len(draws))
        mean, log_sd = draws.mean(0), draws.std(0).clamp(min=0.1).log()
        change = float(torch.cat([mean.abs() / 1.5, log_sd.abs()]).max()) - noise
        # Among many coordinates, fitting the noise would spoil those that are already right.
        plain = self.plain
        mean[:plain] *= mean[:plain].abs() > 1.5 * noise
        sd = (log_sd[:plain] * (log_sd[:plain].abs() > noise)).exp()
        centred = draws[:, plain:] - mean[plain:]
        covariance = centred.T @ centred / len(draws) + 0.01 * eye(centred.shape[1], draws)
        root = psd_root(covariance).T

        self.centre = self._to_x(mean)
        self.spread = Spread(Scale.diagonal(self.spread.scale.outer * sd), self.spread.tail @ root)
        y = self.y - mean
        self.y = torch.cat([y[:, :plain] / sd, torch.linalg.solve_ex(root, y[:, plain:].T).result.T], dim=1)
        self.value, self.force = self._evaluate(self.y)
        return change
