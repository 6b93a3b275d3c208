"""Rows of a SciPy sparse matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix on the host, with as much of a tensor's interface as the readers of blocks use."""

    matrix: Any

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __getitem__(self, rows: slice | Tensor) -> "SparseRows":
        return SparseRows(self.matrix[rows.cpu().numpy() if isinstance(rows, Tensor) else rows])

    def __matmul__(self, right: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix @ right.cpu().numpy()).to(right.device)

    def transpose_times(self, vector: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix.T @ vector.numpy())

    def column_sizes(self) -> Tensor:
        """The sum of each column's absolute values."""
        return torch.from_numpy(np.bincount(self.matrix.indices, np.abs(self.matrix.data), self.matrix.shape[1]))

    def power_sums(self) -> Tensor:
        """Per column: the number of values that are not zero, their sum, and that of their squares."""
        values, columns, width = self.matrix.data, self.matrix.indices, self.matrix.shape[1]
        sums = [np.bincount(columns, powers, width) for powers in (values != 0, values, values**2)]
        return torch.from_numpy(np.array(sums, float))

    def shifted(self, shift: np.ndarray) -> "SparseRows":
        """Less `shift`, which fills the columns where it is not zero."""
        if not (columns := np.flatnonzero(shift)).size:
            return self
        parts = np.tile(shift[columns], len(self)), np.tile(columns, len(self)), len(columns) * np.arange(len(self) + 1)
        return SparseRows(self.matrix - type(self.matrix)(parts, self.matrix.shape))

    def by_length(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows in groups that are rectangles: their positions, and the columns and values of their entries.

        Long rows are padded with zeros to one of a few lengths, so that the groups stay few.
        """
        starts, lengths = self.matrix.indptr[:-1], np.diff(self.matrix.indptr)
        grain = 2 ** np.maximum(np.frexp(lengths)[1] - 4, 0)
        padded = -(-lengths // grain) * grain
        for length in np.flatnonzero(np.bincount(padded)):
            rows = np.flatnonzero(padded == length)
            at = starts[rows, None] + np.arange(length)
            columns, values = (part.take(at, mode="clip") for part in (self.matrix.indices, self.matrix.data))
            if lengths[rows].min() < length:
                values *= np.arange(length) < lengths[rows, None]
            yield rows, columns, values
