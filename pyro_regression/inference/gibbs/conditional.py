"""The Normal distribution of b given its scales and θ, under the surrogate. Each chain has its own.

With F the design and y the responses, both times the roots of their weights, its precision is P = Fᵀ F + diag(d).
A draw is the ridge solution for perturbed data (Papandreou and Yuille 2010), with standard noise z for each entry and
each row:

    b = P⁻¹ (√d · z_entries + Fᵀ (y + z_rows)).

That takes a Cholesky factor in the smaller of rows and columns. For wide data (Bhattacharya, Chakraborty and Mallick
2016), with u = z_entries / √d,

    b = u + diag(d)⁻¹ Fᵀ M⁻¹ (y + z_rows − F u),      M = I + F diag(d)⁻¹ Fᵀ,      det P = det M · Π d.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.surrogate import Surrogate
from pyro_regression.inference.gibbs.target import Target
from pyro_regression.randomness import randn

JITTER = 1e-14  # of a diagonal, which keeps a Cholesky factor defined where only rounding separates two columns


@dataclass(frozen=True, eq=False)
class Conditional:
    surrogate: Surrogate
    precisions: Tensor  # d (chain, entry)
    ratio: Tensor  # (chain, 1)
    response: Tensor

    @classmethod
    def of(cls, target: Target, local: Tensor, theta: Tensor) -> Self:
        return cls(target.surrogate, target.prior.widths(theta).precisions(local), *target.surrogate.at(theta))

    def deviation(self, noise: Tensor) -> Tensor:
        """Of b from its mean."""
        of_entries, of_rows = noise.tensor_split([self.precisions.shape[1]], dim=1)
        if not self.surrogate.is_wide:
            return self._inverse_times(self._transpose_times(of_rows).addcmul(self._root_precisions, of_entries))
        u = of_entries / self._root_precisions
        return u.addcdiv(self._transpose_times(self._inverse_times(of_rows - self._times(u))), self.precisions)

    @cached_property
    def mean(self) -> Tensor:
        response = self._root_weights * self.response
        if self.surrogate.is_wide:
            return self._transpose_times(self._inverse_times(response)) / self.precisions
        return self._inverse_times(self._transpose_times(response))

    def noise_given(self, b: Tensor, generator: torch.Generator) -> Tensor:
        """A draw among all that give this b: any noise, plus the shortest that makes up what it misses."""
        noise = randn(len(b), sum(self.surrogate.design.shape), generator=generator)
        missing = b - self.mean - self.deviation(noise)
        return noise + torch.cat([missing * self._root_precisions, self._times(missing)], dim=1)

    def log_prob(self, deviation: Tensor) -> Tensor:
        squares = torch.linalg.vecdot(deviation.square(), self.precisions) + self._times(deviation).square().sum(1)
        return self._half_log_det - squares / 2

    def information(self) -> Tensor:
        """What the rows say about each entry, with all the others integrated out."""
        if not self.surrogate.is_wide:
            variances = torch.cholesky_inverse(self._triangle).diagonal(dim1=1, dim2=2)
            return 1 / variances - self.precisions
        weighted = self._root_weights[:, :, None] * self.surrogate.design
        with_own = torch.linalg.solve_triangular(self._triangle, weighted, upper=False).square().sum(1)
        return 1 / (1 / with_own - 1 / self.precisions)

    @cached_property
    def _root_weights(self) -> Tensor:
        return self.ratio.sqrt().where(self.surrogate.is_data, 1.0)

    @cached_property
    def _root_precisions(self) -> Tensor:
        return self.precisions.sqrt()

    @cached_property
    def _triangle(self) -> Tensor:
        """Of M or P. It is not a number where that failed, which Metropolis's rule then refuses."""
        if self.surrogate.is_wide:
            matrix = self.surrogate.row_covariances(self.precisions.reciprocal())
            matrix = matrix.mul_(self._root_weights[:, None]).mul_(self._root_weights[:, :, None])
        else:
            of_data, of_priors = self.surrogate.grams
            matrix = of_priors.addcmul(of_data, self.ratio[:, None])
        matrix.diagonal(dim1=1, dim2=2).mul_(1 + JITTER).add_(1 if self.surrogate.is_wide else self.precisions)
        triangle, failed = torch.linalg.cholesky_ex(matrix.mT)
        triangle[:, 0, 0].masked_fill_(failed > 0, torch.nan)
        return triangle

    @cached_property
    def _half_log_det(self) -> Tensor:
        own = self._triangle.diagonal(dim1=1, dim2=2).log().sum(1)
        return own + self.precisions.log().sum(1) / 2 if self.surrogate.is_wide else own

    def _inverse_times(self, x: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self._triangle, x[..., None], upper=False)
        return torch.linalg.solve_triangular(self._triangle.mT, half, upper=True)[..., 0]

    def _times(self, b: Tensor) -> Tensor:
        return (b @ self.surrogate.design.T) * self._root_weights

    def _transpose_times(self, of_rows: Tensor) -> Tensor:
        return (of_rows * self._root_weights) @ self.surrogate.design
