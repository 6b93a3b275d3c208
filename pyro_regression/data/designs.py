"""How a fit holds its rows. `choose_design` picks one way, and the likelihood never asks which.

Every design writes the data as

    [1, X − centre] = Z · reconstruction

and hands out Z in blocks. Whatever is wide or ill-conditioned goes into `reconstruction`, so that Zᵀ W Z is a
small matrix that is safe to form.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data.moments import Moments
from pyro_regression.data.products import NARROW, Dense, Identity, in_blocks, regrouped
from pyro_regression.data.rows import Rows
from pyro_regression.data.source import Block, Source, block_rows
from pyro_regression.hardware import CPU, has_memory
from pyro_regression.linalg.dense import eye, preconditioner, with_ones

HELD_NUMBERS = 2**22  # dense rows in memory up to this size are centred once, and held
SPARSE_NUMBERS = 2  # for each entry of sparse rows that are held: its value, its column and some padding


@dataclass(frozen=True, eq=False)
class Design(ABC):
    reconstruction: Tensor  # (columns of Z, 1 + columns of X)
    centre: Tensor
    gram: Tensor  # Zᵀ · diag(weights) · Z
    y_shift: Tensor | float  # what has been subtracted from the blocks' y

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows that a pass visits."""

    @abstractmethod
    def blocks(self, width: int, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
        """Rows whose X is the `Products` of Z, sized for work on `width` numbers a row."""

    def only_block(self, width: int) -> Block | None:
        """All the rows, if they are at hand and few enough for one block."""
        return None

    def summing(self, *totals: Tensor) -> AbstractContextManager[None]:
        """Around a pass that adds to `totals`, as in `Source.summing`."""
        return nullcontext()


@dataclass(frozen=True, eq=False)
class ReducedDesign(Design):
    """No more rows than columns, so `reconstruction` is the rows themselves and Z is the identity."""

    block: Block

    @classmethod
    def of_wide_rows(cls, rows: Source, moments: Moments) -> Self:
        block, centre = rows.whole(moments.device), moments.mean[:-1]
        matrix = with_ones(block.X, centre)
        weights = torch.ones_like(matrix[:, 0]) if block.weights is None else block.weights
        return cls(matrix, centre, weights.diag(), 0.0, block._replace(X=Identity()))

    @classmethod
    def of_pseudo_rows(cls, moments: Moments) -> Self:
        """A few rows with the Gram matrix and total weight of the data, and so with their Gaussian likelihood."""
        weight = moments.count / len(moments.root)
        rows = moments.root / weight**0.5
        weights = torch.full_like(rows[:, -1], weight)
        block = Block(Identity(), rows[:, -1], weights)
        return cls(rows[:, :-1], moments.mean[:-1], weights.diag(), moments.mean[-1], block)

    def __len__(self) -> int:
        return len(self.reconstruction)

    def blocks(self, width: int, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
        yield self.block

    def only_block(self, width: int) -> Block:
        return self.block


@dataclass(frozen=True, eq=False)
class _ReadDesign(Design):
    """Rows that are read from their source in every pass."""

    rows: Source

    def __len__(self) -> int:
        return len(self.rows)

    def summing(self, *totals: Tensor) -> AbstractContextManager[None]:
        return self.rows.summing(*totals)


@dataclass(frozen=True, eq=False)
class SparseDesign(_ReadDesign):
    """Z is the rows less a typical value. A mean would fill their columns, and a preconditioner their rows."""

    @classmethod
    def of(cls, rows: Source, moments: Moments) -> Self:
        centre, root = moments.shift[:-1], moments.root[:, :-1]
        root = root + root[:, :1] * pad(moments.mean[:-1] - centre, (1, 0))
        return cls(eye(root.shape[1], root), centre, root.T @ root, 0.0, rows)

    def blocks(self, width: int, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
        for group in self._groups():
            yield from in_blocks(group, width, dtype)

    def _groups(self) -> Iterable[Block]:
        for block in self.rows.blocks(self.centre.device, sparse=True):
            yield from regrouped(block, self.centre)


class HeldSparseDesign(SparseDesign):
    """Its rows are regrouped and put on the device once, which takes as much memory again as X does."""

    def _groups(self) -> Iterable[Block]:
        return self._held

    @cached_property
    def _held(self) -> list[Block]:
        return list(super()._groups())


@dataclass(frozen=True, eq=False)
class DenseDesign(_ReadDesign):
    """Z is the centred rows, times a preconditioner if they are ill-conditioned."""

    preconditioner: Tensor | None

    @classmethod
    def of(cls, rows: Source, moments: Moments) -> Self:
        centre, root = moments.mean[:-1], moments.root[:, :-1]
        gram = root.T @ root
        if (change := preconditioner(gram)) is None:
            return cls(eye(len(gram), gram), centre, gram, 0.0, rows, None)
        root = root @ change.basis
        return cls(change.inverse, centre, root.T @ root, 0.0, rows, change.basis)

    def blocks(self, width: int, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
        for block in self.rows.blocks(self.centre.device, width):
            yield block._replace(X=Dense(self._matrix(block.X), dtype))

    def held(self) -> "HeldDesign":
        block = self.rows.whole(self.centre.device)
        Z = self._matrix(block.X)
        if Z.shape[1] <= NARROW:  # by columns is then the faster layout for a batch of chains
            Z = Z.T.contiguous().T
        return HeldDesign(self.reconstruction, self.centre, self.gram, 0.0, block._replace(X=Z))

    def _matrix(self, X: Tensor) -> Tensor:
        centred = with_ones(X, self.centre)
        return centred if self.preconditioner is None else Dense(centred).times(self.preconditioner)


@dataclass(frozen=True, eq=False)
class HeldDesign(Design):
    """A dense Z that was made once."""

    rows: Block

    def __len__(self) -> int:
        return len(self.rows.X)

    def blocks(self, width: int, dtype: torch.dtype = torch.float64) -> Iterator[Block]:
        size = self._block_rows(width)
        for start in range(0, len(self), size):
            block = self.rows if size >= len(self) else self.rows.rows(slice(start, start + size))
            yield block._replace(X=Dense(block.X, dtype))

    def only_block(self, width: int) -> Block | None:
        return self.rows._replace(X=Dense(self.rows.X)) if self._block_rows(width) >= len(self) else None

    def _block_rows(self, width: int) -> int:
        return block_rows(self.centre.device, len(self.reconstruction) + width)


def choose_design(rows: Source, moments: Moments, least_squares: bool) -> Design:
    """`least_squares` says that the rows matter only through their Gram matrix."""
    width = 1 + len(rows.names)
    if least_squares:
        return ReducedDesign.of_pseudo_rows(moments)
    if len(rows) <= width:
        return ReducedDesign.of_wide_rows(rows, moments)
    if rows.is_sparse:
        has_room = moments.device == CPU or has_memory(moments.device, SPARSE_NUMBERS * rows.entries)
        return (HeldSparseDesign if isinstance(rows, Rows) and has_room else SparseDesign).of(rows, moments)
    dense = DenseDesign.of(rows, moments)
    return dense.held() if isinstance(rows, Rows) and len(rows) * width <= HELD_NUMBERS else dense
