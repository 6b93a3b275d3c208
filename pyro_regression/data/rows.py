"""Checked rows, visited in blocks."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data.checksums import column_checksums, edited_columns
from pyro_regression.data.labels import Labels
from pyro_regression.data.source import Block, Source, block_rows
from pyro_regression.data.sparse import SparseRows
from pyro_regression.data.tables import Table, is_sparse
from pyro_regression.hardware import CPU, has_memory
from pyro_regression.tensors import moved
from pyro_regression.workspace import workspace

PER_ROW = Block._fields[1:]
COPIED_NUMBERS = 2**20  # a result keeps its own copy of an X up to this size, which takes about a millisecond


@dataclass(frozen=True)
class Rows(Source):
    """A design matrix and the vectors that go with it. It refers to the user's data and copies none."""

    table: Table
    vectors: dict[str, Tensor]  # those of PER_ROW that were given, in float64
    labels: Labels | None = None
    positions: np.ndarray | None = None  # the table's rows that are in use, where not all are
    dropped: int = 0
    checksum: Tensor | None = None  # of X's columns, as they were when these rows were read
    is_ordered: bool = False  # whether the user has put the labels in order

    def __len__(self) -> int:
        return len(self.table if self.positions is None else self.positions)

    @property
    def given(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(self.vectors)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return is_sparse(self.table.source)

    @property
    def entries(self) -> int:
        return self.table.source.nnz if self.is_sparse else super().entries

    @property
    def observations(self) -> float:
        """The number of rows, each counted as often as its weight and its trials say."""
        counts = [self.vectors[name] for name in ("weights", "trials") if name in self.vectors]
        return float(torch.stack(counts).prod(0).sum()) if counts else len(self)

    @property
    def origins(self) -> np.ndarray:
        """Each row's position in the user's data."""
        origins = np.arange(len(self.table)) if self.table.origins is None else self.table.origins
        return origins if self.positions is None else origins[self.positions]

    @property
    def index(self) -> pd.Index:
        """The rows' labels in the user's data, or their positions."""
        index = self.table.index
        if index is None:
            return pd.Index(self.origins) if self.dropped else pd.RangeIndex(len(self))
        return index if self.positions is None else index[self.positions]

    def require(self, valid: Tensor, name: str, rule: str) -> None:
        """Raise an error that points to the first row whose vector `name` is not `valid`."""
        if not valid.all():
            broken = np.flatnonzero(~valid.numpy())
            raise ValueError(
                f"{name} {rule}, but row {self.origins[broken[0]]} holds {self.vectors[name][broken[0]]:.15g} "
                f"({len(broken):,} of {len(self):,} rows break this rule)."
            )

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions."""
        vectors = {name: vector[torch.from_numpy(rows)] for name, vector in self.vectors.items()}
        positions = rows if self.positions is None else self.positions[rows]
        return replace(self, vectors=vectors, positions=positions, checksum=None)

    def column(self, at: int) -> np.ndarray:
        """Of X."""
        values = self.table.column(at)
        return values if self.positions is None else values[self.positions]

    def checksummed(self) -> Self:
        if self.checksum is not None:
            return self
        return replace(self, checksum=column_checksums(self._matrices(), len(self.names)))

    def digest(self) -> list[int]:
        """X's checksums are rounded, so that the same numbers give the same digest however they are held."""
        checksum = self.checksummed().checksum
        assert checksum is not None
        fraction, exponent = checksum.frexp()
        parts = [fraction.float(), exponent, *(self.vectors[name] for name in PER_ROW if name in self.vectors)]
        return [zlib.crc32(part.cpu().contiguous().numpy().data) for part in parts]

    def kept(self) -> Self:
        """The rows for a result to keep: a copy of all but a large X, which `require_unchanged` watches."""
        table = replace(self.table, products=(), submodels={})  # only the priors need them
        if self._is_small:
            source = table.source if self.is_sparse else table.read(slice(None), CPU).numpy()
            table = replace(table, source=source.copy())
        if table.frame is not None:
            table = replace(table, frame=table.frame.copy())
        vectors = {name: vector.clone() for name, vector in self.vectors.items()}
        return replace(self.checksummed(), table=table, vectors=vectors)

    def require_unchanged(self) -> None:
        """Refuse to go on if the large X that `kept` rows refer to has been edited."""
        if self._is_small or self.checksum is None:
            return
        with workspace(len(self) * len(self.names)):
            edited = edited_columns(self._matrices, self.checksum)
        if edited:
            raise ValueError(
                f"X has been changed in place since the fit, in {listing(self.names[at] for at in edited)}. A fit "
                "does not copy an X this large, so it has lost its training rows. Fit again, or fit a copy of X."
            )

    @property
    def _is_small(self) -> bool:
        return len(self.table) * len(self.names) <= COPIED_NUMBERS

    def _matrices(self) -> Iterator[Tensor | SparseRows]:
        return (block.X for block in self.blocks(self.table.device, sparse=True))

    def counted(self) -> Self:
        counts = [self.vectors[name] != 0 for name in ("weights", "trials") if name in self.vectors]
        if all(count.all() for count in counts):
            return self
        return self.take(np.flatnonzero(torch.stack(counts).all(0).cpu().numpy()))

    def distinct(self) -> Self:
        """For few rows of many columns: one of each, weighted by its copies, in a fixed order.

        The algebra for wide data has a dimension per row, so its draws would otherwise depend on how the
        same data are written down.
        """
        if len(self) > min(2 * len(self.names), 500):
            return self
        rows = self.counted()
        block = rows.block(CPU)
        keys = torch.column_stack([part for part in block._replace(weights=None) if part is not None]).numpy()
        _, first, group = np.unique(np.ascontiguousarray(keys).view(f"V{8 * keys.shape[1]}"), True, True)
        weights, rows = np.bincount(group.ravel(), rows.vectors.get("weights")), rows.take(first)
        return replace(rows, vectors=rows.vectors | {"weights": torch.from_numpy(weights).double()})

    def without_groups(self) -> Self:
        if not self.table.groupings:
            return self
        features = self.table.features
        source = self.table.source
        source = source.iloc[:, : len(features)] if isinstance(source, pd.DataFrame) else source[:, : len(features)]
        return replace(self, table=replace(self.table, source=source, names=features, groupings=()), checksum=None)

    def sample(self, share: float) -> Self:
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), round(share * len(self)), replace=False)))

    def resident(self, device: torch.device) -> Self:
        X, is_there = self.table.source, self.table.device == device and self.positions is None
        numbers_per_row = len(PER_ROW) if is_there else len(PER_ROW) + len(self.names)
        if self.is_sparse or not has_memory(device, len(self) * numbers_per_row):
            return self
        if not is_there:
            X, start = torch.empty(len(self), len(self.names), dtype=torch.float64, device=device), 0
            for block in self.blocks(device):
                X[start : (start := start + len(block.X))] = block.X
        return replace(self, table=replace(self.table, source=X), vectors=moved(self.vectors, device), positions=None)

    def block(self, device: torch.device, rows: slice = slice(None), sparse: bool = False) -> Block:
        chosen = rows if self.positions is None else self.positions[rows]
        X = self.table.read_sparse(chosen) if sparse and self.is_sparse else self.table.read(chosen, device)
        return Block(X, **{name: vector[rows].to(device) for name, vector in self.vectors.items()})

    def whole(self, device: torch.device) -> Block:
        return self.block(device)

    def blocks(self, device: torch.device, width: int = 0, sparse: bool = False) -> Iterator[Block]:
        size = block_rows(device, len(self.names) + width)
        if sparse and self.is_sparse:  # light work takes more rows, since it splits them again by their lengths
            per_row = self.table.source.nnz // max(len(self.table), 1)
            size = block_rows(device, per_row // 4 + width) * (4 if width < 64 else 1)
        return (self.block(device, slice(start, start + size), sparse) for start in range(0, len(self), size))
