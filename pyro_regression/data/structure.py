"""What the columns of X stand for: factors' levels, numbers, and products of those."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

# Whose effects a prediction uses: a known level's own, fresh ones for every level, or none.
Groups: TypeAlias = Literal["fitted", "new", "zero"]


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


class Grouping(NamedTuple):
    """A grouping factor. After the features, X holds each row's level of it and the columns that vary by level."""

    name: str
    levels: tuple[Any, ...]
    columns: tuple[str, ...]
    blocks: tuple[int, ...]  # the lengths of the runs of columns whose effects are correlated
    has_intercept: bool  # which is then the first column
    start: int  # in X
    parameter: str | None = None  # of the family, in whose formula it stands

    @property
    def names(self) -> list[str]:
        """Of its part of X."""
        return [f"{qualified(self.parameter, column)}|{self.name}" for column in ("level", *self.columns)]

    def codes(self, X: Any) -> Any:
        """Positions among `levels`. A level that the fit has not seen has a negative code."""
        return X[:, self.start].long()

    def design(self, X: Any) -> Any:
        return X[:, self.start + 1 : self.start + 1 + len(self.columns)]


class Submodel(NamedTuple):
    """What one formula's right side has made. `terms`, `products` and `smooths` count among its own `columns`."""

    columns: list[int]  # of X
    terms: dict[str, list[int]]
    products: tuple[Product, ...]
    smooths: dict[str, list[int]]
    has_intercept: bool
    offset: int | None  # the column of X that holds a parameter's offset


def qualified(owner: object, name: str) -> str:
    """As in sigma[x]. The main linear predictor's names have no owner."""
    return name if owner is None else f"{owner}[{name}]"


def check_groups_choice(groups: object) -> None:
    if not isinstance(groups, str) or groups not in get_args(Groups):
        raise ValueError(f"groups must be 'fitted', 'new' or 'zero', not {groups!r}.")


def code_of_unseen(level: object) -> int:
    """The same for the same label, whatever rows it comes with. A double holds it exactly."""
    return -1 - int.from_bytes(hashlib.blake2b(repr(level).encode(), digest_size=6).digest())
