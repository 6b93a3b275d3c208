"""What one pass over the rows tells about the design."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.data.products import Dense, with_products
from pyro_regression.data.rows import Rows
from pyro_regression.data.source import Block, Source
from pyro_regression.data.two_values import all_steps, steps_in
from pyro_regression.hardware import CPU
from pyro_regression.linalg.dense import (
    invert_upper,
    preconditioner,
    psd_root,
    symmetric,
    triangular_root,
    with_ones,
    worst_inflation,
)
from pyro_regression.tensors import moved

ROUNDING = 1e-13  # an sd or a singular value this small, relative to the values, is no information
SMALL = 50_000  # entries up to which a direct QR is as fast as a Gram matrix, and half a digit more exact


class Span(NamedTuple):
    """How some columns depend on each other, and what they leave of y."""

    rank: int
    aliased: Tensor  # per column: whether the others determine it
    inflation: Tensor  # per column: its variance inflation factor, or 1 where it is aliased
    factor: Tensor  # (column, rank): of the pseudo-inverse of their Gram matrix
    residual: float  # the root of the least sum of squared residuals


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted first and second moments of the columns of X and, last, of y less its offset."""

    count: float  # the sum of the weights
    mean: Tensor
    shift: Tensor  # a typical value of each, which is zero for a sparse column
    root: Tensor  # has the Gram matrix of [1, X − mean, y − mean], and at most as many rows as columns
    low: Tensor  # per column of X: the lesser of its values, if it has exactly two
    gap: Tensor  # and their difference, or else zero
    _spans: dict[bool, Span] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Source, device: torch.device, dtype: torch.dtype = torch.float64) -> Self:
        rows = rows.counted()
        shift, first_steps = first_look(rows, device)
        is_small = isinstance(rows, Rows) and not rows.is_sparse and len(rows) * len(shift) <= SMALL
        if len(rows) <= len(shift) + 1:
            root = augmented(rows.whole(device), shift)
        elif is_small:
            root = triangular_root(augmented(rows.whole(device), shift))
        else:
            root = _tall_root(rows, shift, dtype)
        if not root.square().sum().isfinite():
            raise ValueError("The data hold numbers too large to square; rescale them.")
        moments = cls.of_root(root, shift)
        count = float(f"{moments.count:.12g}") if "weights" in rows.given else len(rows)
        columns = root[:, 1:-1]
        steps = all_steps(rows, shift[:-1], first_steps, columns.square().sum(0) / (root[:, 0] @ columns))
        return replace(moments, count=count, low=shift[:-1] + steps.clamp(max=0), gap=steps.abs())

    @classmethod
    def of_root(cls, root: Tensor, shift: Tensor) -> Self:
        """From a root of the Gram matrix of [1, X − shift, y − shift]. No column is known to have two values."""
        ones, columns = root[:, :1], root[:, 1:]
        count = ones.square().sum()
        drift = (ones * columns).sum(0) / count
        root = torch.column_stack([ones, columns - ones * drift])
        return cls(float(count), shift + drift, shift, root, shift[:-1], torch.zeros_like(shift[:-1]))

    @property
    def device(self) -> torch.device:
        return self.root.device

    def of_columns(self, columns: list[int]) -> Self:
        """Of only these columns of X."""
        if columns == list(range(len(self.gap))):
            return self
        with_y = [*columns, -1]
        root = torch.column_stack([self.root[:, 0], self.root[:, 1:][:, with_y]])
        if len(root) > root.shape[1]:
            root = triangular_root(root)
        return type(self)(self.count, self.mean[with_y], self.shift[with_y], root, self.low[columns], self.gap[columns])

    def columns(self, centred: bool) -> Tensor:
        """The root's columns for X and y, about their means or about zero."""
        return self.root[:, 1:] if centred else self.root[:, 1:] + self.root[:, :1] * self.mean

    def sds(self, centred: bool) -> Tensor:
        """Root mean squares about the means or zero. A zero is replaced by the absolute mean, or 1."""
        sds = self.columns(centred).norm(dim=0) / self.count**0.5
        size = self.mean.abs()
        return torch.where(sds > ROUNDING * size, sds, torch.where(size > 0, size, 1))

    def span(self, centred: bool, among: Tensor | None = None) -> Span:
        """The span of the columns of X, or of those where `among` is true."""
        whole = among is None or bool(among.all())
        if whole and centred in self._spans:
            return self._spans[centred]
        columns = self.columns(centred)
        # Rounding in the data is relative to the values, not to their spread: rank is judged on that scale.
        sizes = self.sds(centred=False)[:-1] * self.count**0.5
        chosen = slice(None) if whole else among
        # On the CPU, for the reason that `pseudo_inverse` gives.
        span = _span((columns[:, :-1] / sizes)[:, chosen].cpu(), columns[:, -1].cpu())
        span = Span._make(moved(tuple(span), self.device))
        span = span._replace(factor=span.factor / sizes[chosen, None])
        return self._spans.setdefault(centred, span) if whole else span


def _target(block: Block) -> Tensor:
    assert block.y is not None
    return block.y if block.offset is None else block.y - block.offset


def first_look(rows: Source, device: torch.device) -> tuple[Tensor, Tensor]:
    """From the first rows: a typical value of each column and of y, and each column's step, as in `two_values`.

    A median is one of the values, so subtracting it makes a constant exactly zero and leaves a sparse column sparse.
    """
    look = None
    with rows.summing():
        if (head := next(rows.blocks(CPU, width=2**19), None)) is not None:
            medians = torch.column_stack([head.X, _target(head)]).median(0).values
            look = medians, steps_in(head.X, medians[:-1])
    shift, first_steps = rows.agreed(look)
    return shift.to(device), first_steps.to(device)


def augmented(block: Block, shift: Tensor) -> Tensor:
    """[1, X − shift, y − shift], each row times the root of its weight."""
    matrix = with_ones(block.X, shift[:-1], _target(block) - shift[-1])
    return matrix if block.weights is None else matrix.mul_(block.weights.sqrt()[:, None])


def augmented_gram(rows: Source, shift: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    total = shift.new_zeros(len(shift) + 1, len(shift) + 1)
    with rows.summing(total):
        for part in _augmented_parts(rows, shift, dtype):
            part.X.add_gram(total, part.weights)
    return symmetric(total)


def _augmented_parts(rows: Source, shift: Tensor, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
    for block in rows.blocks(shift.device, sparse=True):
        yield from with_products(block, shift[:-1], _target(block) - shift[-1], dtype)


def _tall_root(rows: Source, shift: Tensor, dtype: torch.dtype) -> Tensor:
    """The R of a QR factorisation, from sums over blocks: one pass, or two for ill-conditioned columns."""
    gram = augmented_gram(rows, shift, dtype)
    # Single floats must leave the means within a hundredth of a posterior sd.
    if dtype != torch.float64 and not worst_inflation(gram) * float(gram[0, 0].sqrt()) < 1e5:
        gram = augmented_gram(rows, shift)
    if not gram.isfinite().all():
        return gram
    if (change := preconditioner(gram)) is None:
        return psd_root(gram)

    # The Gram matrix has lost the digits of its few weak directions. Those are measured again, from the rows.
    basis, inverse, count = change
    across, within = torch.zeros_like(basis[:, :count]), basis.new_zeros(count, count)
    with rows.summing(across, within):
        for part in _augmented_parts(rows, shift):
            weak = part.X.times(basis[:, :count])
            across += part.X.transpose_times(weak if part.weights is None else weak * part.weights[:, None])
            Dense(weak).add_gram(within, part.weights)
    whitened = basis.T @ gram @ basis
    whitened[:, :count], whitened[:count] = basis.T @ across, across.T @ basis
    whitened[:count, :count] = symmetric(within)
    return triangular_root(psd_root(whitened) @ inverse) * (gram.diagonal() > 0)


def _span(X: Tensor, y: Tensor) -> Span:
    height, width = X.shape
    norms = X.square().sum(0)
    if height > width:
        triangle = triangular_root(torch.column_stack([X, y]))
        factor = invert_upper(triangle[:-1, :-1])
        variances = factor.square().sum(1)
        if variances.sum() < ROUNDING**-2:
            aliased = torch.zeros_like(norms, dtype=torch.bool)
            return Span(width, aliased, variances * norms, factor, float(triangle[-1, -1]))
    left, values, right = torch.linalg.svd(X, full_matrices=False)
    kept = values > ROUNDING
    left, values, right = left[:, kept], values[kept], right[kept]
    aliased = right.square().sum(0) < 1 - 1e-12
    factor = right.T / values
    inflation = torch.where(aliased, 1, factor.square().sum(1) * norms)
    return Span(len(values), aliased, inflation, factor, float((y - left @ (left.T @ y)).norm()))
