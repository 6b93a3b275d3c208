"""A formula's record from an older file, rewritten so that it means today what it meant then."""

from typing import Any

from formulaic.parser.types import Token

from pyro_regression.data.formula.safety import require_safe
from pyro_regression.data.formula.syntax import quoted, respelled, sides, terms_of, tokens_of


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 coded a boolean as a number, and read the left of ~ as terms, of which one had to remain."""
    added = {"booleans": [], "parameters": {}, "is_of_a_matrix": False}
    return record | added | {"text": _with_plain_response(record["text"])}


def _with_plain_response(text: str) -> str:
    """`y - pre ~ .` becomes `y ~ (. - pre)`: the response was y, and a dot left out every name on the left."""
    left, right = sides(text)
    tokens = tokens_of(left)
    if len(tokens) == 1:
        return text
    for token in tokens:
        if token.kind is Token.Kind.PYTHON:
            require_safe(token.token)  # before formulaic's parser sees it
    ((factor,),) = (term.factors for term in terms_of(f"{left} ~ 1", dot=[]).lhs)
    response = f"{{{factor.expr}}}" if factor.eval_method.value == "python" else factor.expr
    names = [token.token for token in tokens if token.kind is Token.Kind.NAME and token.token != factor.expr]
    if names:
        right = respelled(right, {".": f"(. - {' - '.join(names)})"})
    return quoted(f"{response} ~ {right}")
