"""Trials of whether an expression will mean the same on new rows as it did on the training rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.formula.expression import Expression
from pyro_regression.data.formula.frames import Columns
from pyro_regression.data.formula.levels import without_c
from pyro_regression.data.formula.safety import is_safe
from pyro_regression.data.formula.scope import can_change

MOST_VALUES = 256  # of each column, in a probe
MOST_SEARCHED = 10_000  # rows of a column of numbers, for those values


def is_row_wise(expression: Expression, frame: Columns) -> bool:
    """Whether rows alone get the values that they have among the others. The extremes are the most telling."""
    calls_only_the_library = is_safe(expression.factor.code) and not any(map(callable, expression.borrowed.values()))
    if calls_only_the_library or not expression.columns:
        return True
    together = _values(expression, frame)
    ranks = pd.factorize(together.reshape(len(together), -1)[:, 0], sort=True)[0]
    rows = {*np.linspace(0, len(together) - 1, 10).astype(int), ranks.argmin(), ranks.argmax()}
    for column in (frame[name] for name in expression.columns if frame[name].dtype.kind == "f"):
        rows |= {column.argmin(), column.argmax()}
    try:
        alone = np.concatenate([_values(expression, _rows(expression, frame, [int(row)])) for row in rows])
    except (ValueError, IndexError):
        return False
    return _agree(alone, together[list(rows)])


@dataclass(frozen=True)
class Probe:
    """A few rows, and what an expression that calls into the user's program made of them at the fit."""

    expression: Expression
    rows: Columns
    expected: np.ndarray

    @classmethod
    def of(cls, expression: Expression, frame: Columns) -> "Probe":
        """On made-up rows, since a model is pickled with its probes. A function that refuses those gets real ones."""
        telling = np.unique(np.concatenate([_telling_rows(frame[name]) for name in expression.columns]))
        real = _rows(expression, frame, telling.tolist())
        rng = np.random.default_rng(0)
        made_up = {name: _disguised(column, rng) for name, column in real.items()}
        try:
            expected = _values(expression, made_up)
        except ValueError:
            return cls(expression, real, _values(expression, real))
        if pd.isna(expected).all():
            return cls(expression, real, _values(expression, real))
        return cls(expression, made_up, expected)

    def require_unchanged(self) -> None:
        if not _agree(_values(self.expression, self.rows), self.expected):
            raise ValueError(
                f"{self.expression.factor.label} no longer gives the values that it gave at the fit: "
                f"{listing(changeable(self.expression))}, or something that it reads, has changed. Restore that, or "
                "fit again. A setting that is an argument in the formula, as in f(x, knot), is kept with the fit."
            )


def changeable(expression: Expression) -> list[str]:
    """The borrowed names that a copy cannot hold still."""
    return [name for name, value in expression.borrowed.items() if can_change(value)]


def _telling_rows(column: pd.Series) -> np.ndarray:
    """Where the column has each of its values or, if they are many, values from all over their range."""
    if column.dtype.kind == "f":
        searched = np.r_[column.argmin(), column.argmax(), 0 : len(column) : len(column) // MOST_SEARCHED + 1]
        column = column.iloc[searched]
    elif pd.api.types.is_object_dtype(column):
        column = column.astype(str)  # which can be hashed and sorted
    rows = column.drop_duplicates().sort_values().index.to_numpy()
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_VALUES)).astype(int)]


def _disguised(column: pd.Series, rng: np.random.Generator) -> pd.Series:
    """In an order of its own, so that no row survives, and with each measurement moved towards the next."""
    if column.dtype.kind == "f" and (column % 1 != 0).any():  # whole numbers may be codes
        distinct = np.unique(column)
        following = np.r_[distinct[1:], distinct[-2:][0]][np.searchsorted(distinct, column)]
        column = column + rng.uniform(0.1, 0.9, len(column)) * (following - column)
    return column.iloc[rng.permutation(len(column))].reset_index(drop=True)


def _rows(expression: Expression, frame: Columns, rows: list[int]) -> Columns:
    return {name: frame[name].iloc[rows].reset_index(drop=True) for name in expression.columns}


def _values(expression: Expression, frame: Columns) -> np.ndarray:
    value = without_c(expression(frame))
    return np.column_stack(list(value.values())) if isinstance(value, dict) else np.atleast_1d(np.array(value))


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    known = ~pd.isna(expected)
    if found.shape != expected.shape or not np.array_equal(~pd.isna(found), known):
        return False
    found, expected = found[known], expected[known]
    if np.array_equal(found, expected):
        return True
    if expected.dtype.kind != "f" or found.dtype.kind not in "fiu":
        return False
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, atol=1e-12 * size)
