"""Covariance factors: matrices S that stand for the covariance S Sᵀ, and turn standard noise z into S z.

Each is made from a precision P = rootᵀ · root + diag(diagonal), so that S Sᵀ = P⁻¹. P itself is never formed: that
would square the condition number, and for wide data it would not fit in memory.

Vectors are the last dimension of an argument, so every method takes a batch of them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_regression.linalg.dense import eye, invert_upper, triangular_root

# A flat prior has no sd to measure in. It borrows one 100,000 times wider than the data allow.
BORROWED_PRECISION = 1e-10


class Factor(ABC):
    @abstractmethod
    def times(self, z: Tensor) -> Tensor:
        """S z."""

    @abstractmethod
    def transpose_times(self, x: Tensor) -> Tensor:
        """Sᵀ x: half of a solve."""

    @abstractmethod
    def variances(self) -> Tensor:
        """The diagonal of S Sᵀ."""

    @abstractmethod
    def log_det(self) -> Tensor:
        """log |det S|."""

    def solve(self, x: Tensor) -> Tensor:
        """P⁻¹ x."""
        return self.times(self.transpose_times(x))


@dataclass(frozen=True)
class DiagonalFactor(Factor):
    sds: Tensor

    def times(self, z: Tensor) -> Tensor:
        return self.sds * z

    def transpose_times(self, x: Tensor) -> Tensor:
        return self.sds * x

    def variances(self) -> Tensor:
        return self.sds.square()

    def log_det(self) -> Tensor:
        return self.sds.log().sum()


@dataclass(frozen=True)
class DenseFactor(Factor):
    """S = R⁻¹, where R is from a QR factorisation of the root stacked on diag(√diagonal)."""

    triangle: Tensor  # S, which is upper triangular

    @classmethod
    def of(cls, root: Tensor, diagonal: Tensor, basis: Tensor) -> Self:
        """`basis` is for `LowRankFactor`, which is made by the same call."""
        return cls(_inverse_triangle(root, diagonal.sqrt().diag()))

    def times(self, z: Tensor) -> Tensor:
        return z @ self.triangle.T

    def transpose_times(self, x: Tensor) -> Tensor:
        return x @ self.triangle

    def variances(self) -> Tensor:
        return self.triangle.square().sum(1)

    def log_det(self) -> Tensor:
        return self.triangle.diagonal().log().sum()


@dataclass(frozen=True)
class LowRankFactor(Factor):
    """S = diag(sds) · (I + Q (T − I) Qᵀ), the square-root form of Woodbury's identity.

    Measured in `sds`, those of the diagonal alone, P is the identity outside the span Q of the root's rows. Within it,
    the small triangle T factors its inverse.
    """

    sds: Tensor  # (size)
    span: Tensor  # Q (size, rank), with orthonormal columns
    triangle: Tensor  # T (rank, rank)

    @classmethod
    def of(cls, root: Tensor, diagonal: Tensor, basis: Tensor) -> Self:
        """The rows of `basis` span those of `root`."""
        sds = diagonal_sds(root, diagonal)
        span = torch.linalg.qr((basis * sds).T).Q
        return cls(sds, span, _inverse_triangle((root * sds) @ span, eye(len(basis), span)))

    def times(self, z: Tensor) -> Tensor:
        return self.sds * self._within_span(z, self.triangle.T)

    def transpose_times(self, x: Tensor) -> Tensor:
        return self._within_span(self.sds * x, self.triangle)

    def variances(self) -> Tensor:
        outside = (1 - self.span.square().sum(1)).clamp(min=0)
        inside = (self.span @ self.triangle).square().sum(1)
        return self.sds.square() * (outside + inside)

    def log_det(self) -> Tensor:
        return self.sds.log().sum() + self.triangle.diagonal().log().sum()

    def _within_span(self, x: Tensor, matrix: Tensor) -> Tensor:
        projection = x @ self.span
        return x + (projection @ matrix - projection) @ self.span.T


@dataclass(frozen=True)
class JointFactor(Factor):
    """The blocked factor [[S, K], [0, L]] of a vector (b, θ), for many entries b and a few θ.

    With standard noise (z, ε):   θ = L ε,   b = K ε + S z.
    """

    conditional: Factor  # S, of b given θ
    loading: Tensor  # K (b, θ)
    hyper: Tensor  # L (θ, θ), upper triangular

    @classmethod
    def diagonal(cls, sds: Tensor, size: int) -> Self:
        """Independent entries, of which the first `size` are b."""
        return cls(DiagonalFactor(sds[:size]), sds.new_zeros(size, len(sds) - size), sds[size:].diag())

    def times(self, z: Tensor) -> Tensor:
        own, epsilon = z.split(self.loading.shape, dim=-1)
        return torch.cat([self.conditional.times(own) + epsilon @ self.loading.T, epsilon @ self.hyper.T], dim=-1)

    def transpose_times(self, x: Tensor) -> Tensor:
        b, theta = x.split(self.loading.shape, dim=-1)
        return torch.cat([self.conditional.transpose_times(b), b @ self.loading + theta @ self.hyper], dim=-1)

    def variances(self) -> Tensor:
        return torch.cat([self.conditional.variances() + self.loading.square().sum(1), self.hyper.square().sum(1)])

    def log_det(self) -> Tensor:
        return self.conditional.log_det() + self.hyper.diagonal().log().sum()

    def given_theta(self) -> Self:
        """With θ held at its mean."""
        return type(self)(self.conditional, torch.zeros_like(self.loading), torch.zeros_like(self.hyper))


def is_low_rank(size: int, rank: int) -> bool:
    """Whether `rank` vectors are few enough to be worth keeping apart in a space of `size` dimensions."""
    return size > 2 * rank


def factor_type(size: int, rank: int) -> type[DenseFactor | LowRankFactor]:
    return LowRankFactor if is_low_rank(size, rank) else DenseFactor


def diagonal_sds(root: Tensor, diagonal: Tensor) -> Tensor:
    """The sds that the diagonal part of P would give alone."""
    return torch.where(diagonal > 0, diagonal, BORROWED_PRECISION * root.square().sum(0)).rsqrt()


def _inverse_triangle(top: Tensor, bottom: Tensor) -> Tensor:
    return invert_upper(triangular_root(torch.cat([top, bottom])))
