"""The weights, offset, trials and censoring of a frame's rows: expressions over its columns, or values of their own."""

from collections.abc import Mapping

from pyro_regression.alerts import caller_scope, listing
from pyro_regression.data.formula.expression import Expression
from pyro_regression.data.formula.frames import Columns, absent_columns
from pyro_regression.data.formula.levels import without_c
from pyro_regression.data.formula.scope import Scope
from pyro_regression.data.formula.syntax import factor_of
from pyro_regression.data.inputs import Data, as_series, require_one_index

ONLY_FOR_TRAINING = ("weights", "censored")  # they have no part in a prediction


def expressions_and_values(
    frame: Data, arguments: Mapping[str, Data], remembered: Mapping[str, Expression], sources: Mapping[str, str]
) -> tuple[dict[str, Expression], Columns]:
    """The vectors that come from the frame, and those that were passed as values.

    A call's `arguments` replace the expressions that a formula has `remembered`, unless they repeat their `sources`.
    """
    require_one_index(data=frame, **arguments)
    expressions, given = dict(remembered), {}
    for name, value in arguments.items():
        if isinstance(value, str) and value != sources.get(name):
            columns = list(map(str, frame.columns))
            expressions[name] = Expression.of(factor_of(value, columns), columns, Scope(caller_scope(), len(frame)))
        elif not isinstance(value, str | None):
            given[name] = as_series(value, name, len(frame)).reset_index(drop=True)
            expressions.pop(name, None)
    return expressions, given


def require_sources(frame: Data, expressions: Mapping[str, Expression]) -> None:
    for name, expression in expressions.items():
        if absent := absent_columns(frame, expression.columns):
            raise ValueError(
                f"The data lack columns that give the {name}: {listing(absent)}. Add them, or pass {name}=."
            )


def evaluate(expressions: Mapping[str, Expression], columns: Columns, length: int) -> Columns:
    return {name: as_series(without_c(each(columns)), name, length) for name, each in expressions.items()}
