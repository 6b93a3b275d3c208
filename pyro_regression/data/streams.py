"""Rows that are read anew in every pass, from a source of blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from pyro_regression.alerts import listing
from pyro_regression.data.inputs import Missing, read_rows
from pyro_regression.data.labels import merged
from pyro_regression.data.rows import PER_ROW, Rows
from pyro_regression.data.source import Block, NoRows, Source, joined
from pyro_regression.data.sparse import SparseRows
from pyro_regression.data.tables import Table, as_table, is_frame
from pyro_regression.hardware import CPU


def is_stream(X: Any, y: Any = None) -> bool:
    """Whether X is a source of blocks, rather than a matrix."""
    if isinstance(X, list | tuple):
        return isinstance(X[0], list | tuple) and len(X[0]) > 1 and hasattr(X[0][0], "__len__") if X else y is None
    return isinstance(X, Iterable) and not (is_frame(X) or hasattr(X, "shape") or isinstance(X, str | Mapping))


class Stream(Source):
    """Making one takes a pass that checks every block. Each later pass must hold the same rows, in any order."""

    def __init__(self, source: Iterable[Any], missing: Missing, check: Callable[[Rows], Rows]) -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                "X is an iterator, which can be read only once, but a fit takes several passes. Pass an object "
                "whose __iter__ starts over, such as a DataLoader or a list."
            )
        self.source, self.missing, self.check = source, missing, check
        self.count, self.given = 0, frozenset[str]()
        self.is_mended = False  # whether `check` changes rows, and so is needed in every pass
        self.fingerprint: list[int] | None = None
        for rows in self._parts():
            self.count += len(rows)
            self.dropped += rows.dropped
        if not self.count:
            raise NoRows("The source of blocks gave no rows.")

    def blocks(self, device: torch.device, width: int = 0, sparse: bool = False) -> Iterator[Block]:
        for rows in self._parts():
            yield from rows.blocks(device, width, sparse)

    def digest(self) -> list[int]:
        assert self.fingerprint is not None
        return self.fingerprint

    def sample(self, share: float) -> Source:
        rng = np.random.default_rng(0)
        chosen = [rows.take(np.flatnonzero(rng.random(len(rows)) < share)).whole(CPU) for rows in self._parts()]
        X, *vectors = joined(chosen)
        named = {name: vector for name, vector in zip(Block._fields[1:], vectors, strict=True) if vector is not None}
        return Rows(Table(X, self.names, self.table.named), named)

    def _parts(self) -> Iterator[Rows]:
        fingerprint = np.zeros(3, np.int64)
        for number, item in enumerate(self.source):
            try:
                rows = self._read(item)
            except NoRows as error:
                if self.fingerprint is None:  # the first pass
                    self.dropped += error.dropped
                continue
            except (ValueError, TypeError) as error:
                raise type(error)(f"In block {number} of the source: {error}") from error
            fingerprint += sum(map(_fingerprint, rows.blocks(CPU, sparse=True)))
            yield rows
        if self.fingerprint is not None and self.fingerprint != fingerprint.tolist():
            raise ValueError(
                f"The source changed between passes: it gave {self.count:,} rows at first, and then {fingerprint[0]:,} "
                "that are not the same. It must start over each time, with no random transform and no drop_last."
            )
        self.fingerprint = fingerprint.tolist()

    def _read(self, item: Any) -> Rows:
        is_pair = isinstance(item, list | tuple) and len(item) in (2, 3)
        per_row = item[2] if is_pair and len(item) == 3 else {}
        if not is_pair or not isinstance(per_row, Mapping) or not set(per_row) <= set(PER_ROW[1:]):
            raise TypeError(f"A block must be (X, y), or (X, y, a dict with any of {listing(PER_ROW[1:])}).")
        rows = read_rows(as_table(item[0]), item[1], self.missing, **per_row)
        if not self.given:
            self.table, self.given = Table(np.empty((0, len(rows.names))), rows.names, rows.table.named), rows.given
            self.is_sparse = rows.is_sparse
        if rows.names != self.names or rows.given != self.given:
            raise ValueError("Its columns, weights, offset, trials or censoring are not those of the first block.")
        if rows.labels is not None:
            raise TypeError("y must be numbers, since one block need not hold every label; code them as 0, 1, ….")
        if self.fingerprint is None or self.is_mended:
            checked = self.check(rows)
            self.is_mended |= checked is not rows
            rows = checked
            self.labels = merged([self.labels, rows.labels], "block")
        return rows.counted()


def _fingerprint(block: Block) -> np.ndarray:
    """Sums over rows of their bits, which wrap around: exact, and so the same in any order."""
    if isinstance(block.X, SparseRows):
        matrix = block.X.matrix
        running = np.r_[0, (matrix.data.view(np.int64) * (2 * matrix.indices + 1)).cumsum()]
        rows, across = torch.from_numpy(np.diff(running[matrix.indptr])), 0
    else:
        bits = block.X.view(torch.int64)
        rows, across = bits.sum(1), int((bits.sum(0).numpy() * (2 * np.arange(bits.shape[1]) + 1)).sum())
    for vector in block[1:]:
        rows = rows if vector is None else (rows ^ (rows >> 29)) * 0x2545F4914F6CDD1D + vector.view(torch.int64)
    return np.array([len(rows), across, int(((rows ^ (rows >> 32)) * (rows | 1)).sum())])
