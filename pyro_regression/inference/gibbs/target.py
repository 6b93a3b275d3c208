"""What the chains run on: the joint density of b, the local scales, θ and the noise of any group effects."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.scales import GivenScales
from pyro_regression.inference.gibbs.surrogate import Curvature, Surrogate
from pyro_regression.model import Sites
from pyro_regression.randomness import uniform


class Point(NamedTuple):
    """Each is (chain, …)."""

    b: Tensor  # as `GivenScales` has the chains hold it
    local: Tensor
    theta: Tensor
    effects: Tensor  # their standard noise
    log_rest: Tensor

    @property
    def position(self) -> Tensor:
        """All that a draw is made from."""
        return torch.cat([self.b, self.theta, self.effects], dim=1)

    def cloned(self) -> "Point":
        """Out of inference mode, for autograd."""
        return Point._make(x.clone() for x in self)


class Rest(Protocol):
    """All of the log joint but the priors on the entries of b."""

    @property
    def effects_size(self) -> int: ...

    @property
    def cost(self) -> float:
        """Of the density at one point, in entry-wise operations."""

    @property
    def numbers(self) -> int:
        """That `sites` works on, for one point."""

    def log_prob(self, b: Tensor, theta: Tensor, effects: Tensor) -> Tensor:
        """It can be differentiated by b and the effects."""

    def about(self, b: Tensor, theta: Tensor, effects: Tensor) -> tuple[Self, Curvature]:
        """Itself and the rows' curvature, fitted to these points and to the family's information at their mean."""

    def sites(self, b: Tensor, theta: Tensor, effects: Tensor, generator: torch.Generator) -> Sites: ...


@dataclass(frozen=True, eq=False)
class Target:
    prior: GivenScales
    rest: Rest
    surrogate: Surrogate

    def point(self, b: Tensor, local: Tensor, theta: Tensor, effects: Tensor) -> Point:
        return Point(b, local, theta, effects, self.rest.log_prob(self.prior.b(b), theta, effects))

    def split(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Into the model's own b, θ and the effects' noise."""
        ends = [len(self.prior.centres), position.shape[-1] - self.rest.effects_size]
        b, theta, effects = position.tensor_split(ends, dim=-1)
        return self.prior.b(b), theta, effects


def metropolis(log_ratio: Tensor, generator: torch.Generator) -> Tensor:
    """Which chains accept. A ratio that is not a number is refused."""
    return uniform(len(log_ratio), generator=generator).log_() < log_ratio


def select(is_first: Tensor, first: Point, second: Point) -> Point:
    """For each chain, one point or the other."""
    masks = {1: is_first, 2: is_first[:, None]}
    return Point._make(x if x is y else x.where(masks[x.ndim], y) for x, y in zip(first, second, strict=True))
