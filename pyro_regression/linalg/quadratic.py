"""A positive semi-definite matrix P, and the inverse of a changing part of it."""

from typing import Self

import torch
from torch import Tensor

from pyro_regression.linalg.dense import invert_upper
from pyro_regression.linalg.factors import is_low_rank

SINGULAR = 1e-11  # the share of a column's square that the others must leave, or it counts as dependent on them
MIXED_SCALES = 1e4  # a ratio of diagonal entries beyond which eigenvalues would lose the small columns
JITTER = 1e-14  # of the diagonal: keeps a Cholesky factor real where the penalty is below rounding
TINY = 1e-100  # stands in for the norm of an empty column
MOST_VACANT, SPARE_ROWS = 0.25, 32  # rows of U that entries have left: a share, and a number, at which to start over


class Quadratic:
    """P, held whole."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.diagonal = matrix.diagonal()
        self.rank = len(matrix)  # at most

    @staticmethod
    def of(root: Tensor, diagonal: Tensor) -> "Quadratic":
        """rootᵀ · root + diag(diagonal), in the cheaper form."""
        if is_low_rank(root.shape[1], len(root)):
            return RootedQuadratic(root, diagonal)
        return Quadratic(root.T @ root + diagonal.diag())

    def times(self, x: Tensor) -> Tensor:
        return self.matrix @ x

    def add_ridge(self, change: float) -> None:
        """To the diagonal, in place."""
        self.diagonal += change

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.matrix.index_select(0, rows).index_select(1, columns)

    def ridge(self, gradient: Tensor, penalties: Tensor) -> Tensor:
        """A row (P + penalty · I)⁻¹ · gradient for each penalty."""
        sizes = self.diagonal[self.diagonal > 0]
        if len(sizes) and sizes.max() > MIXED_SCALES * sizes.min():
            ridges = ((penalty + JITTER * self.diagonal).diag() for penalty in penalties)
            factors = (torch.linalg.cholesky_ex(self.matrix + ridge).L for ridge in ridges)
            return torch.stack([torch.cholesky_solve(gradient[:, None], factor)[:, 0] for factor in factors])
        values, vectors = torch.linalg.eigh(self.matrix)
        return (gradient @ vectors / (values.clamp(min=0) + penalties[:, None])) @ vectors.T


class RootedQuadratic(Quadratic):
    """P, held as a root. Only the blocks that are asked for are formed, which suits wide data or a single solve."""

    def __init__(self, root: Tensor, extra: Tensor) -> None:
        self.columns = root.T.contiguous()
        self.extra = extra if extra.any() else None
        self.diagonal = root.square().sum(0) + extra
        self.rank = len(root) + int(extra.count_nonzero())

    def add_ridge(self, change: float) -> None:
        self.diagonal += change
        self.extra = torch.full_like(self.diagonal, change) if self.extra is None else self.extra + change
        self.rank = len(self.diagonal)

    def times(self, x: Tensor) -> Tensor:
        used = x.nonzero()[:, 0]
        product = self.columns @ (x[used] @ self.columns.index_select(0, used))
        return product if self.extra is None else product.addcmul_(self.extra, x)

    def block(self, rows: Tensor, columns: Tensor) -> Tensor:
        block = self.columns.index_select(0, rows) @ self.columns.index_select(0, columns).T
        return block if self.extra is None else block + (rows[:, None] == columns) * self.extra[columns]

    def ridge(self, gradient: Tensor, penalties: Tensor) -> Tensor:
        """The gradient must lie in the span of the root's rows, and there must be no diagonal part."""
        vectors, values, _ = torch.linalg.svd(self.columns, full_matrices=False)
        return (gradient @ vectors / (values**2 + penalties[:, None])) @ vectors.T


class PartialInverse:
    """A square root U of the inverse of P within a set of entries, kept up to date as they come and go.

    Entries that join border U. With E = P[new, old] · U and the Schur complement P[new, new] − E Eᵀ = C⁻ᵀ C⁻¹,

        U ← [[U, −U Eᵀ C], [0, C]].

    Entries that leave are projected out, which zeroes their rows.
    Either costs the square of the set's size, where a fresh factorisation costs the cube.
    """

    def __init__(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        self.store = quadratic.diagonal.new_zeros(0, 0)
        self.entries = torch.zeros(0, dtype=torch.long, device=self.store.device)  # of each row of U
        self.live = torch.zeros_like(self.entries, dtype=torch.bool)  # which rows are still in the set
        self.count = 0  # of those

    @property
    def root(self) -> Tensor:
        return self.store[: len(self.entries), : len(self.entries)]

    def solve(self, right: Tensor) -> Tensor:
        """For vectors over `entries`, in the last dimension."""
        root = self.root
        return right @ root @ root.T

    def reset(self, entries: Tensor) -> Self:
        self.entries = self.entries[:0]
        self.live = self.live[:0]
        self.count = 0
        if len(entries):
            self.add(entries)
        return self

    def add(self, new: Tensor) -> bool:
        """Returns whether they are independent. If not, a slight ridge stands in for what they lack."""
        if len(self.entries) > (1 + MOST_VACANT) * self.count + SPARE_ROWS:
            self.reset(self.entries[self.live])
        old = len(self.entries)
        entries = torch.cat([self.entries, new])
        root = self.root
        rows = self.quadratic.block(new, entries)
        explained = rows[:, :old] @ root
        schur = rows[:, old:].addmm(explained, explained.T, alpha=-1)
        floor = SINGULAR * self.quadratic.diagonal[new]
        triangle, failed = torch.linalg.cholesky_ex(schur, upper=True)
        independent = not failed and bool((triangle.diagonal().square() > floor).all())
        if not independent:
            norms = self.quadratic.diagonal[new].sqrt().clamp(min=TINY)
            values, vectors = torch.linalg.eigh(schur / norms / norms[:, None])
            border = vectors / norms[:, None] / values.clamp(min=SINGULAR).sqrt()
        else:
            border = invert_upper(triangle)

        size = len(entries)
        if size > len(self.store):
            self.store = torch.nn.functional.pad(root, (0, size // 2 + SPARE_ROWS + len(new)) * 2)
        self.store[:old, old:size] = (border.T @ explained @ root.T).neg_().T
        self.store[old:size, :old] = 0
        self.store[old:size, old:size] = border
        self.entries = entries
        self.live = torch.cat([self.live, torch.ones_like(new, dtype=torch.bool)])
        self.count += len(new)
        return independent

    def remove(self, rows: Tensor, solution: Tensor) -> Tensor:
        """Drop these rows of U. Returns what `solution`, a minimum of the quadratic, becomes with them held at zero."""
        root = self.root
        basis, triangle = torch.linalg.qr(root[rows].T)
        image = (basis.T @ root.T).T
        shift = torch.linalg.solve_triangular(triangle.T, solution[rows, None], upper=False)
        root.addmm_(image, basis.T, alpha=-1).index_fill_(0, rows, 0)
        self.live[rows] = False
        self.count -= len(rows)
        return (solution - image @ shift[:, 0]).index_fill_(0, rows, 0)
