"""The products that a pass takes with a block of [1, X − centre], dense or sparse."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pyro_regression.data.source import Block, block_rows
from pyro_regression.data.sparse import SparseRows
from pyro_regression.linalg.dense import add_gram, with_ones

NARROW = 48  # columns, up to which several Gram matrices are faster taken whole and at once than by triangles
ENTRIES_PER_PAIR = 16  # of a factor's rows, that are added up in the time it takes to look up one pair of entries
PAIR_NUMBERS = 8  # that the work on pairs holds for each entry
DENSE_SHARE, DENSE_ENTRIES = 1 / 8, 8  # a row with more entries than this share and number is faster taken as dense


@dataclass(frozen=True)
class Covariance:
    """factor · factorᵀ."""

    factor: Tensor

    @cached_property
    def matrix(self) -> Tensor:
        return self.factor @ self.factor.T


class Products(Protocol):
    """Of a block of rows Z."""

    def times(self, right: Tensor) -> Tensor:
        """Z · right, for a vector or a matrix."""

    def of_points(self, points: Tensor) -> Tensor:
        """points · Zᵀ, for points in rows."""
        return self.times(points.T).T

    def transpose_times(self, right: Tensor) -> Tensor:
        """Zᵀ · right."""

    def add_gram(self, total: Tensor, weights: Tensor) -> None:
        """Add a matrix whose `symmetric` part is Zᵀ · diag(weights) · Z."""

    def variances(self, covariance: Covariance) -> Tensor:
        """Of each row times a vector with this covariance."""

    def add_grams(self, totals: Tensor, weights: Tensor) -> None:
        """`add_gram` for each of several."""
        for total, own in zip(totals, weights, strict=True):
            self.add_gram(total, own)

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        """z · matrix · z (matrix, row), for each row z. The matrices are symmetric."""


@dataclass(frozen=True)
class Dense(Products):
    """The two products that cost the square of the columns a row may be taken in a shorter `dtype`."""

    matrix: Tensor
    dtype: torch.dtype = torch.float64

    def times(self, right: Tensor) -> Tensor:
        # With several vectors, each one's results lie side by side, as the work on them wants.
        return self.matrix @ right if right.ndim == 1 else self.of_points(right.T).T

    def of_points(self, points: Tensor) -> Tensor:
        return points @ self.matrix.T

    def transpose_times(self, right: Tensor) -> Tensor:
        return self.matrix.T @ right if right.ndim == 1 else (right.T @ self.matrix).T

    def add_gram(self, total: Tensor, weights: Tensor | None) -> None:
        add_gram(total, self._rounded, None if weights is None else weights.to(self.dtype))

    def variances(self, covariance: Covariance) -> Tensor:
        return (covariance.factor.T.to(self.dtype) @ self._rounded.T).square_().sum(0).double()

    def add_grams(self, totals: Tensor, weights: Tensor) -> None:
        if len(totals) == 1 or totals.shape[1] > NARROW:
            super().add_grams(totals, weights)
            return
        for rows, columns in self._pieces(len(totals)):
            weighted = (weights[:, None, rows].to(self.dtype) * columns).flatten(0, 1)
            totals += (columns @ weighted.T).T.view(totals.shape)

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        stacked = matrices.flatten(0, 1).to(self.dtype)
        pieces = self._pieces(len(matrices))
        forms = [(stacked @ columns).view(len(matrices), *columns.shape).mul_(columns).sum(1) for _, columns in pieces]
        return torch.cat(forms, dim=1).double()

    def _pieces(self, count: int) -> Iterator[tuple[slice, Tensor]]:
        """Some rows, and their columns (column, row): so few that `count` copies of those stay in the cache."""
        size = block_rows(self.matrix.device, count * self.matrix.shape[1])
        for start in range(0, len(self.matrix), size):
            yield slice(start, start + size), self._by_columns[:, start : start + size]

    @cached_property
    def _by_columns(self) -> Tensor:
        return self._rounded.T if self._rounded.stride(0) == 1 else self._rounded.T.contiguous()

    @cached_property
    def _rounded(self) -> Tensor:
        return self.matrix.to(self.dtype)


class Identity(Products):
    """For rows so few that each has a coordinate of its own."""

    def times(self, right: Tensor) -> Tensor:
        return right

    def of_points(self, points: Tensor) -> Tensor:
        return points

    transpose_times = times

    def add_gram(self, total: Tensor, weights: Tensor) -> None:
        total.diagonal().add_(weights)

    def variances(self, covariance: Covariance) -> Tensor:
        return covariance.factor.square().sum(1)

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        return matrices.diagonal(dim1=1, dim2=2)


@dataclass(frozen=True)
class Sparse(Products):
    """Rows with equally many entries, so that a row costs the square of those rather than of the columns."""

    columns: Tensor
    values: Tensor
    width: int

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Sparse":
        return Sparse(self.columns[rows], self.values[rows], self.width)

    def times(self, right: Tensor) -> Tensor:
        if right.ndim == 2 and right.shape[1] > 1:
            return embedding_bag(self.columns, right.contiguous(), per_sample_weights=self.values, mode="sum")
        if not right.numel():
            return self.values[:, :0]
        picked = right.flatten().index_select(0, self.columns.flatten()).view_as(self.values)
        return torch.linalg.vecdot(self.values, picked).view(-1, *right.shape[1:])

    def transpose_times(self, right: Tensor) -> Tensor:
        vectors = right.reshape(len(right), -1).T
        total = right.new_zeros(len(vectors), self.width)
        places = self.columns.flatten().long().expand(len(vectors), -1)
        total.scatter_add_(1, places, (vectors[..., None] * self.values).flatten(1))
        return total.T.reshape(self.width, *right.shape[1:])

    def add_gram(self, total: Tensor, weights: Tensor | None) -> None:
        self.add_grams(total[None], self.values.new_ones(1, len(self)) if weights is None else weights[None])

    def add_grams(self, totals: Tensor, weights: Tensor) -> None:
        for rows, places, products in self._pairs():
            for total, own in zip(totals, weights, strict=True):
                total.view(-1).scatter_add_(0, places.flatten(), (products * own[rows]).flatten())

    def variances(self, covariance: Covariance) -> Tensor:
        if covariance.factor.shape[1] <= ENTRIES_PER_PAIR * self.columns.shape[1] / 2:
            return self.times(covariance.factor).square_().sum(1)
        return self.quadratic_forms(covariance.matrix[None])[0]

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        forms = matrices.new_zeros(len(matrices), len(self))
        for rows, places, products in self._pairs():
            for form, matrix in zip(forms, matrices, strict=True):
                form[rows] += matrix.take(places).mul_(products).sum(0)
        return forms

    def _pairs(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For some rows, one of their entries paired with itself and each later one.

        Those pairs' places in a flat matrix, and their shares of the row's square: both (pair, row).
        """
        length = self.columns.shape[1]
        size = block_rows(self.columns.device, PAIR_NUMBERS * length)
        for rows in (slice(start, start + size) for start in range(0, len(self), size)):
            columns, values = self.columns[rows].T.contiguous().long(), self.values[rows].T.contiguous()
            for first in range(length):
                products = values[first:] * values[first]
                products[1:] *= 2  # these stand for the reversed pairs too
                yield rows, columns[first:].add(columns[first], alpha=self.width), products


def with_products(
    block: Block, centre: Tensor, last: Tensor | None = None, dtype: torch.dtype = torch.float64
) -> Iterator[Block]:
    """The block's rows, perhaps regrouped, with X replaced by the products of [1, X − centre, last]."""
    if not isinstance(block.X, SparseRows):
        yield block._replace(X=Dense(with_ones(block.X, centre, *[] if last is None else [last]), dtype))
        return
    for group in regrouped(block, centre, last):
        yield from in_blocks(group, 0, dtype)


def regrouped(block: Block, centre: Tensor, last: Tensor | None = None) -> Iterator[Block]:
    """A block of `SparseRows` in groups whose X is `Sparse`, on the device of `centre`."""
    width = 1 + len(centre) if last is None else 2 + len(centre)
    for group in block.X.shifted(centre.cpu().numpy()).by_length():
        rows, columns, values = (torch.from_numpy(part).to(centre.device) for part in group)
        columns, values = pad(columns.int() + 1, (1, 0)), pad(values, (1, 0), value=1)
        if last is not None:
            columns, values = pad(columns, (0, 1), value=width - 1), torch.column_stack([values, last[rows]])
        yield block._replace(X=None).rows(rows)._replace(X=Sparse(columns, values, width))


def in_blocks(group: Block, width: int, dtype: torch.dtype) -> Iterator[Block]:
    """One of those groups, in blocks sized for work on `width` numbers a row. Long rows are filled in."""
    length, columns = group.X.columns.shape[1], group.X.width
    is_dense = length > DENSE_SHARE * columns + DENSE_ENTRIES
    size = block_rows(group.X.values.device, columns + width if is_dense else length * max(width, 1))
    for start in range(0, len(group.X), size):
        block = group.rows(slice(start, start + size))
        if is_dense:
            filled = block.X.values.new_zeros(len(block.X), columns)
            block = block._replace(X=Dense(filled.scatter_add_(1, block.X.columns.long(), block.X.values), dtype))
        yield block
