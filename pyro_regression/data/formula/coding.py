"""A factor's values as formulaic should code them, with the levels of the training rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from pyro_regression.alerts import listing
from pyro_regression.data.formula.expression import Expression
from pyro_regression.data.formula.frames import Columns
from pyro_regression.data.formula.levels import Categories, learn_levels, without_c
from pyro_regression.data.formula.smooths import Smooth
from pyro_regression.data.labels import tidy
from pyro_regression.data.tables import is_numeric, kind_of


class Coded(NamedTuple):
    """A factor on some rows, before it is multiplied out into columns of the design."""

    values: Any  # for formulaic
    parts: dict[str, Any]  # its plain columns, by name, in which to look for missing values
    width: int = 1  # its columns beside an intercept
    has_levels: bool = False  # and so takes one column more where no other term stands for its baseline
    penalized: dict[str, list[str]] | None = None  # for a smooth: the names of its columns under each scale


@dataclass
class Coding:
    expression: Expression
    levels: list[Any] | None = None  # where the factor is categorical
    is_boolean: bool = False  # which has the levels False and True, whichever of them the training rows held
    is_trained: bool = False

    @property
    def label(self) -> str:
        return self.expression.factor.label

    def __call__(self, frame: Columns, length: int) -> Coded:
        value = self.expression(frame)
        asked = value if isinstance(value, Categories) else None
        value = without_c(value)
        if isinstance(value, dict) or np.ndim(value) == 2:
            self.is_trained = True
            return _basis(self.label, value)
        if np.shape(value) != (length,):
            raise ValueError(f"{self.label} must give one value per row, but has shape {np.shape(value)}.")
        value = value.__wrapped__ if isinstance(value, FactorValues) else value
        column = value if isinstance(value, pd.Series) else pd.Series(value, copy=False)
        if self.is_boolean and kind_of(column) == "categorical":
            column = column.astype(object)
        is_categorical = asked is not None or not is_numeric(column)
        if not self.is_trained:
            self.levels = learn_levels(self.expression.factor, column, asked) if is_categorical else None
            self.is_boolean = not is_categorical and kind_of(column) == "boolean"
            self.is_trained = True

        if self.levels is not None:
            if not is_categorical and length:
                raise ValueError(
                    f"{self.label!r} was a category with the levels {listing(self.levels)}, but now arrives as the "
                    f"numbers {listing(column.unique().tolist(), 5)}. Pass the levels themselves; numeric ones as "
                    "a category."
                )
            return self._category(column, self.levels, asked.contrasts if asked else None)
        if is_categorical:
            was = "boolean" if self.is_boolean else "numeric"
            raise ValueError(
                f"{self.label!r} was {was} in the training data, but now holds {listing(column.unique(), 3)}."
            )
        numbers = column.to_numpy(float, na_value=np.nan)
        return self._boolean(numbers) if self.is_boolean else Coded(numbers, {self.label: numbers})

    def _category(self, column: pd.Series, levels: list[Any], contrasts: Any) -> Coded:
        codes, found = pd.factorize(column)
        known = {level: code for code, level in enumerate(levels)}
        if unseen := [tidy(level) for level in found if level not in known]:
            raise ValueError(
                f"{self.label!r} has the level {listing(unseen)}, but the fit knows only {listing(levels)}. "
                f"To predict for unseen levels, fit them as a group effect: (1 | {self.label})."
            )
        recoded = np.array([known[level] for level in found] + [-1], np.int32)
        category = pd.Categorical.from_codes(recoded[codes], pd.Index(levels, dtype="object"))
        values = C(pd.Series(category), contrasts)
        parts = {self.label: category}
        if isinstance(contrasts, dict):  # written out by hand, as many as the user likes
            return Coded(values, parts, len(contrasts))
        if isinstance(contrasts, list | tuple | np.ndarray):
            return Coded(values, parts, np.shape(contrasts)[-1])
        return Coded(values, parts, len(levels) - 1, has_levels=True)

    def _boolean(self, shares: np.ndarray) -> Coded:
        if (outside := shares[(shares < 0) | (shares > 1)]).size:
            raise ValueError(
                f"{self.label!r} was boolean in the training data, but now holds {outside[0]:g}. "
                "Pass False and True, or 0 and 1."
            )
        values = FactorValues(shares, kind="categorical", spans_intercept=True, encoder=_encode_boolean)
        return Coded(values, {self.label: shares}, has_levels=True)


def _encode_boolean(values: Any, reduced_rank: bool, **_: Any) -> Any:
    """One column under the factor's own name where False is the baseline, and otherwise one for each level."""
    shares = values.__wrapped__
    return shares if reduced_rank else {False: 1 - shares, True: shares}


def _basis(label: str, value: Any) -> Coded:
    """Several columns, such as poly's."""
    if isinstance(value, Smooth):
        scales = {label + key: [f"{label}[{name}]" for name in names] for key, names in value.penalized.items()}
        return _basis(label, dict(value))._replace(penalized=scales)
    if type(value) in (np.ndarray, pd.DataFrame):
        value = value.astype(float)  # whole numbers could overflow in a product of factors
    columns = as_columns(value)
    return Coded(value, {f"{label}[{name}]": np.asarray(column) for name, column in columns.items()}, len(columns))
