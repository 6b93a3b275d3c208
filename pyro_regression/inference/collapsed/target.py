"""The exact posterior, in coordinates x where it is close to a standard Normal.

x gives θ, and the noise z that gives b and the effects under the working model at that θ. So

    log p(x) = log Z(θ) + log p(θ) + log |∂(θ, z) / ∂x| − ½ |z|² + Σᵢ δᵢ,

with δᵢ the errors of the working model's quadratics. Whatever no δᵢ depends on is left out of x, and drawn afterwards:
for Gaussian rows the effects, and under Normal priors b too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.skew import Skew
from pyro_regression.inference.collapsed.working import WorkingModel
from pyro_regression.inference.mcmc.response import LinearResponse
from pyro_regression.inference.mcmc.signed_root import SignedRootMap
from pyro_regression.model import Sites
from pyro_regression.randomness import randn
from pyro_regression.tensors import PIECE_NUMBERS


@dataclass(frozen=True, eq=False)
class Collapsed:
    working: WorkingModel
    theta_map: SignedRootMap
    skew: Skew | None  # for Gaussian rows there is none
    response: LinearResponse | None = None  # of the effects' noise to that of θ and b
    log_share: Callable[[Tensor, Tensor], Tensor] | None = None  # of (b, θ), where this is the part about one mode

    @cached_property
    def whole_sizes(self) -> list[int]:
        """Of θ, b and the effects."""
        problem = self.working.problem
        return [len(self.theta_map.origin), problem.size, problem.design.structure.size]

    @cached_property
    def sizes(self) -> list[int]:
        """Of those that x holds."""
        problem = self.working.problem
        if not problem.model.family.least_squares:
            return self.whole_sizes
        return self.whole_sizes[: 1 if problem.has_normal_priors else 2]

    @property
    def numbers(self) -> int:
        """That `log_prob` works on, for one point."""
        problem = self.working.problem
        return problem.design.structure.numbers + (0 if problem.model.family.least_squares else problem.base.numel())

    @property
    def batch_size(self) -> int:
        return max(PIECE_NUMBERS // self.numbers, 1)

    def log_prob(self, x: Tensor) -> Tensor:
        working, problem = self.working, self.working.problem
        theta_noise, *noises = x.split(self.sizes, dim=1)
        theta, log_jacobian = self.theta_map(theta_noise)
        conditional = working.given(theta)
        value = conditional.log_normaliser + problem.log_hyperprior(theta, conditional.sites) + log_jacobian
        if not noises:
            return value if self.log_share is None else value + self.log_share(conditional.mean_b(), theta)

        b = conditional.b(noises[0])
        given = conditional.given_vector(b)
        value = value.sub(noises[0].square().sum(1), alpha=0.5)
        if self.log_share is not None:
            value = value + self.log_share(b, theta)
        for at, prior in enumerate(problem.standard_priors):
            if not prior.is_normal:
                t = prior.values(given, conditional.sites)
                value = value + working.prior_errors(at, t, conditional.sites).sum(1)
        if self.skew is None:
            return value

        z, log_jacobian = self._effects_noise(x)
        value = value.sub(z.square().sum(1), alpha=0.5) + log_jacobian
        e = problem.design.times(given[:, :-1], conditional.of_effects.effects(z, given))
        return value + working.row_errors(e, conditional.sites).sum(1)

    def sites(self, x: Tensor, generator: torch.Generator) -> Sites:
        problem = self.working.problem
        left_out = randn(len(x), sum(self.whole_sizes) - x.shape[1], generator=generator)
        theta_noise, b_noise, z = torch.cat([x, left_out], dim=1).split(self.whole_sizes, dim=1)
        theta, _ = self.theta_map(theta_noise)
        conditional = self.working.given(theta)
        b = conditional.b(b_noise)
        z = z if self.skew is None else self._effects_noise(x)[0]
        effects = conditional.of_effects.effects(z, conditional.given_vector(b))
        return problem.all_sites(b, theta, effects)

    def with_response(self, generator: torch.Generator) -> Self:
        if self.skew is None:
            return self
        sizes = sum(self.sizes[:2]), self.sizes[2]
        plain = replace(self, response=None)
        return replace(self, response=LinearResponse.of(plain.log_prob, sizes, self.batch_size, generator))

    def _effects_noise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """z, and its log Jacobian."""
        assert self.skew is not None
        leading, noise = x.tensor_split([sum(self.sizes[:2])], dim=1)
        noise, log_jacobian = (noise, 0) if self.response is None else self.response(leading, noise)
        z, slopes = self.skew(noise)
        return z, slopes.log().sum(1) + log_jacobian
