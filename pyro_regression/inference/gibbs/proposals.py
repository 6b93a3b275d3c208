"""Proposals for a few entries of θ. Both are fitted to its draws (draw, θ) from the warm-up."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pyro_regression.inference.mcmc import student_t
from pyro_regression.linalg.dense import eye
from pyro_regression.randomness import randn, uniform

LEAST_SD = 1e-6

FIRST_LENGTH = 1.0  # of a step, in sds
WALK_ACCEPTANCE = 0.5  # to aim for
VEER = 0.3  # the noise that is added to a direction before each step
LEAP = 3.0  # in sds

MOST_COMPONENTS, MOST_DRAWS = 96, 1000
NEIGHBOURS_PER_ENTRY = 40
TAIL_DF = 4
WIDE_EVERY = 4  # one component in so many is as wide as all the draws, or a chain would stick beyond them
LEAST_SHARE = 0.01  # of the draws' covariance, that is added to each component's


class Walk(NamedTuple):
    """A guided walk (Gustafson 1998): steps go on in one direction until one is refused, and then turn back.

    That more than halves the autocorrelation of a horseshoe's scale, which can move only so far at once.
    """

    places: Tensor  # of the entries of θ that it moves
    root: Tensor  # of their covariance
    length: float = FIRST_LENGTH

    @classmethod
    def of(cls, places: Tensor, draws: Tensor) -> Self:
        return cls(places, _covariance_root(draws[:, places]))

    def fitted(self, draws: Tensor) -> Self:
        return self.of(self.places, draws)._replace(length=self.length)

    def adapted(self, acceptance: float) -> Self:
        return self._replace(length=self.length * math.exp(acceptance - WALK_ACCEPTANCE))

    def propose(self, theta: Tensor, direction: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The new θ, and the direction that it took. A step is from half of `length` to half as much again."""
        direction = direction.add(randn(*direction.shape, generator=generator), alpha=VEER / len(self.places) ** 0.5)
        direction /= torch.linalg.vector_norm(direction, dim=1, keepdim=True)
        steps = uniform(len(theta), 1, generator=generator).add_(0.5) * direction
        moved = torch.addmm(theta[:, self.places], steps, self.root, alpha=self.length)
        return theta.index_copy(1, self.places, moved), direction

    def leap(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        """The new θ after a long symmetric step."""
        steps = randn(len(theta), len(self.places), generator=generator)
        return theta.index_add(1, self.places, steps @ self.root, alpha=LEAP)


class Cloud(NamedTuple):
    """Independent proposals from an even mixture of Student-t's, each fitted to the nearest neighbours of one draw.

    On wide data sigma and a prior's scale can each explain y alone, so that their posterior has the shape of an L. Each
    arm is a long tail in a logarithm, which would hold a chain. So all this is in w = softplus(θ − middle), where a
    small scale counts as itself and a large one by its logarithm.
    """

    middle: Tensor
    means: Tensor  # (component, entry)
    roots: Tensor  # (component, entry, entry)
    inverses: Tensor
    log_dets: Tensor

    @classmethod
    def of(cls, draws: Tensor) -> Self:
        middle = draws.median(0).values
        draws = softplus(draws - middle)
        root, size = _covariance_root(draws), draws.shape[1]
        draws = _thinned(draws, MOST_DRAWS)
        white = torch.linalg.solve_triangular(root, draws - draws.mean(0), upper=True, left=False)
        distances = torch.cdist(_thinned(white, MOST_COMPONENTS), white)
        nearest = distances.topk(min(NEIGHBOURS_PER_ENTRY * size, len(draws)), largest=False).indices
        deviations = white[nearest] - white[nearest].mean(1, keepdim=True)
        covariances = deviations.mT @ deviations / nearest.shape[1] + LEAST_SHARE * eye(size, draws)
        covariances[::WIDE_EVERY] = eye(size, draws)
        roots = torch.linalg.cholesky(covariances, upper=True) @ root
        return cls(middle, draws[nearest].mean(1), roots, roots.inverse(), roots.diagonal(dim1=1, dim2=2).log().sum(1))

    def propose(self, x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The new θ, and what Metropolis's rule adds to the log ratio of the densities."""
        count, size = x.shape
        chosen = (uniform(count, generator=generator) * len(self.means)).long()
        z, for_chi_square = randn(count, 1, size + TAIL_DF, generator=generator).tensor_split([size], dim=2)
        new = self.means[chosen] + (student_t.from_normals(z, for_chi_square) @ self.roots[chosen])[:, 0]
        before, after = self._log_prob(torch.cat([softplus(x - self.middle), new])).split(count)
        theta = self.middle + new + softplus_slope(new).log()
        return theta.where(new > 0, x), (before - after).nan_to_num_(-math.inf)

    def _log_prob(self, w: Tensor) -> Tensor:
        """Of θ, up to a constant."""
        standard = (w - self.means[:, None]) @ self.inverses
        of_components = student_t.log_prob(standard, TAIL_DF) - self.log_dets[:, None]
        return of_components.logsumexp(0) + softplus_slope(w).log().sum(1)


def softplus_slope(value: Tensor) -> Tensor:
    """Where softplus has this value. Its inverse there is the value plus the log of this."""
    return value.neg().expm1_().neg_()


def _thinned(draws: Tensor, most: int) -> Tensor:
    return draws[torch.linspace(0, len(draws) - 1, min(most, len(draws)), device=draws.device).long()]


def _covariance_root(draws: Tensor) -> Tensor:
    deviations = draws - draws.mean(0)
    covariance = deviations.T @ deviations / len(draws) + LEAST_SD**2 * eye(draws.shape[1], draws)
    return torch.linalg.cholesky(covariance, upper=True)
