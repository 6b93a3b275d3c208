"""From a formula's text to its terms, with an error for whatever would silently mean something else."""

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

POWER_ADVICE = "For a power write I(x**2), and for a polynomial poly(x, 2)."

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")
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


def factor_of(text: str) -> Factor:
    code = _unquoted(text)
    return Factor(code, column_of(code) if code.isidentifier() else _ALIAS.sub(lambda m: f"`{column_of(m[0])}`", code))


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
        raise ValueError(f"Cannot read the formula {text!r}: {error}") from error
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
        _as_factor(left[0].factors[0]), terms, has_intercept, factor_of(" + ".join(offsets)) if offsets else None
    )


def _as_factor(factor: formulaic.parser.types.Factor) -> Factor:
    is_name = factor.eval_method.value == "lookup" and not _ALIAS.fullmatch(factor.expr)
    return factor_of(alias(factor.expr) if is_name else factor.expr)  # a bare name may hold a dot or an accent


def _unquoted(text: str) -> str:
    return _QUOTED.sub(lambda match: match[0] if match[1] is None else alias(match[1]), text).strip()


def _tokens(text: str) -> list[Token]:
    try:
        return list(tokenize(_unquoted(text)))
    except FormulaicError as error:
        raise ValueError(f"Cannot read the formula {text!r}: {error}") from error


def _refuse_traps(text: str, tokens: list[Token]) -> None:
    words = [token.token for token in tokens]
    for at, token in enumerate(tokens):
        if token.kind is Token.Kind.OPERATOR and "|" in token.token:
            raise ValueError(f"Group effects such as (1|g) are not supported, but {text!r} has a |. Use C(g).")
        # (a + b)**2 means all pairs, but a lone term to a power is just that term.
        is_power = token.kind is Token.Kind.OPERATOR and token.token.startswith(("**", "^"))
        if is_power and (words[at - 1] != ")" or (words[at - 3] == "(" and words[at - 2] != ".")):
            raise ValueError(f"In the formula {text!r}, {token.token} does not raise to a power. {POWER_ADVICE}")
