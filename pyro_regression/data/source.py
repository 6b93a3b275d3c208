"""What the runner needs of any rows, wherever they are."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from pyro_regression.data.labels import Labels
from pyro_regression.data.tables import Table
from pyro_regression.hardware import block_numbers

T = TypeVar("T")


class Block(NamedTuple):
    X: Any  # a tensor or, where the reader allows for it, `SparseRows`
    y: Tensor | None = None
    weights: Tensor | None = None
    offset: Tensor | None = None
    trials: Tensor | None = None
    censored: Tensor | None = None

    @property
    def conditions(self) -> dict[str, Tensor]:
        """The vectors that a family takes as keywords."""
        vectors = {"trials": self.trials, "censored": self.censored}
        return {name: vector for name, vector in vectors.items() if vector is not None}

    def rows(self, chosen: slice | Tensor) -> "Block":
        return Block._make(None if part is None else part[chosen] for part in self)


class NoRows(ValueError):
    """An error for a whole data set, but not for one block of a stream or one rank's share."""

    dropped = 0


class Source:
    """Rows that can be summed over in passes: in memory, streamed, or spread over processes."""

    table: Table  # for the columns' names, at least
    labels: Labels | None = None  # the classes that y stands for
    dropped: int = 0  # rows, for their missing values
    count: int  # of the rows, on all processes
    given: frozenset[str]  # which of a block's vectors they have
    is_sparse: bool

    def __len__(self) -> int:
        return self.count

    @property
    def names(self) -> tuple[str, ...]:
        return self.table.names

    @property
    def entries(self) -> int:
        """Of X, that a GPU would have to work on. Sparse rows that it cannot hold are not worth sending."""
        return 0 if self.is_sparse else len(self) * len(self.names)

    def blocks(self, device: torch.device, width: int = 0, sparse: bool = False) -> Iterator[Block]:
        """This process's rows, in blocks sized for work that holds `width` numbers a row beside the design."""
        raise NotImplementedError

    def sample(self, share: float) -> "Source":
        """About this share of the rows, chosen at random but the same every time, and held in memory."""
        raise NotImplementedError

    def digest(self) -> list[int]:
        """A few numbers that differ for other data."""
        raise NotImplementedError

    def whole(self, device: torch.device) -> Block:
        """All the rows in one dense block."""
        # A source may fill the same buffer for every block.
        return joined([Block._make(None if x is None else x.clone() for x in block) for block in self.blocks(device)])

    def counted(self) -> "Source":
        """The rows that say something: those with a weight, and with trials."""
        return self

    def distinct(self) -> "Source":
        """The same data with repeated rows merged, where that matters."""
        return self

    def without_groups(self) -> "Source":
        """The same rows, with only the columns that have coefficients."""
        return self

    def resident(self, device: torch.device) -> Self:
        """The same rows on `device`, if that is a GPU with memory for them, so that a pass moves nothing."""
        return self

    def summing(self, *totals: Tensor) -> AbstractContextManager[None]:
        """Around a pass that adds to `totals` in place. Afterwards they hold the sums over every process."""
        return nullcontext()

    def agreed(self, value: T | None) -> T:
        """One process's `value`, on all. A process without rows offers None."""
        assert value is not None
        return value


def joined(blocks: list[Block]) -> Block:
    return Block._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*blocks, strict=True))


def block_rows(device: torch.device, width: int) -> int:
    """For work on `width` numbers a row."""
    return max(block_numbers(device) // max(width, 16) // 256 * 256, 256)
