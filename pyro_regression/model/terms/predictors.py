"""A row has one linear predictor or several: one for each parameter that a formula models, or for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyro_regression.data.structure import qualified


@dataclass(frozen=True)
class LinearPredictor:
    name: str | None  # of its parameter or class. The main one has none
    position: int | None  # among the model's. The baseline class has none: what it gets is taken from all the others
    columns: Sequence[int]  # of X, that it has coefficients for. A range, if they are the first
    offset: int | None = None  # the column of X that is added to it
    is_class: bool = False

    def site(self, name: str) -> str:
        """What its own "coef" or "intercept" is called in Pyro."""
        return f"{name}[{self.name}]" if self.is_class else self.shared(name)

    def shared(self, name: str) -> str:
        """The same for what all the classes have in common."""
        return name if self.name is None or self.is_class else f"{self.name}_{name}"

    def title(self, name: str) -> str:
        """What a summary calls one of its columns."""
        return qualified(self.name, name)

    def take(self, X: Any) -> Any:
        """Its columns, from the last dimension. X may be `SparseRows` if they are all."""
        if not isinstance(self.columns, range):
            return X[..., list(self.columns)]
        return X if X.shape[-1] == len(self.columns) else X[..., : len(self.columns)]


def as_columns(columns: Sequence[int]) -> Sequence[int]:
    first = range(len(columns))
    return first if list(columns) == list(first) else tuple(columns)
