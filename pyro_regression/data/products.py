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
from pyro_regression.linalg.dense import weighted_gram, with_ones

NARROW = 48  # columns, up to which several Gram matrices are faster taken whole and at once than by triangles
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
        """total += Zᵀ · diag(weights) · Z."""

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
        total += weighted_gram(self._rounded, None if weights is None else weights.to(self.dtype))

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

    def times(self, right: Tensor) -> Tensor:
        if right.ndim == 1:
            return torch.linalg.vecdot(self.values, right[self.columns])
        if not right.shape[1]:
            return self.values[:, :0]
        return embedding_bag(self.columns, right.contiguous(), per_sample_weights=self.values, mode="sum")

    def transpose_times(self, right: Tensor) -> Tensor:
        total = right.new_zeros(self.width, *right.shape[1:])
        terms = self.values.reshape(*self.values.shape, *[1] * (right.ndim - 1)) * right[:, None]
        return total.index_add_(0, self.columns.flatten(), terms.flatten(0, 1))

    def add_gram(self, total: Tensor, weights: Tensor | None) -> None:
        """A pair adds to one side of the diagonal only, so the total must be made symmetric afterwards."""
        places, products = self._pairs
        total.view(-1).scatter_add_(
            0, places.flatten(), (products if weights is None else products * weights).flatten()
        )

    def variances(self, covariance: Covariance) -> Tensor:
        return self.quadratic_forms(covariance.matrix[None])[0]

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        places, products = self._pairs
        return torch.stack([matrix.take(places).mul_(products).sum(0) for matrix in matrices])

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor]:
        """For each pair of a row's entries, its place in a flat square matrix and its share of the row's square."""
        length = self.columns.shape[1]
        first, second = torch.triu_indices(length, length, device=self.columns.device)
        columns, values = self.columns.T.contiguous(), self.values.T.contiguous()
        places = (columns * self.width).index_select(0, first).add_(columns.index_select(0, second))
        products = values.index_select(0, first).mul_(values.index_select(0, second))
        return places, products.mul_(1 + (first != second)[:, None])


def with_products(
    block: Block, centre: Tensor, last: Tensor | None = None, dtype: torch.dtype = torch.float64
) -> Iterator[Block]:
    """The block's rows, perhaps regrouped, with X replaced by the products of [1, X − centre, last]."""
    if not isinstance(block.X, SparseRows):
        yield block._replace(X=Dense(with_ones(block.X, centre, *[] if last is None else [last]), dtype))
        return
    device = centre.device
    width = 1 + len(centre) if last is None else 2 + len(centre)
    for group in block.X.shifted(centre.cpu().numpy()).by_length():
        length = group[1].shape[1] + 2
        is_dense = length > DENSE_SHARE * width + DENSE_ENTRIES
        size = block_rows(device, width if is_dense else length**2 // 2)
        for rows, columns, values in zip(
            *(torch.from_numpy(part).to(device).split(size) for part in group), strict=True
        ):
            columns, values = pad(columns.long() + 1, (1, 0)), pad(values, (1, 0), value=1)
            if last is not None:
                columns, values = pad(columns, (0, 1), value=width - 1), torch.column_stack([values, last[rows]])
            design: Dense | Sparse = Sparse(columns, values, width)
            if is_dense:
                design = Dense(values.new_zeros(len(rows), width).scatter_add_(1, columns, values), dtype)
            yield block._replace(X=None).rows(rows)._replace(X=design)
