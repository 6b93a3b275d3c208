"""The rows at which an effect is drawn: a curve along x for each value of `by`, with the other variables held."""

from dataclasses import dataclass
from textwrap import fill
from typing import Any, Self

import numpy as np
import pandas as pd

from pyro_regression.data import Rows
from pyro_regression.results.plots.canvas import bulk, literal, named
from pyro_regression.results.variables import Variables

POINTS = 100  # along a curve
MOST_CURVES = 10  # that get a name and a band
MOST_LEVELS = 100  # of a factor
QUANTILES = (0.1, 0.5, 0.9)  # at which a continuous `by` is drawn
MOST_HELD = 8  # variables that are listed with their values
LINE_LETTERS = 70


@dataclass(frozen=True)
class Grid:
    variables: Variables
    x: str
    by: str | None
    is_discrete: bool  # x
    values: Any  # of x
    curves: list[Any]  # the values of `by`, or else None alone
    members: np.ndarray  # the curve of each training row
    held: dict[str, Any]  # the other variables, and any offset, at their medians or most common levels
    per_row: dict[str, float]
    factors: list[str]  # the grouping factors whose own effects are shown

    @classmethod
    def of(cls, variables: Variables, x: str, by: str | None) -> Self:
        for name in (x,) if by is None else (x, by):
            variables.require_known(name)
        if x == by:
            raise ValueError(f"by must be another variable than x, but both are {x!r}.")
        is_discrete = variables.is_discrete(x)
        values = variables.levels(x) if is_discrete else np.linspace(*bulk(variables.column(x).to_numpy(float)), POINTS)
        if len(values) > MOST_LEVELS:
            raise ValueError(f"{x!r} has too many levels to name along an axis; plot_groups or plot_coef shows them.")
        curves, members = ([None], np.zeros(len(variables), int)) if by is None else _curves(variables, by)

        held = {name: _typical(variables, name) for name in variables.names if name not in (x, by)}
        per_row = {"trials": 1.0} if "trials" in variables.per_row else {}
        if "offset" in variables.per_row:
            per_row["offset"] = float(np.quantile(variables.per_row["offset"], 0.5, method="lower"))
        shown = {name for name in (x, by) if name is not None and variables.is_discrete(name)}
        groups = [] if variables.model.formula is None else variables.model.formula.groups
        factors = [each.name for each in groups if all(shown.issuperset(part.columns) for part in each.variables)]
        return cls(variables, x, by, is_discrete, values, curves, members, held, per_row, factors)

    def rows(self, curve: int) -> Rows:
        columns = self.held | {self.x: self.values} | ({} if self.by is None else {self.by: self.curves[curve]})
        index = pd.RangeIndex(len(self.values))
        frame = pd.DataFrame({name: self.variables.as_column(name, own, index) for name, own in columns.items()})
        return self.variables.model.new_rows(frame, "fitted", **self.per_row)

    def places(self) -> np.ndarray:
        """Of the training rows along x: their values, or their levels' numbers."""
        column = self.variables.column(self.x)
        return _level_numbers(column, self.values) if self.is_discrete else column.to_numpy(float)

    def held_in_words(self) -> str:
        model = self.variables.model
        read = self.held.keys() if model.formula is None else {x for e in model.formula.predictors for x in e.columns}
        parts = [f"{literal(name)} = {named(value)}" for name, value in self.held.items() if name in read]
        if len(parts) > MOST_HELD:
            parts[MOST_HELD:] = [f"{len(parts) - MOST_HELD} more at their medians or modes"]
        if "offset" in self.per_row:
            parts.append(self._offset_in_words())
        parts += [f"a typical {literal(each.name)}" for each in model.groupings if each.name not in self.factors]
        unbroken = [part.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}") for part in dict.fromkeys(parts)]
        return fill("at " + ", ".join(unbroken), LINE_LETTERS).replace("\N{NO-BREAK SPACE}", " ") if parts else ""

    def _offset_in_words(self) -> str:
        """By the variable that it is made from, where there is just one."""
        offset, names = self.per_row["offset"], self.variables.in_the_offset
        if len(names) != 1 or names[0] in self.variables.names or not self.variables.has(names[0]):
            return f"offset = {named(offset)}"
        row = int(np.argmax(self.variables.per_row["offset"] == offset))
        return f"{literal(names[0])} = {named(self.variables.column(names[0]).iloc[row])}"


def _curves(variables: Variables, by: str) -> tuple[list[Any], np.ndarray]:
    """And the one that each row is nearest to."""
    column = variables.column(by)
    if variables.is_discrete(by) or column.nunique() <= MOST_CURVES:
        levels = variables.levels(by)
        return levels, _level_numbers(column, levels)
    curves = np.unique(variables.quantiles(by, QUANTILES))
    return curves.tolist(), np.searchsorted((curves[1:] + curves[:-1]) / 2, column.to_numpy(float))


def _level_numbers(column: pd.Series, levels: list[Any]) -> np.ndarray:
    return pd.Index(levels, dtype=object).get_indexer(pd.Index(column, dtype=object))


def _typical(variables: Variables, name: str) -> Any:
    column, weights = variables.column(name), variables.per_row.get("weights")
    if variables.is_discrete(name):
        return pd.Series(1 if weights is None else weights, column.index).groupby(column, observed=True).sum().idxmax()
    return np.median(column.to_numpy(float)) if weights is None else variables.quantiles(name, [0.5])[0]
