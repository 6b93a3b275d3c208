"""What the columns of X stand for: factors' levels, numbers, and products of those."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Variable:
    """Some numeric columns, or a factor."""

    label: str
    width: int  # the columns that it takes in a product
    coding: np.ndarray | None = None  # for a factor: the values (level, column) of those columns
    baseline: str | None = None  # the level at which they are all zero

    @property
    def is_factor(self) -> bool:
        return self.coding is not None

    @property
    def levels(self) -> int:
        return 0 if self.coding is None else len(self.coding)

    @property
    def is_full(self) -> bool:
        """Whether it is a factor with a column for every level, rather than for their contrasts only."""
        return self.coding is not None and len(self.coding) == self.width


@dataclass(frozen=True, eq=False)
class Product:
    """Columns of X that hold every product of one column from each variable. The first varies fastest."""

    columns: range
    variables: tuple[Variable, ...]

    @property
    def is_full_set(self) -> bool:
        """Whether its columns add up to a constant."""
        return all(variable.is_full for variable in self.variables)
