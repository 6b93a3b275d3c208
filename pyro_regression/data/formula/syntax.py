"""From a formula's text to its terms, with an error for whatever would silently mean something else."""

import ast
import keyword
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from pyro_regression.data.formula.bars import STAND_IN, Bar, split_bars

POWER_ADVICE = "For a power write I(x**2), and for a polynomial poly(x, 2)."

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]*)`""")
_AS_FACTOR = re.compile(rf"{_QUOTED.pattern}|(?<![\w.])(as\.)(?=factor\()")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ALIAS = re.compile(r"_column_((?:[0-9a-f]{2})*)_")


class Factor(NamedTuple):
    code: str  # a Python expression, with `alias` for each column's name
    label: str  # as the user would write it


class Varying(NamedTuple):
    """What stands to the left of a bar."""

    terms: list[tuple[Factor, ...]]
    has_intercept: bool
    is_correlated: bool


class RightSide(NamedTuple):
    terms: list[tuple[Factor, ...]]
    has_intercept: bool
    offset: Factor | None
    groups: dict[tuple[Factor, ...], list[Varying]]  # by grouping factor


def labels_of(terms: Iterable[tuple[Factor, ...]]) -> list[tuple[str, ...]]:
    return [tuple(factor.label for factor in term) for term in terms]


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
    return Factor(code, column_of(code) if code.isidentifier() else quoted(code))


def quoted(code: str) -> str:
    """With each alias as the user would write it."""
    return _ALIAS.sub(lambda match: f"`{column_of(match[0])}`", code)


def syntax_tree(code: str) -> ast.Expression:
    try:
        return ast.parse(code.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code!r}: {error.msg}. Put an unusual column name in `backticks`.") from error


def python_code(text: str, parameter: str | None, columns: Collection[str]) -> Iterator[str]:
    """The Python in a formula, found without evaluating any of it or giving it to formulaic's parser."""
    if parameter is None:
        response, per_row = parse_left(text, columns)
        yield from (factor.code for factor in (response, *per_row.values()))
    yield from (token.token for token in tokens_of(_right_of(text, parameter)) if token.kind is Token.Kind.PYTHON)


def parse_left(text: str, columns: Collection[str]) -> tuple[Factor, dict[str, Factor]]:
    """The response, and the trials if the formula itself holds them."""
    left, _ = sides(text)
    _refuse_bars_in_response(left)
    return _left_side(left, columns)


def _right_of(text: str, parameter: str | None) -> str:
    """A parameter's formula may name it to the left of ~."""
    if parameter is None:
        return sides(text)[1]
    left, right = sides(f"{parameter} {text}" if text.lstrip().startswith("~") else text)
    if left != parameter:
        raise ValueError(f"The formula for {parameter} takes no response: write it as in '~ x', not {text!r}.")
    return right


def parse_right(text: str, parameter: str | None, dot: Iterable[str]) -> RightSide:
    """Of the main formula, or of a parameter's. `dot` holds the columns that a dot stands for."""
    right = _right_of(text, parameter)
    _refuse_powers(text, tokens_of(right))
    right, bars = split_bars(right, tokens_of(right))
    terms, has_intercept = _sum_of(right, dot)
    stand_ins = [term for term in terms if any(factor.code.startswith(STAND_IN) for factor in term)]
    if len(stand_ins) != len(bars) or any(len(term) > 1 for term in stand_ins):
        raise ValueError(f"A group term can only be added to the others, as in y ~ x + (1 | g), but this is {text!r}.")
    offsets = [term for term in terms if len(term) == 1 and term[0].code.startswith("offset(")]
    offset = _labelled(" + ".join(term[0].code.removeprefix("offset") for term in offsets)) if offsets else None
    terms = [term for term in terms if term not in stand_ins and term not in offsets]
    return RightSide(terms, has_intercept, offset, _groups(bars))


def _sum_of(code: str, dot: Iterable[str]) -> tuple[list[tuple[Factor, ...]], bool]:
    """The terms, and whether there is an intercept beside them."""
    terms, has_intercept = [], False
    for term in terms_of(f"~ {code}", dot):
        if [factor.expr for factor in term.factors] == ["1"]:
            has_intercept = True
        elif any(factor.eval_method.value == "literal" for factor in term.factors):
            raise ValueError(f"The term {term} has a number in it; write arithmetic inside I(), as in I(2 * x).")
        else:
            terms.append(tuple(map(_as_factor, term.factors)))
    return terms, has_intercept


def _groups(bars: list[Bar]) -> dict[tuple[Factor, ...], list[Varying]]:
    """`a/b` names two factors, and `b:a` is `a:b`."""
    groups: dict[tuple[Factor, ...], list[Varying]] = {}
    for bar in bars:
        varying = Varying(*_sum_of(bar.varying, dot=[]), bar.is_correlated) if bar.varying else None
        factors = _sum_of(bar.factors, dot=[])[0] if bar.factors else []
        if varying is None or not (varying.terms or varying.has_intercept) or not factors:
            raise ValueError(
                f"({quoted(bar.varying)} | {quoted(bar.factors)}) needs an intercept or a slope before the bar, and "
                "a grouping factor after it, as in (1 | g)."
            )
        for factor in factors:
            spelling = next((known for known in groups if set(known) == set(factor)), factor)
            groups.setdefault(spelling, []).append(varying)
    return groups


def sides(text: str) -> tuple[str, str]:
    """The code to the left of ~, and to its right."""
    code = _unquoted(text)
    tildes = [token for token in tokens_of(code) if token.kind is Token.Kind.OPERATOR and "~" in token.token]
    if len(tildes) != 1 or tildes[0].token.count("~") != 1 or code.startswith("~"):
        raise ValueError(f"A formula needs one response to the left of ~, as in 'y ~ x', but this is {text!r}.")
    at = code.index("~", tildes[0].source_start)
    return code[:at].strip(), code[at + 1 :].strip()


def tokens_of(code: str) -> list[Token]:
    try:
        return list(tokenize(code))
    except FormulaicError as error:
        raise _unreadable(code, error) from error


def terms_of(code: str, dot: Iterable[str]) -> Any:
    try:
        return formulaic.Formula(code, _context={"__formulaic_variables_available__": list(map(alias, dot))})
    except (FormulaicError, SyntaxError) as error:
        raise _unreadable(code, error) from error


def respelled(code: str, spellings: Mapping[str, str]) -> str:
    """With these names, or the dot, written otherwise wherever they stand outside a call."""
    for token in reversed(tokens_of(code)):
        if token.token in spellings and (token.kind is Token.Kind.NAME or token.token == "."):
            code = code[: token.source_start] + spellings[token.token] + code[token.source_end + 1 :]
    return code


def _left_side(left: str, columns: Collection[str]) -> tuple[Factor, dict[str, Factor]]:
    """The response, which is Python and not terms, and the trials that R's cbind(successes, failures) implies."""
    tokens = tokens_of(left)
    if len(tokens) == 1:  # a bare name may hold a dot or an accent, and code may come in braces
        code = alias(column_of(left)) if tokens[0].kind is Token.Kind.NAME else tokens[0].token
    else:
        code = respelled(left, {column: alias(column) for column in columns})
    match response := syntax_tree(code).body:
        case ast.Call(ast.Name("cbind"), [successes, failures], []):
            return _unparsed(successes), {"trials": _unparsed(_total(successes, failures))}
        case ast.Call(ast.Name("cbind")) | ast.Tuple() | ast.Constant():
            raise ValueError(
                f"A formula needs one response to the left of ~, or cbind(successes, failures), not {quoted(left)}."
            )
    return _unparsed(response), {}


def _total(successes: ast.expr, failures: ast.expr) -> ast.expr:
    """That of s and n - s is n, so that new rows need no s."""
    match failures:
        case ast.BinOp(total, ast.Sub(), taken) if ast.dump(taken) == ast.dump(successes):
            return total
    return ast.BinOp(successes, ast.Add(), failures)


def _unparsed(node: ast.expr) -> Factor:
    return _labelled(ast.unparse(node))


def _as_factor(factor: formulaic.parser.types.Factor) -> Factor:
    is_name = factor.eval_method.value == "lookup" and not _ALIAS.fullmatch(factor.expr)
    return _labelled(alias(factor.expr) if is_name else factor.expr)  # a bare name may hold a dot or an accent


def _unquoted(text: str) -> str:
    """With an alias for each name in backticks, and factor for R's as.factor, which is not Python."""
    text = _AS_FACTOR.sub(lambda match: "" if match[2] else match[0], text)
    return _QUOTED.sub(lambda match: match[0] if match[1] is None else alias(match[1]), text).strip()


def _unreadable(code: str, error: Exception) -> ValueError:
    return ValueError(f"Cannot read the formula {quoted(code)!r}: {_COLOUR.sub('', str(error))}")


def _refuse_bars_in_response(left: str) -> None:
    if any(token.kind is Token.Kind.OPERATOR and "|" in token.token for token in tokens_of(left)):
        raise ValueError(f"The response cannot have a |, but {quoted(left)!r} does. Weights and trials are arguments.")


def _refuse_powers(text: str, tokens: list[Token]) -> None:
    for at, token in enumerate(tokens):
        is_power = token.kind is Token.Kind.OPERATOR and token.token.startswith(("**", "^"))
        if is_power and not _ends_in_a_sum(tokens[:at]):
            raise ValueError(f"In the formula {text!r}, {token.token} does not raise to a power. {POWER_ADVICE}")


def _ends_in_a_sum(tokens: list[Token]) -> bool:
    """Of terms, in brackets or as a dot: (a + b)**2 means all pairs, but anything else to a power is only itself."""
    depth, group = 0, []
    for token in reversed(tokens):
        group.append(token)
        if not (depth := depth + (token.token == ")") - (token.token == "(")):
            break
    has_number = any(token.kind is Token.Kind.VALUE and token.token != "." for token in group)
    return not has_number and any(token.token in ("+", "*", ".") for token in group)
