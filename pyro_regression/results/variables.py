"""Rows as the user knows them: by the variables that a formula reads, or by the columns of X."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data import Data, Rows
from pyro_regression.data.inputs import as_series, read_new_rows
from pyro_regression.data.labels import tidy
from pyro_regression.data.structure import Groups
from pyro_regression.data.tables import Table, is_frame, is_numeric
from pyro_regression.hardware import CPU
from pyro_regression.model import Model
from pyro_regression.results.result import Result

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula
    from pyro_regression.data.formula.coding import Coding

CHUNK_NUMBERS = 2**21  # of the design that is built at once. Each call of a formula also costs some milliseconds
FEWEST_CHUNK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Variables:
    model: Model
    source: pd.DataFrame | Table
    positions: np.ndarray  # of the rows in `source`
    per_row: dict[str, np.ndarray]  # the weights, and the offset and trials unless the formula is to read them
    given_count: int  # of the rows in the user's data, with any that were dropped or have no weight
    whole: Any = None  # the user's own frame, which may have more columns
    fitted: Rows | None = None  # the same rows, if they are training rows

    @classmethod
    def of_training(cls, fit: Result, rows: Rows) -> Self:
        """For some or all of the fit's training rows."""
        source = rows.table if rows.table.frame is None else rows.table.frame
        positions = np.arange(len(rows)) if rows.positions is None else rows.positions
        per_row = {name: x.numpy() for name, x in rows.vectors.items() if name in ("weights", "offset", "trials")}
        return cls(fit.model, source, positions, per_row, fit.sample.size + fit.sample.dropped, fitted=rows)

    @classmethod
    def of_data(cls, model: Model, data: Data, **per_row: Data) -> Self:
        source: pd.DataFrame | Table
        if model.formula is None or model.formula.is_of_a_matrix:
            rows = read_new_rows(data, model.features, model.named, **per_row)
            source, vectors = rows.table, {name: x.numpy() for name, x in rows.vectors.items()}
        else:
            from pyro_regression.data.formula.variables import read_variables  # formulaic is slow to import

            data, source, columns = read_variables(model.formula, data, **per_row)
            vectors = {name: column.to_numpy() for name, column in columns.items()}
        if not len(source):
            raise ValueError("data has no rows to average over.")
        return cls(model, source, np.arange(len(source)), vectors, len(source), whole=data if is_frame(data) else None)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def names(self) -> list[str]:
        """Of the predictors and the grouping variables."""
        if (formula := self.model.formula) is None:
            return list(self.model.features)
        return list(dict.fromkeys(name for each in (*formula.predictors, *formula.ids) for name in each.columns))

    @property
    def in_the_offset(self) -> list[str]:
        per_row = {} if self.model.formula is None else self.model.formula.per_row
        return per_row["offset"].columns if "offset" in per_row else []

    def require_known(self, name: object, *others: str) -> None:
        known = dict.fromkeys([*self.names, *others])
        if not isinstance(name, str) or name not in known:
            raise ValueError(f"The model has no variable {name!r}; choose from {listing(known, 50)}.")

    def has(self, name: str) -> bool:
        held = self.source.names if isinstance(self.source, Table) else self.source.columns
        return name in held or name in self._others

    def column(self, name: str) -> pd.Series:
        if isinstance(self.source, Table) and name in self.source.names:
            column = pd.Series(self.source.column(self.source.names.index(name)), copy=False)
        elif isinstance(self.source, pd.DataFrame) and name in self.source.columns:
            column = self.source[name]
        elif name in self._others:
            column = as_series(self.whole[self._others[name]], name, len(self))
        else:
            raise ValueError(f"The data have no column {name!r}.")
        return column.iloc[self.positions].reset_index(drop=True)

    def is_factor(self, name: str) -> bool:
        """Whether the model takes its values as labels, so that nothing lies between them.

        That is so of an id or a factor, but not of a number that is also cut into levels.
        """
        if (formula := self.model.formula) is None:
            return False
        is_id = not _codings_of(formula, name) and any(name in each.columns for each in formula.ids)
        return is_id or _own_levels(formula, name) is not None

    def is_discrete(self, name: str) -> bool:
        """The same, or a number with two values."""
        return self.is_factor(name) or not is_numeric(column := self.column(name)) or column.nunique() <= 2

    def levels(self, name: str) -> list[Any]:
        """A discrete variable's values in order, with any baseline first."""
        if (found := _own_levels(self.model.formula, name)) is not None:
            baseline = self.model.baselines.get(found.label)
            return sorted(found.levels, key=lambda level: repr(level) != baseline)
        return list(map(tidy, pd.Categorical(self.column(name)).remove_unused_categories().categories))

    def quantiles(self, name: str, probabilities: Sequence[float]) -> list[float]:
        """By weight. Each is a value that the variable takes."""
        values, weights = self.column(name).to_numpy(float), self.per_row.get("weights")
        return np.quantile(values, probabilities, method="inverted_cdf", weights=weights).tolist()

    def chunks(self) -> Iterator[slice]:
        size = max(CHUNK_NUMBERS // max(len(self.model.columns), 1), FEWEST_CHUNK_ROWS)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def rows(self, chunk: slice, changes: Mapping[str, Any], groups: Groups) -> Rows:
        """Some of the rows, coded as for a prediction, with each variable in `changes` set to a value or to several."""
        chosen = self.positions[chunk]
        if isinstance(self.source, Table):
            frame = pd.DataFrame(self.source.read(chosen, CPU).numpy(), columns=list(self.source.names), copy=False)
        else:
            frame = self.source.iloc[chosen]
        for name, value in changes.items():
            frame = frame.copy(deep=False)
            frame[name] = self.as_column(name, value, frame.index)
        return self.model.new_rows(frame, groups, **{name: x[chunk] for name, x in self.per_row.items()})

    def with_offset_following(self, name: str) -> Self:
        """For training rows: if the offset is made from this variable, it is to change with it."""
        if self.fitted is None or name not in self.in_the_offset:
            return self
        return replace(self, per_row={key: x for key, x in self.per_row.items() if key != "offset"})

    def as_column(self, name: str, values: Any, index: pd.Index) -> pd.Series:
        """Levels that are numbers must stay categories, or a formula would take them for quantities."""
        column = pd.Series(values, index)
        dtype = self.source.dtypes.get(name) if isinstance(self.source, pd.DataFrame) else None
        if isinstance(dtype, pd.CategoricalDtype) and column.isin(dtype.categories).all():
            return column.astype(dtype)
        found = _own_levels(self.model.formula, name)
        return column.astype("category") if found is not None and found.is_bare else column

    @cached_property
    def _others(self) -> dict[str, Any]:
        return {} if self.whole is None else {str(key): key for key in self.whole.columns}


class _OwnLevels(NamedTuple):
    """Those of a variable."""

    label: str  # of its factor
    levels: list[Any]
    is_bare: bool  # whether only its column's type makes it a factor


def _own_levels(formula: "Formula | None", name: str) -> _OwnLevels | None:
    """If the formula holds the variable itself as a factor, or only as a grouping factor."""
    if formula is None:
        return None
    codings = _codings_of(formula, name)
    for coding in codings:
        if coding.expression.is_a_variable and (coding.levels is not None or coding.is_boolean):
            is_bare = coding.expression.factor.code.isidentifier() and not coding.is_boolean
            return _OwnLevels(coding.label, coding.levels or [False, True], is_bare)
    if codings:
        return None
    for group in formula.groups:
        for at, variable in enumerate(group.variables):
            if variable.columns == [name] and variable.is_a_variable:
                return _OwnLevels(name, list(dict.fromkeys(level[at] for level in group.levels or ())), is_bare=False)
    return None


def _codings_of(formula: "Formula", name: str) -> "list[Coding]":
    """Of the factors that read this variable."""
    return [coding for coding in formula.codings.values() if name in coding.expression.columns]
