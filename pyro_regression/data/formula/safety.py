"""The expressions that a saved formula may hold. Evaluating one of these can do nothing but compute columns."""

import ast

from pyro_regression.data.formula.syntax import syntax_tree

_NUMPY = (
    "abs arccos arcsin arcsinh arctan arctanh cbrt ceil clip cos cosh exp exp2 expm1 floor log log10 log1p log2 "
    "maximum minimum power round sign sin sinh sqrt square tan tanh where e pi"
)
_CONTRASTS = "treatment sum helmert diff poly SAS"
_PLAIN = (
    "C I abs bs cc center cr cs exp exp2 factor log log10 log2 offset poly s scale sqrt standardize "
    "Treatment Sum Helmert Diff Poly"
)
SAFE_NAMES = {*_PLAIN.split(), *(f"np.{x}" for x in _NUMPY.split()), *(f"contr.{x}" for x in _CONTRASTS.split())}


def is_safe(code: str) -> bool:
    return _first_unsafe(syntax_tree(code).body) is None


def require_safe(code: str) -> None:
    if (node := _first_unsafe(syntax_tree(code).body)) is not None:
        raise ValueError(
            f"{ast.unparse(node)} is outside the expressions that a saved formula may hold. Compute it as a column "
            "of the frame instead; docs/formulas.md lists what is allowed."
        )


def _first_unsafe(node: ast.expr) -> ast.expr | None:
    parts: list[ast.expr]
    match node:
        case ast.Constant() | ast.Name():
            parts = []
        case ast.Attribute() if ast.unparse(node) in SAFE_NAMES:
            parts = []
        case ast.Call(func, args, keywords) if ast.unparse(func) in SAFE_NAMES and all(map(_is_public, keywords)):
            parts = [*args, *(keyword.value for keyword in keywords)]
        case ast.BinOp(left, _, right):
            parts = [left, right]
        case ast.UnaryOp(_, operand):
            parts = [operand]
        case ast.Compare(left, _, others):
            parts = [left, *others]
        case ast.List(parts) | ast.Tuple(parts):
            pass
        case _:
            return node
    return next(filter(None, map(_first_unsafe, parts)), None)


def _is_public(keyword: ast.keyword) -> bool:
    return keyword.arg is not None and keyword.arg != "out" and not keyword.arg.startswith("_")
