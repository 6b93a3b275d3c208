"""The posterior's curvature, and its algebra for tall and wide data alike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pyro_regression.guides import Scale
from pyro_regression.numerics import eye, invert_upper, psd_root, triangular_root


@dataclass(frozen=True)
class Curvature:
    """The matrix [[P, cross], [crossᵀ, corner]] over (b, θ), with P = basisᵀ · core · basis + diag(diagonal).

    `basis` has about min(rows, columns) rows. P itself is never formed: that would square the design's
    condition number, and for wide data it would not fit in memory.
    """

    basis: Tensor
    core: Tensor
    diagonal: Tensor
    cross: Tensor
    corner: Tensor

    def blend(self, own: float, other: Self, theirs: float) -> Self:
        """own · self + theirs · other."""
        parts = ("core", "diagonal", "cross", "corner")
        return type(self)(self.basis, *(own * getattr(self, part) + theirs * getattr(other, part) for part in parts))

    @cached_property
    def root(self) -> Tensor:
        """The matrix A for which P = AᵀA + diag(diagonal). Negative curvature in the core counts as none."""
        weights = self.core.diagonal()
        if self.core.count_nonzero() == weights.count_nonzero():  # the basis is the rows themselves
            return weights.clamp(min=0).sqrt()[:, None] * self.basis
        return psd_root(self.core) @ self.basis

    @cached_property
    def scale(self) -> Scale:
        """The S for which S Sᵀ = P⁻¹."""
        rank, size = self.basis.shape
        if not Scale.is_low_rank(size, rank):
            return Scale(torch.ones_like(self.diagonal), None, _inverse_root(self.root, self.diagonal.sqrt().diag()))
        # Measured in prior sds, P is the identity outside the span of the rows. A flat prior has no sd,
        # and borrows one 100,000 times wider than the data allow.
        outer = torch.where(self.diagonal > 0, self.diagonal, 1e-10 * self.root.square().sum(0)).rsqrt()
        span = torch.linalg.qr((self.basis * outer).T).Q
        return Scale(outer, span, _inverse_root((self.root * outer) @ span, eye(rank, span)))

    def solve(self, x: Tensor) -> Tensor:
        """P⁻¹ x, for vectors in the last dimension."""
        return self.scale.times(self.scale.transpose_times(x))

    def squared_length(self, x: Tensor) -> Tensor:
        """xᵀ P x."""
        return (self.root @ x).square().sum() + self.diagonal @ x.square()

    def linear_diagonal(self) -> Tensor:
        """The diagonal of P."""
        return self.root.square().sum(0) + self.diagonal


def _inverse_root(top: Tensor, bottom: Tensor) -> Tensor:
    return invert_upper(triangular_root(torch.cat([top, bottom])))
