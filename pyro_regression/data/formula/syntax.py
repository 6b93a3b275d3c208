"""From a formula's text to its terms, with an error for whatever would silently mean something else."""

import ast
import keyword
import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

POWER_ADVICE = "For a power write I(x**2), and for a polynomial poly(x, 2)."

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]*)`""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ALIAS = re.compile(r"_column_((?:[0-9a-f]{2})*)_")


class Factor(NamedTuple):
    code: str  # a Python expression, with `alias` for each column's name
    label: str  # as the user would write it


class Terms(NamedTuple):
    response: Factor
    terms: list[tuple[Factor, ...]]
    has_intercept: bool
    offset: Factor | None


def alias(column: str) -> str:
    """An identifier that stands for a column of any name."""
    plain = column.isascii() and column.isidentifier() and not keyword.iskeyword(column)
    return column if plain and not _ALIAS.search(column) else f"_column_{column.encode().hex()}_"


def column_of(identifier: str) -> str:
    match = _ALIAS.fullmatch(identifier)
    return bytes.fromhex(match[1]).decode() if match else identifier


def factor_of(source: str, columns: Container[str]) -> Factor:
    """From a column's name, or an expression."""
    return _labelled(alias(source) if source in columns else _unquoted(source))


def _labelled(code: str) -> Factor:
    return Factor(code, column_of(code) if code.isidentifier() else _ALIAS.sub(lambda m: f"`{column_of(m[0])}`", code))


def syntax_tree(code: str) -> ast.Expression:
    try:
        return ast.parse(code.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code!r}: {error.msg}. Put an unusual column name in `backticks`.") from error


def python_code(text: str) -> Iterator[str]:
    """The Python in a formula, found without evaluating or even parsing any of it."""
    return (token.token for token in _tokens(text) if token.kind is Token.Kind.PYTHON)


def parse(text: str, columns: Iterable[str]) -> Terms:
    """`columns` are what a dot stands for."""
    _refuse_traps(text, _tokens(text))
    try:
        context = {"__formulaic_variables_available__": [alias(column) for column in columns]}
        parsed = formulaic.Formula(_unquoted(text), _context=context)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read the formula {text!r}: {_COLOUR.sub('', str(error))}") from error
    left = list(getattr(parsed, "lhs", []))
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ValueError(f"A formula needs one response to the left of ~, as in 'y ~ x', but this is {text!r}.")

    terms, offsets, has_intercept = [], [], False
    for term in parsed.rhs:
        codes = [factor.expr for factor in term.factors]
        if codes == ["1"]:
            has_intercept = True
        elif any(factor.eval_method.value == "literal" for factor in term.factors):
            raise ValueError(f"The term {term} has a number in it; write arithmetic inside I(), as in I(2 * x).")
        elif len(codes) == 1 and codes[0].startswith("offset("):
            offsets.append(codes[0].removeprefix("offset"))
        else:
            terms.append(tuple(map(_as_factor, term.factors)))
    return Terms(
        _as_factor(left[0].factors[0]), terms, has_intercept, _labelled(" + ".join(offsets)) if offsets else None
    )


def _as_factor(factor: formulaic.parser.types.Factor) -> Factor:
    is_name = factor.eval_method.value == "lookup" and not _ALIAS.fullmatch(factor.expr)
    return _labelled(alias(factor.expr) if is_name else factor.expr)  # a bare name may hold a dot or an accent


def _unquoted(text: str) -> str:
    return _QUOTED.sub(lambda match: match[0] if match[1] is None else alias(match[1]), text).strip()


def _tokens(text: str) -> list[Token]:
    try:
        return list(tokenize(_unquoted(text)))
    except FormulaicError as error:
        raise ValueError(f"Cannot read the formula {text!r}: {_COLOUR.sub('', str(error))}") from error


def _refuse_traps(text: str, tokens: list[Token]) -> None:
    for at, token in enumerate(tokens):
        if token.kind is not Token.Kind.OPERATOR:
            continue
        if "|" in token.token:
            raise ValueError(
                f"A formula cannot have a |, but {text!r} does. Group effects are not supported, so use C(g); "
                "weights and trials are arguments."
            )
        if token.token.startswith(("**", "^")) and not _ends_in_a_sum(tokens[:at]):
            raise ValueError(f"In the formula {text!r}, {token.token} does not raise to a power. {POWER_ADVICE}")


def _ends_in_a_sum(tokens: list[Token]) -> bool:
    """Of terms, in brackets: (a + b)**2 means all pairs, but anything else to a power is only itself."""
    depth, group = 0, []
    for token in reversed(tokens):
        group.append(token)
        if not (depth := depth + (token.token == ")") - (token.token == "(")):
            break
    has_number = any(token.kind is Token.Kind.VALUE for token in group)
    return not has_number and any(token.token in ("+", "*", ".") for token in group)
