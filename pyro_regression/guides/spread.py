"""Square roots of a Normal's covariance, in forms that need no square matrix for wide data."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.numerics import eye


@dataclass(frozen=True)
class Scale:
    """The matrix S = diag(outer) · (I + basis · (inner − I) · basisᵀ).

    It acts as the upper triangle `inner` within the span of the orthonormal `basis`, and as a diagonal
    outside it. A `basis` of None spans everything. Vectors are the last dimension of an argument.
    """

    outer: Tensor
    basis: Tensor | None
    inner: Tensor

    @classmethod
    def diagonal(cls, outer: Tensor) -> Self:
        return cls(outer, outer.new_zeros(len(outer), 0), outer.new_zeros(0, 0))

    @staticmethod
    def is_low_rank(size: int, rank: int) -> bool:
        """Whether a basis of `rank` vectors is worth keeping in a space of `size` dimensions."""
        return size > 2 * rank

    def times(self, x: Tensor) -> Tensor:
        return self.outer * self._within_span(x, self.inner.T)

    def transpose_times(self, x: Tensor) -> Tensor:
        return self._within_span(self.outer * x, self.inner)

    def variances(self) -> Tensor:
        """The diagonal of S Sᵀ."""
        if self.basis is None:
            return self.outer**2 * self.inner.square().sum(1)
        outside = (1 - self.basis.square().sum(1)).clamp(min=0)
        return self.outer**2 * (outside + (self.basis @ self.inner).square().sum(1))

    def log_det(self) -> Tensor:
        return self.outer.log().sum() + self.inner.diagonal().log().sum()

    def span(self) -> Tensor:
        return eye(len(self.outer), self.outer) if self.basis is None else self.basis

    def _within_span(self, x: Tensor, matrix: Tensor) -> Tensor:
        if self.basis is None:
            return x @ matrix
        projection = x @ self.basis
        return x + (projection @ matrix - projection) @ self.basis.T


@dataclass(frozen=True)
class Spread:
    """The square root [[S, K], [0, L]] of the covariance of (b, θ), where `tail` is K on top of L."""

    scale: Scale
    tail: Tensor

    @classmethod
    def diagonal(cls, sds: Tensor, linear_size: int) -> Self:
        return cls(Scale.diagonal(sds[:linear_size]), pad(sds[linear_size:].diag(), (0, 0, linear_size, 0)))

    def times(self, noise: Tensor) -> Tensor:
        size = len(self.scale.outer)
        return pad(self.scale.times(noise[..., :size]), (0, self.tail.shape[1])) + noise[..., size:] @ self.tail.T

    def transpose_times(self, x: Tensor) -> Tensor:
        return torch.cat([self.scale.transpose_times(x[..., : len(self.scale.outer)]), x @ self.tail], dim=-1)

    def variances(self) -> Tensor:
        return pad(self.scale.variances(), (0, self.tail.shape[1])) + self.tail.square().sum(1)

    def log_det(self) -> Tensor:
        return self.scale.log_det() + self.tail.diagonal(-len(self.scale.outer)).log().sum()
