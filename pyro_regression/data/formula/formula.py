"""A formula that has seen its training rows, and builds the same columns from any others."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing, warn
from pyro_regression.data.formula.coded_terms import CodedTerms
from pyro_regression.data.formula.coding import Coding
from pyro_regression.data.formula.expression import Expression, columns_read
from pyro_regression.data.formula.frames import Columns, absent_columns, as_frame, incomplete_rows, read_columns, take
from pyro_regression.data.formula.group_columns import with_group_columns
from pyro_regression.data.formula.groupings import GroupCoding, require_known
from pyro_regression.data.formula.levels import Categories, without_c
from pyro_regression.data.formula.per_row import ONLY_FOR_TRAINING, evaluate, expressions_and_values, require_sources
from pyro_regression.data.formula.probes import Probe, changeable, is_row_wise
from pyro_regression.data.formula.scope import Scope
from pyro_regression.data.formula.submodels import offset_column, shared_columns, submodels_in
from pyro_regression.data.formula.syntax import Factor, RightSide, factor_of, labels_of, parse_left, parse_right
from pyro_regression.data.inputs import Data, Missing, as_series, read_new_rows, read_rows
from pyro_regression.data.labels import tidy
from pyro_regression.data.rows import Rows
from pyro_regression.data.structure import Groups
from pyro_regression.data.tables import Table, as_table

ANY_COLUMN = "_any_column_"  # what a dot stands for, until the columns that it leaves out are known


class Texts(NamedTuple):
    """What the user wrote."""

    main: str
    parameters: Mapping[str, str]  # the formulas of the family's parameters
    per_row: Mapping[str, str]  # those of the weights, offset and so on that are a column's name or an expression


class _Evaluated(NamedTuple):
    """All the expressions, on some training rows."""

    design: CodedTerms
    vectors: Columns  # y, the weights and so on
    offsets: Columns  # of the family's parameters
    ids: list[Columns]  # of each grouping factor

    @property
    def parts(self) -> Mapping[str, Any]:
        """The plain columns, in which to look for missing values."""
        return ChainMap(self.design.parts | self.vectors, self.offsets, *self.ids)


class Formula:
    """The first call of `training_rows` fixes the levels and the transforms. Every later call reuses them."""

    def __init__(self, texts: Texts, columns: Collection[str], scope: Scope) -> None:
        self.text, self.parameters, self.sources = texts.main, dict(texts.parameters), dict(texts.per_row)
        self.is_of_a_matrix = False  # whether `text` was made up, to give the parameters' formulas the columns of an X

        def expression(factor: Factor) -> Expression:
            return Expression.of(factor, columns, scope)

        def right_sides(dot: list[str]) -> dict[str | None, RightSide]:
            return {name: parse_right(text, name, dot) for name, text in [(None, self.text), *self.parameters.items()]}

        response, implied = parse_left(self.text, columns)
        sides = right_sides(dot=[ANY_COLUMN])
        if (offset := sides[None].offset) is not None:
            implied["offset"] = offset
        self.response = expression(response)
        self.implied = list(implied)  # the offset or trials that the text itself holds
        per_row = {name: factor_of(source, columns) for name, source in self.sources.items()} | implied
        self.per_row = {name: expression(factor) for name, factor in per_row.items()}
        self.offsets = {
            offset_column(name): expression(side.offset) for name, side in sides.items() if name and side.offset
        }
        self.groups = [
            GroupCoding(tuple(map(expression, variables)), varying, name)
            for name, side in sides.items()
            for variables, varying in side.groups.items()
        ]

        spoken_for = set(columns_read([self.response, *self.per_row.values(), *self.offsets.values(), *self.ids]))
        has_dot = any(factor.code == ANY_COLUMN for side in sides.values() for term in side.terms for factor in term)
        self.sides = right_sides(dot=[each for each in columns if each not in spoken_for]) if has_dot else sides
        self.has_intercept = self.sides[None].has_intercept
        terms = [term for side in self.sides.values() for term in side.terms]
        slopes = [term for group in self.groups for varying in group.varying for term in varying.terms]
        factors = dict.fromkeys(factor for term in (*terms, *slopes) for factor in term)
        self.codings = {factor.label: Coding(expression(factor)) for factor in factors}
        read = set(columns_read(self.expressions))
        self.columns = [column for column in columns if column in read]
        self.not_row_wise: list[str] | None = None  # expressions that look at other rows, as x - x.mean() does
        self.probes: list[Probe] = []

    @classmethod
    def of(
        cls, text: str, parameters: Mapping[str, str], data: Data, scope: Mapping[str, Any], **per_row: Data
    ) -> "Formula":
        frame = as_frame(data)
        sources = {name: source for name, source in per_row.items() if isinstance(source, str)}
        formula = cls(
            Texts(text, parameters, sources), dict.fromkeys(map(str, frame.columns)), Scope(scope, len(frame))
        )
        for expression in formula.expressions:  # here, so that a saved formula still loads
            expression.refuse_r_habits()
        formula._refuse_circular_parameters()
        return formula

    def _refuse_circular_parameters(self) -> None:
        """A density whose parameters depend on the response is no distribution of it."""
        for name in self.parameters:
            used = [self.codings[factor.label].expression for term in self.sides[name].terms for factor in term]
            used += [offset for column, offset in self.offsets.items() if column == offset_column(name)]
            if (own := set(self.response.columns)) and own <= set(columns_read(used)):
                raise ValueError(f"The formula for {name} uses the response, which cannot predict itself.")

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *self.per_row.values(), *self.predictors, *self.ids]

    @property
    def predictors(self) -> list[Expression]:
        """What the features are made from."""
        return [*(coding.expression for coding in self.codings.values()), *self.offsets.values()]

    @property
    def ids(self) -> list[Expression]:
        """The variables of the grouping factors."""
        return [variable for group in self.groups for variable in group.variables]

    @property
    def has_smooths(self) -> bool:
        return any(
            label.startswith("s(") and "s" not in each.expression.borrowed for label, each in self.codings.items()
        )

    def training_rows(
        self, data: Data, missing: Missing, check_shape: Callable[[int, int], None], **per_row: Data
    ) -> Rows:
        """`check_shape` is given the numbers of rows and columns, and may refuse them before the design is built."""
        if twice := [name for name in self.implied if per_row.get(name) is not None]:
            raise ValueError(f"{twice[0]}= is both in the formula and an argument; drop one of the two.")
        frame = as_frame(data)
        expressions, given = expressions_and_values(frame, per_row, self.per_row, self.sources)
        columns = self._columns(frame, [self.response, *expressions.values(), *self.ids])
        if not len(frame):
            raise ValueError("The data have no rows.")
        is_new, kept = self.not_row_wise is None, np.arange(len(frame))
        if not is_new:
            self._require_same_meaning(expressions)
        # A transform can make NaN of its own. Levels and knots must then be learned again, from the rows left.
        incomplete = incomplete_rows(columns | given, missing == "drop")
        for may_drop in (missing == "drop", False):
            if incomplete is not None:
                kept, columns, given = kept[~incomplete], take(columns, ~incomplete), take(given, ~incomplete)
            if not len(kept):
                raise ValueError("No rows are left to fit: each has a missing value.")
            if is_new:
                self._forget()
            evaluated = self._evaluated(columns, expressions, given, len(kept))
            if (incomplete := incomplete_rows(evaluated.parts, may_drop)) is None:
                break
        check_shape(len(kept), evaluated.design.width)
        if is_new:
            self._review(columns)
        table = replace(self._training_table(evaluated, is_new), frame=pd.DataFrame(columns, copy=False), origins=kept)
        vectors = dict(evaluated.vectors)
        rows = read_rows(table, vectors.pop("y"), missing, **vectors)
        return replace(_indexed(rows, frame, kept), dropped=len(frame) - len(kept) + rows.dropped)

    def new_rows(self, data: Data, groups: Groups = "fitted", **per_row: Data) -> Rows:
        ids = [] if groups == "zero" else self.ids
        frame = as_frame(data, set(columns_read([*self.predictors, *ids])))
        expressions, given = expressions_and_values(frame, per_row, self.per_row, self.sources)
        expressions = {name: each for name, each in expressions.items() if name not in ONLY_FOR_TRAINING}
        self._require_same_meaning(expressions)
        require_sources(frame, expressions)
        _require_ids(frame, ids)
        columns = self._columns(frame, [*expressions.values(), *ids])
        incomplete_rows(columns, drop=False)
        design = self._design(columns, len(frame))
        offsets = evaluate(self.offsets, columns, len(frame))
        incomplete_rows(design.parts | offsets, drop=False)
        codes = [group.new_codes(columns, len(frame), groups) for group in self.groups]
        matrix = shared_columns({name: each.build() for name, each in self._by_side(design).items()}, offsets)
        matrix, groupings = with_group_columns(matrix, design, self.groups, codes)
        rows = read_new_rows(matrix, None, **given, **evaluate(expressions, columns, len(frame)))
        return _indexed(replace(rows, table=replace(rows.table, groupings=groupings)), frame, slice(None))

    def matrix(self, data: Data) -> pd.DataFrame:
        """The design matrix of these rows, without a column of ones. Each grouping factor's columns come last."""
        table = self.new_rows(data, offset=0, trials=1).table
        for grouping in table.groupings:
            require_known(grouping.name, table.source.iloc[:, grouping.start].to_numpy())
        return table.source

    def require_row_wise(self) -> None:
        if self.not_row_wise:
            raise ValueError(
                f"{self.not_row_wise[0]} depends on the other rows, so it would mean something else on new data. "
                "Use center(), scale() or poly(), which remember the training rows, or compute it as a column."
            )

    def _require_same_meaning(self, per_row: Mapping[str, Expression]) -> None:
        """Of the terms, and of those of the offset and trials that are in use."""
        self.require_row_wise()
        unused = [each for each in self.per_row.values() if each not in per_row.values()]
        for probe in self.probes:
            if probe.expression not in unused:
                probe.require_unchanged()

    def _review(self, columns: Columns) -> None:
        training = [self.response, *map(self.per_row.get, ONLY_FOR_TRAINING)]
        predicting = [each for each in self.expressions if each not in training]
        self.not_row_wise = [each.factor.label for each in predicting if not is_row_wise(each, columns)]
        if not self.not_row_wise:
            self.probes = [Probe.of(each, columns) for each in predicting if each.columns and changeable(each)]
        if single := [label for label, coding in self.codings.items() if len(coding.levels or ()) == 1]:
            warn(f"{listing(single)} has only one level in these rows, so it explains nothing.")

    def _forget(self) -> None:
        for expression in self.expressions:
            expression.states.clear()
        self.codings = {label: Coding(coding.expression) for label, coding in self.codings.items()}

    def _columns(self, frame: Data, others: list[Expression]) -> Columns:
        return read_columns(frame, columns_read([*self.predictors, *others]))

    def _evaluated(
        self, columns: Columns, per_row: Mapping[str, Expression], given: Columns, length: int
    ) -> _Evaluated:
        return _Evaluated(
            design=self._design(columns, length),
            vectors=given | evaluate(per_row, columns, length) | {"y": self._response(columns, length)},
            offsets=evaluate(self.offsets, columns, length),
            ids=[group.ids(columns, length) for group in self.groups],
        )

    def _training_table(self, evaluated: _Evaluated, is_new: bool) -> Table:
        designs = self._by_side(evaluated.design)
        built = {name: design.build() for name, design in designs.items()}
        matrix = shared_columns(built, evaluated.offsets)
        submodels = submodels_in(matrix, designs, built, evaluated.offsets)
        pairs = zip(self.groups, evaluated.ids, strict=True)
        codes = [group.learn(ids) if is_new else group.known_codes(ids) for group, ids in pairs]
        matrix, groupings = with_group_columns(matrix, evaluated.design, self.groups, codes)
        main = submodels[None]
        return replace(
            as_table(matrix),
            terms=main.terms,
            products=main.products,
            smooths=main.smooths,
            submodels=submodels if self.parameters else {},
            groupings=groupings,
        )

    def _response(self, columns: Columns, length: int) -> pd.Series:
        """C(y, levels=…) gives its classes, in their order."""
        value = self.response(columns)
        y = as_series(without_c(value), "y", length)
        if not isinstance(value, Categories) or value.levels is None:
            return y
        if unlisted := [tidy(label) for label in y.dropna().unique() if label not in list(value.levels)]:
            raise ValueError(f"{self.response.factor.label} does not list {listing(unlisted)}, which the data hold.")
        return y.astype(pd.CategoricalDtype(list(value.levels), ordered=True))

    def _design(self, columns: Columns, length: int) -> CodedTerms:
        factors = {label: coding(columns, length) for label, coding in self.codings.items()}
        return CodedTerms(labels_of(self.sides[None].terms), factors, self.has_intercept, length)

    def _by_side(self, main: CodedTerms) -> dict[str | None, CodedTerms]:
        return {
            name: main if name is None else main._replace(terms=labels_of(side.terms), has_intercept=side.has_intercept)
            for name, side in self.sides.items()
        }

    def __repr__(self) -> str:
        return self.text


def _require_ids(frame: Data, ids: list[Expression]) -> None:
    if absent := absent_columns(frame, columns_read(ids)):
        raise ValueError(
            f"The data lack columns that give the groups: {listing(absent)}. Add them, or pass groups='zero' to "
            "predict without group effects."
        )


def _indexed(rows: Rows, frame: Data, kept: np.ndarray | slice) -> Rows:
    index = frame.index[kept] if isinstance(frame, pd.DataFrame) else None
    return replace(rows, table=replace(rows.table, index=index))
