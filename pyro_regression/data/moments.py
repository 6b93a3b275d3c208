"""What one pass over the rows tells about the design."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.data.rows import Block, Rows
from pyro_regression.numerics import invert_upper, preconditioner, psd_root, triangular_root, weighted_gram, with_ones

ROUNDING = 1e-13  # a spread or a singular value this small, relative to the values, is no information
SMALL = 50_000  # entries up to which a direct QR is as fast as a Gram matrix, and half a digit more exact


class Span(NamedTuple):
    """How some columns depend on each other, and what they leave of y."""

    rank: int
    aliased: Tensor  # per column: whether the others determine it
    inflation: Tensor  # per column: its variance inflation factor, or 1 where it is aliased
    residual: float  # the root of the least sum of squared residuals


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted first and second moments of the columns of X and, last, of y less its offset."""

    count: float  # the sum of the weights
    mean: Tensor
    root: Tensor  # has the Gram matrix of [1, X − mean, y − mean], and at most as many rows as columns
    binary: Tensor  # per column of X: whether it holds only 0 and 1
    _spans: dict[bool, Span] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, device: torch.device) -> Self:
        rows = rows.counted()
        shift = shift_of(rows, device)
        if len(rows) <= len(shift) + 1:
            root = augmented(rows.block(device), shift)
        elif len(rows) * len(shift) <= SMALL:
            root = triangular_root(augmented(rows.block(device), shift))
        else:
            root = _tall_root(rows, shift)
        if not root.square().sum().isfinite():
            raise ValueError("The data hold numbers too large to square; rescale them.")
        count = float(rows.vectors["weights"].sum()) if "weights" in rows.vectors else len(rows)
        ones, columns = root[:, :1], root[:, 1:]
        drift = (ones * columns).sum(0) / ones.square().sum()
        root = torch.column_stack([ones, columns - ones * drift])
        return cls(count, shift + drift, root, _binary_columns(rows, device))

    def columns(self, centred: bool) -> Tensor:
        """The root's columns for X and y, about their means or about zero."""
        return self.root[:, 1:] if centred else self.root[:, 1:] + self.root[:, :1] * self.mean

    def spread(self, centred: bool) -> Tensor:
        """Root mean squares about the means or zero. A zero is replaced by the absolute mean, or 1."""
        spread = self.columns(centred).norm(dim=0) / self.count**0.5
        size = self.mean.abs()
        return torch.where(spread > ROUNDING * size, spread, torch.where(size > 0, size, 1))

    def span(self, centred: bool, among: Tensor | None = None) -> Span:
        """The span of the columns of X, or of those where `among` is true."""
        whole = among is None or bool(among.all())
        if whole and centred in self._spans:
            return self._spans[centred]
        columns = self.columns(centred)
        # Rounding in the data is relative to the values, not to their spread: rank is judged on that scale.
        X = (columns / self.spread(centred=False))[:, :-1] / self.count**0.5
        if not whole:
            return _span(X[:, among], columns[:, -1])
        return self._spans.setdefault(centred, _span(X, columns[:, -1]))


def _target(block: Block) -> Tensor:
    assert block.y is not None
    return block.y if block.offset is None else block.y - block.offset


def shift_of(rows: Rows, device: torch.device) -> Tensor:
    """A typical value of each column and of y. A median is one of the values, so a constant becomes exactly zero."""
    head = rows.block(device, slice(256))
    return torch.column_stack([head.X, _target(head)]).median(0).values


def augmented(block: Block, shift: Tensor) -> Tensor:
    """[1, X − shift, y − shift], each row times the root of its weight."""
    matrix = with_ones(block.X, shift[:-1], _target(block) - shift[-1])
    return matrix if block.weights is None else matrix.mul_(block.weights.sqrt()[:, None])


def augmented_gram(rows: Rows, shift: Tensor, basis: Tensor | None = None) -> Tensor:
    total = shift.new_zeros(len(shift) + 1, len(shift) + 1)
    for block in rows.blocks(shift.device):
        matrix = augmented(block, shift)
        total += weighted_gram(matrix if basis is None else matrix @ basis)
    return total


def _tall_root(rows: Rows, shift: Tensor) -> Tensor:
    """The R of a QR factorisation, from sums over blocks: one pass, or two for ill-conditioned columns."""
    first = augmented_gram(rows, shift)
    if not first.isfinite().all():
        return first
    if (change := preconditioner(first)) is None:
        return psd_root(first)
    basis, inverse = change
    return triangular_root(psd_root(augmented_gram(rows, shift, basis)) @ inverse) * (first.diagonal() > 0)


def _binary_columns(rows: Rows, device: torch.device) -> Tensor:
    def binary(X: Tensor) -> Tensor:
        return (X * X - X).abs_().sum(0) == 0

    found = binary(rows.block(device, slice(256)).X)
    if found.any():
        for block in rows.blocks(device):
            found &= binary(block.X)
    return found


def _span(X: Tensor, y: Tensor) -> Span:
    height, width = X.shape
    norms = X.square().sum(0)
    if height > width:
        triangle = triangular_root(torch.column_stack([X, y]))
        variances = invert_upper(triangle[:-1, :-1]).square().sum(1)
        if variances.sum() < ROUNDING**-2:
            return Span(width, torch.zeros_like(norms, dtype=torch.bool), variances * norms, float(triangle[-1, -1]))
    left, values, right = torch.linalg.svd(X, full_matrices=False)
    kept = values > ROUNDING
    left, values, right = left[:, kept], values[kept], right[kept]
    aliased = right.square().sum(0) < 1 - 1e-12
    inflation = torch.where(aliased, 1, (right / values[:, None]).square().sum(0) * norms)
    return Span(len(values), aliased, inflation, float((y - left @ (left.T @ y)).norm()))
