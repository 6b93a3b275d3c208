"""A factor's values as formulaic should code them, with the levels of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import C

from pyro_regression.alerts import listing
from pyro_regression.data.formula.expression import Categories, Expression, without_c
from pyro_regression.data.formula.frames import Columns
from pyro_regression.data.tables import is_numeric

MOST_LEVELS = 5000


@dataclass
class Coding:
    expression: Expression
    levels: list[Any] | None = None  # where the factor is categorical
    is_trained: bool = False

    def __call__(self, frame: Columns, length: int) -> Any:
        label, value = self.expression.factor.label, self.expression(frame)
        asked = value if isinstance(value, Categories) else None
        value = without_c(value)
        if isinstance(value, dict) or np.ndim(value) == 2:  # a basis, such as poly's
            self.is_trained = True
            return value
        if np.shape(value) != (length,):
            raise ValueError(f"{label} must give one value per row, but has shape {np.shape(value)}.")
        column = pd.Series(value.__wrapped__ if isinstance(value, FactorValues) else value, copy=False)
        is_categorical = asked is not None or not is_numeric(column)
        if not self.is_trained:
            self.levels, self.is_trained = _levels(label, column, asked) if is_categorical else None, True

        if self.levels is None and is_categorical:
            raise ValueError(
                f"{label!r} was numeric in the training data, but now holds {listing(column.unique(), 3)}."
            )
        if self.levels is None:
            return column.to_numpy(float, na_value=np.nan)
        if not is_categorical and length:
            raise ValueError(
                f"{label!r} was a category with the levels {listing(self.levels)}, but now arrives as the numbers "
                f"{listing(column.unique().tolist(), 5)}. Pass the levels themselves; numeric ones as a category."
            )
        return C(self._coded(label, column), asked.contrasts if asked else None)

    def _coded(self, label: str, column: pd.Series) -> pd.Series:
        assert self.levels is not None
        codes, found = pd.factorize(column)
        known = {level: code for code, level in enumerate(self.levels)}
        if unseen := [_tidy(level) for level in found if level not in known]:
            raise ValueError(
                f"{label!r} has the level {listing(unseen)}, but the fit knows only {listing(self.levels)}."
            )
        recoded = np.array([known[level] for level in found] + [-1], np.int16)
        return pd.Series(pd.Categorical.from_codes(recoded[codes], pd.Index(self.levels, dtype="object")))


def _levels(label: str, column: pd.Series, asked: Categories | None) -> list[Any]:
    if asked is None and pd.api.types.infer_dtype(column) not in ("string", "categorical"):
        raise TypeError(
            f"{label!r} holds {pd.api.types.infer_dtype(column)} values, which are neither numbers nor text. "
            f"Convert them to numbers, or write C({label}) to treat each as a level."
        )
    if asked is not None and asked.levels is not None:
        return list(map(_tidy, asked.levels))
    levels = list(map(_tidy, pd.Categorical(column.dropna().unique()).remove_unused_categories().categories))
    if len(levels) > MOST_LEVELS or (asked is None and len(levels) > 20 and _are_mostly_numbers(levels)):
        raise ValueError(
            f"{label!r} would become a column for each of its {len(levels):,} levels, such as {listing(levels, 3)}. "
            f"If it holds numbers, convert it with pd.to_numeric. C({label}) takes up to {MOST_LEVELS:,} levels."
        )
    return levels


def _are_mostly_numbers(levels: list[Any]) -> bool:
    """As in a numeric column that one stray word turned into text."""
    text = pd.Series([level if isinstance(level, str) else "" for level in levels]).str.replace(",", "")
    return bool(pd.to_numeric(text, errors="coerce").notna().mean() > 0.8)


def _tidy(level: Any) -> Any:
    level = level.item() if isinstance(level, np.generic) else level
    return int(level) if isinstance(level, float) and level.is_integer() else level
