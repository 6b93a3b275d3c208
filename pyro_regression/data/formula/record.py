"""A trained formula as a plain record for saving. Only a safe formula goes either way."""

from typing import Any

from pyro_regression.data.formula.formula import Formula, Texts
from pyro_regression.data.formula.safety import require_safe
from pyro_regression.data.formula.scope import Scope
from pyro_regression.data.formula.syntax import factor_of, python_code


def formula_record(formula: Formula) -> dict[str, Any]:
    _require_safe(formula)
    formula.require_row_wise()
    if borrowed := [name for expression in formula.expressions for name in expression.borrowed]:
        raise ValueError(
            f"The formula takes {borrowed[0]!r} from your program, so it cannot be saved. Write out its value, "
            "or compute the term as a column of the frame."
        )
    for group in formula.groups:
        if any(isinstance(label, tuple) for level in group.levels or () for label in level):
            raise ValueError(f"The ids of {group.name!r} are tuples, which cannot be saved; write (1 | a:b) for pairs.")
    return {
        "text": formula.text,
        "parameters": formula.parameters,
        "is_of_a_matrix": formula.is_of_a_matrix,
        "columns": formula.columns,
        "per_row": formula.sources,
        "has_intercept": formula.has_intercept,
        "states": {
            expression.factor.label: expression.states for expression in formula.expressions if expression.states
        },
        "levels": {label: coding.levels for label, coding in formula.codings.items()},
        "booleans": [label for label, coding in formula.codings.items() if coding.is_boolean],
        "groups": {group.name: group.levels for group in formula.groups},
    }


def formula_from(record: dict[str, Any]) -> Formula:
    for parameter, text in [(None, record["text"]), *record["parameters"].items()]:
        for code in python_code(text, parameter, record["columns"]):  # before formulaic's parser sees it
            require_safe(code)
    for source in record["per_row"].values():
        require_safe(factor_of(source, record["columns"]).code)
    formula = Formula(Texts(record["text"], record["parameters"], record["per_row"]), record["columns"], Scope())
    formula.has_intercept = record["has_intercept"]
    formula.is_of_a_matrix = record["is_of_a_matrix"]
    _require_safe(formula)
    for expression in formula.expressions:
        expression.states = record["states"].get(expression.factor.label, {})
    for label, coding in formula.codings.items():
        coding.levels = record["levels"][label]
        coding.is_boolean = label in record["booleans"]
        coding.is_trained = True
    for group in formula.groups:
        group.levels = list(map(tuple, record["groups"][group.name]))
    formula.not_row_wise = []
    return formula


def _require_safe(formula: Formula) -> None:
    """Of the very code that would be compiled."""
    for expression in formula.expressions:
        require_safe(expression.factor.code)
