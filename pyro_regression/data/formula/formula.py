"""A formula that has seen its training rows, and builds the same columns from any others."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from pyro_regression.alerts import listing, warn
from pyro_regression.data.formula.coding import Coding
from pyro_regression.data.formula.expression import Expression, without_c
from pyro_regression.data.formula.frames import Columns, as_frame, incomplete_rows, read_columns
from pyro_regression.data.formula.syntax import factor_of, parse
from pyro_regression.data.inputs import Data, Missing, as_series, read_new_rows, read_rows, require_one_index
from pyro_regression.data.rows import Rows
from pyro_regression.data.tables import as_table


class Formula:
    """The first call of `training_rows` fixes the levels and the transforms. Every later call reuses them."""

    def __init__(
        self,
        text: str,
        columns: Collection[str],
        per_row: Mapping[str, str],
        fit_intercept: bool,
        scope: Mapping[str, Any],
    ) -> None:
        """`per_row` holds those of the weights, offset and trials that are a column's name or an expression."""
        self.text, self.sources = text, dict(per_row)
        self.per_row = {name: _expression(source, columns, scope) for name, source in per_row.items()}
        parsed = parse(text, columns)
        if parsed.offset is not None:
            self.per_row["offset"] = Expression.of(parsed.offset, columns, scope)
        self.response, self.holds_offset = Expression.of(parsed.response, columns, scope), parsed.offset is not None
        spoken_for = {column for each in (self.response, *self.per_row.values()) for column in each.columns}
        parsed = parse(text, [column for column in columns if column not in spoken_for])  # now a dot is known
        self.has_intercept = parsed.has_intercept and fit_intercept
        self.terms = [tuple(factor.label for factor in term) for term in parsed.terms]
        factors = dict.fromkeys(factor for term in parsed.terms for factor in term)
        self.codings = {factor.label: Coding(Expression.of(factor, columns, scope)) for factor in factors}
        self.columns = [column for column in columns if any(column in each.columns for each in self.expressions)]
        self.not_row_wise: list[str] | None = None  # expressions that look at other rows, as x - x.mean() does

    @classmethod
    def of(cls, text: str, data: Data, fit_intercept: bool, scope: Mapping[str, Any], **per_row: Data) -> "Formula":
        sources = {name: source for name, source in per_row.items() if isinstance(source, str)}
        return cls(text, dict.fromkeys(map(str, as_frame(data).columns)), sources, fit_intercept, scope)

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *self.per_row.values(), *(coding.expression for coding in self.codings.values())]

    def training_rows(self, data: Data, missing: Missing, **per_row: Data) -> Rows:
        if self.holds_offset and per_row.get("offset") is not None:
            raise ValueError("The offset is both in the formula and an argument; drop one of the two.")
        frame = as_frame(data)
        expressions, given = self._per_row(frame, per_row)
        columns = self._columns(frame, expressions | {"y": self.response})
        if not len(frame):
            raise ValueError("The data have no rows.")
        is_new, kept = self.not_row_wise is None, np.arange(len(frame))
        if not is_new:
            self.require_row_wise()
        # A transform can make NaN of its own. Levels and knots must then be learned again, from the rows left.
        incomplete = incomplete_rows(columns | given, missing == "drop")
        for may_drop in (missing == "drop", False):
            if incomplete is not None:
                kept, columns, given = kept[~incomplete], _take(columns, ~incomplete), _take(given, ~incomplete)
            if not len(kept):
                raise ValueError("No rows are left to fit: each has a missing value.")
            if is_new:
                self._forget()
            matrix, terms = self._matrix(columns, len(kept))
            vectors = given | _evaluate(expressions | {"y": self.response}, columns, len(kept))
            if (incomplete := incomplete_rows(dict(matrix.items()) | vectors, may_drop)) is None:
                break
        if is_new:
            self._review(columns)
        table = replace(as_table(matrix), terms=terms, frame=pd.DataFrame(columns, copy=False), origins=kept)
        rows = read_rows(table, vectors.pop("y"), missing, **vectors)
        return replace(_indexed(rows, frame, kept), dropped=len(frame) - len(kept))

    def new_rows(self, data: Data, **per_row: Data) -> Rows:
        self.require_row_wise()
        frame = as_frame(data)
        expressions, given = self._per_row(frame, per_row)
        expressions.pop("weights", None)  # they have no part in a prediction
        columns = self._columns(frame, expressions)
        incomplete_rows(columns, drop=False)
        matrix, _ = self._matrix(columns, len(frame))
        rows = read_new_rows(matrix, None, **given, **_evaluate(expressions, columns, len(frame)))
        return _indexed(rows, frame, slice(None))

    def matrix(self, data: Data) -> pd.DataFrame:
        """The design matrix of these rows, without a column of ones."""
        return self.new_rows(data, offset=0, trials=1).table.source

    def require_row_wise(self) -> None:
        if self.not_row_wise:
            raise ValueError(
                f"{self.not_row_wise[0]} depends on the other rows, so it would mean something else on new data. "
                "Use center(), scale() or poly(), which remember the training rows, or compute it as a column."
            )

    def _review(self, columns: Columns) -> None:
        predicting = [each for each in self.expressions if each not in (self.response, self.per_row.get("weights"))]
        self.not_row_wise = [each.factor.label for each in predicting if not each.is_row_wise(columns)]
        if single := [label for label, coding in self.codings.items() if len(coding.levels or ()) == 1]:
            warn(f"{listing(single)} has only one level in these rows, so it explains nothing.")

    def _forget(self) -> None:
        for expression in self.expressions:
            expression.states.clear()
        self.codings = {label: Coding(coding.expression) for label, coding in self.codings.items()}

    def _per_row(self, frame: Data, arguments: Mapping[str, Data]) -> tuple[dict[str, Expression], Columns]:
        """The weights, offset and trials that come from the frame, and those that were passed as values."""
        require_one_index(data=frame, **arguments)
        expressions, given = dict(self.per_row), {}
        for name, value in arguments.items():
            if isinstance(value, str) and value != self.sources.get(name):
                expressions[name] = _expression(value, list(map(str, frame.columns)), {})
            elif not isinstance(value, str | None):
                given[name] = as_series(value, name, len(frame)).reset_index(drop=True)
                expressions.pop(name, None)
        return expressions, given

    def _columns(self, frame: Data, others: Mapping[str, Expression]) -> Columns:
        expressions = [*(coding.expression for coding in self.codings.values()), *others.values()]
        return read_columns(frame, dict.fromkeys(column for each in expressions for column in each.columns))

    def _matrix(self, columns: Columns, length: int) -> tuple[pd.DataFrame, dict[str, list[int]]]:
        """The design, and the columns of each term."""
        # formulaic is given neutral names, since it would take a column called 1 or Intercept for its own.
        labels = list(self.codings)
        names = {label: f"\0{number}\0" for number, label in enumerate(labels)}
        values = {names[label]: coding(columns, length) for label, coding in self.codings.items()}
        terms = [Term([Factor(names[label], eval_method="lookup") for label in term]) for term in self.terms]
        ones = [Term([Factor("1", eval_method="literal")])] * self.has_intercept
        formula = formulaic.Formula(ones + terms, _ordering="none")
        try:
            built = formula.get_model_matrix(pd.DataFrame(index=range(length)), context=values, na_action="ignore")
        except (FormulaicError, ValueError) as error:
            raise ValueError(f"Cannot code the formula {self.text!r}: {error}") from error
        matrix = built.__wrapped__.iloc[:, len(ones) :]
        widths = [len(part.columns) for part in built.model_spec.structure[len(ones) :]]
        ranges = np.split(np.arange(matrix.shape[1]), np.cumsum(widths))
        groups = {":".join(term): at.tolist() for term, at in zip(self.terms, ranges, strict=False)}
        matrix.columns = [re.sub(r"\0(\d+)\0", lambda match: labels[int(match[1])], name) for name in matrix.columns]
        for label, coding in self.codings.items():  # a missing level would otherwise pass for the baseline
            if coding.levels is not None and (gaps := values[names[label]].isna().to_numpy()).any():
                matrix = matrix.astype(float)
                matrix.iloc[gaps, [at for term in self.terms if label in term for at in groups[":".join(term)]]] = (
                    np.nan
                )
        return matrix, groups

    def __repr__(self) -> str:
        return self.text


def _expression(source: str, columns: Collection[str], scope: Mapping[str, Any]) -> Expression:
    return Expression.of(factor_of(source, columns), columns, scope)


def _evaluate(expressions: Mapping[str, Expression], columns: Columns, length: int) -> Columns:
    return {name: as_series(without_c(each(columns)), name, length) for name, each in expressions.items()}


def _take(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows].reset_index(drop=True) for name, column in columns.items()}


def _indexed(rows: Rows, frame: Data, kept: np.ndarray | slice) -> Rows:
    index = frame.index[kept] if isinstance(frame, pd.DataFrame) else None
    return replace(rows, table=replace(rows.table, index=index))
