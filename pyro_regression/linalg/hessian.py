"""The Hessian of a negative log density over (b, θ), in blocks:

    H = [[P, C], [Cᵀ, G]],      P = basisᵀ · core · basis + diag(diagonal)

b has many entries and θ a few. `basis` has about min(rows, columns) rows, so P takes that form for tall and wide data
alike. Eliminating b leaves θ the Schur complement G − Cᵀ P⁻¹ C.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pyro_regression.linalg.dense import invert_upper, psd_root, triangular_root
from pyro_regression.linalg.factors import Factor, JointFactor, factor_type

LEAST_CURVATURE = 1e-6  # of θ, where the Schur complement is not positive definite


@dataclass(frozen=True)
class Hessian:
    basis: Tensor  # (rank, b)
    core: Tensor  # (rank, rank)
    diagonal: Tensor  # (b)
    cross: Tensor  # C (b, θ)
    hyper: Tensor  # G (θ, θ)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.basis, *map(torch.add, self._parts, other._parts))

    def towards(self, other: Self, rate: float) -> Self:
        """(1 − rate) · self + rate · other."""
        pairs = zip(self._parts, other._parts, strict=True)
        return type(self)(self.basis, *(own.lerp(theirs, rate) for own, theirs in pairs))

    @cached_property
    def root(self) -> Tensor:
        """The A for which P = AᵀA + diag(diagonal). Negative curvature in the core counts as none."""
        weights = self.core.diagonal()
        is_diagonal = self.core.count_nonzero() == weights.count_nonzero()
        if is_diagonal:
            return weights.clamp(min=0).sqrt()[:, None] * self.basis
        return psd_root(self.core) @ self.basis

    @cached_property
    def factor(self) -> Factor:
        """Of P⁻¹, the covariance of b given θ."""
        rank, size = self.basis.shape
        return factor_type(size, rank).of(self.root, self.diagonal, self.basis)

    @cached_property
    def regression(self) -> Tensor:
        """P⁻¹ C. A move of θ by Δ moves the best b by minus this times Δ."""
        return self.factor.solve(self.cross.T).T

    @cached_property
    def inverse(self) -> JointFactor:
        """The factor of H⁻¹."""
        hyper = self.hyper_factor(self.regression)
        return JointFactor(self.factor, -self.regression @ hyper, hyper)

    def hyper_factor(self, regression: Tensor) -> Tensor:
        """The upper triangular factor of the Schur complement's inverse, given P⁻¹ C.

        Far from an optimum the curvature may be negative, and its size then stands in for it.
        """
        schur = self.hyper - self.cross.T @ regression
        triangle, failed = torch.linalg.cholesky_ex(schur, upper=True)
        if failed and schur.isfinite().all():
            values, vectors = torch.linalg.eigh(schur)
            triangle = triangular_root(values.abs().clamp(min=LEAST_CURVATURE).sqrt()[:, None] * vectors.T)
        return invert_upper(triangle)

    def squared_length(self, x: Tensor) -> Tensor:
        """xᵀ P x."""
        return (self.root @ x).square().sum() + self.diagonal @ x.square()

    def dense(self) -> Tensor:
        """H itself, with any negative curvature."""
        linear = self.basis.T @ self.core @ self.basis + self.diagonal.diag()
        return torch.cat([torch.cat([linear, self.cross], dim=1), torch.cat([self.cross.T, self.hyper], dim=1)])

    def linear_diagonal(self) -> Tensor:
        """The diagonal of P."""
        return self.root.square().sum(0) + self.diagonal

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        return self.core, self.diagonal, self.cross, self.hyper
