"""A positive semi-definite matrix P, and the inverse of a changing part of it."""

from typing import Self

import torch
from torch import Tensor

from pyro_regression.guides import Scale
from pyro_regression.numerics import invert_upper, weighted_gram

SINGULAR = 1e-11  # the share of a column's square that the others must leave, or it counts as dependent on them


class Quadratic:
    """P, held whole."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix, self.diagonal, self.rank = matrix, matrix.diagonal(), len(matrix)

    @staticmethod
    def of(root: Tensor, diagonal: Tensor) -> "Quadratic":
        """rootᵀ · root + diag(diagonal), in the cheaper form."""
        if Scale.is_low_rank(root.shape[1], len(root)):
            return WideQuadratic(root, diagonal)
        return Quadratic(weighted_gram(root) + diagonal.diag())

    def times(self, x: Tensor) -> Tensor:
        return self.matrix @ x

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.matrix.index_select(0, rows).index_select(1, columns)

    def ridge(self, slope: Tensor, penalties: Tensor) -> Tensor:
        """A row (P + penalty · I)⁻¹ · slope for each penalty."""
        sizes = self.diagonal[self.diagonal > 0]
        if (
            len(sizes) and sizes.max() > 1e4 * sizes.min()
        ):  # eigenvalues would lose the small columns; Cholesky does not
            ridges = ((penalty + 1e-14 * self.diagonal).diag() for penalty in penalties)
            factors = (torch.linalg.cholesky_ex(self.matrix + ridge).L for ridge in ridges)
            return torch.stack([torch.cholesky_solve(slope[:, None], factor)[:, 0] for factor in factors])
        values, vectors = torch.linalg.eigh(self.matrix)
        return (slope @ vectors / (values.clamp(min=0) + penalties[:, None])) @ vectors.T


class WideQuadratic(Quadratic):
    """P, held as a root with few rows."""

    def __init__(self, root: Tensor, extra: Tensor) -> None:
        self.columns, self.extra = root.T.contiguous(), extra if extra.any() else None
        self.diagonal, self.rank = root.square().sum(0) + extra, len(root) + int(extra.count_nonzero())

    def times(self, x: Tensor) -> Tensor:
        used = x.nonzero()[:, 0]
        product = self.columns @ (x[used] @ self.columns.index_select(0, used))
        return product if self.extra is None else product.addcmul_(self.extra, x)

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        block = self.columns.index_select(0, rows) @ self.columns.index_select(0, columns).T
        return block if self.extra is None else block + (rows[:, None] == columns) * self.extra[columns]

    def ridge(self, slope: Tensor, penalties: Tensor) -> Tensor:
        """The slope must lie in the span of the root's rows, and there must be no diagonal part."""
        vectors, values, _ = torch.linalg.svd(self.columns, full_matrices=False)
        return (slope @ vectors / (values**2 + penalties[:, None])) @ vectors.T


class PartialInverse:
    """A square root U of the inverse of P within a set of entries, kept up to date as they come and go.

    An entry that joins adds a row and a column to U. One that leaves is projected out, which zeroes its
    row. Either costs the square of the set's size, where a fresh factorisation costs the cube.
    """

    def __init__(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        self.store = quadratic.diagonal.new_zeros(0, 0)
        self.entries = torch.zeros(0, dtype=torch.long, device=self.store.device)  # of each row of U
        self.live = self.entries > 0  # which rows are still in the set
        self.count = 0  # of those

    @property
    def root(self) -> Tensor:
        return self.store[: len(self.entries), : len(self.entries)]

    def solve(self, right: Tensor) -> Tensor:
        """For vectors over `entries`, in the last dimension."""
        root = self.root
        return right @ root @ root.T

    def reset(self, entries: Tensor) -> Self:
        self.entries, self.live, self.count = self.entries[:0], self.live[:0], 0
        if len(entries):
            self.add(entries)
        return self

    def add(self, new: Tensor) -> bool:
        """Returns whether they are independent. If not, a slight ridge stands in for what they lack."""
        if len(self.entries) > 1.25 * self.count + 32:
            self.reset(self.entries[self.live])
        old, entries, root = len(self.entries), torch.cat([self.entries, new]), self.root
        rows = self.quadratic.block(new, entries)
        explained = rows[:, :old] @ root
        left, floor = rows[:, old:].addmm(explained, explained.T, alpha=-1), SINGULAR * self.quadratic.diagonal[new]
        triangle, failed = torch.linalg.cholesky_ex(left, upper=True)
        independent = not failed and bool((triangle.diagonal().square() > floor).all())
        if not independent:
            norms = self.quadratic.diagonal[new].sqrt().clamp(min=1e-100)
            values, vectors = torch.linalg.eigh(left / norms / norms[:, None])
            corner = vectors / norms[:, None] / values.clamp(min=SINGULAR).sqrt()
        else:
            corner = invert_upper(triangle)

        size = len(entries)
        if size > len(self.store):
            self.store = torch.nn.functional.pad(root, (0, size // 2 + 32 + len(new)) * 2)
        self.store[:old, old:size] = (corner.T @ explained @ root.T).neg_().T
        self.store[old:size, :old], self.store[old:size, old:size] = 0, corner
        self.entries, self.live, self.count = entries, torch.cat([self.live, new >= 0]), self.count + len(new)
        return independent

    def remove(self, rows: Tensor, solution: Tensor) -> Tensor:
        """Drop these rows of U. Returns what `solution`, a minimum of the quadratic, becomes with them held at zero."""
        root = self.root
        basis, triangle = torch.linalg.qr(root[rows].T)
        image = (basis.T @ root.T).T
        shift = torch.linalg.solve_triangular(triangle.T, solution[rows, None], upper=False)
        root.addmm_(image, basis.T, alpha=-1).index_fill_(0, rows, 0)
        self.live[rows], self.count = False, self.count - len(rows)
        return (solution - image @ shift[:, 0]).index_fill_(0, rows, 0)
