"""Arithmetic as on paper. NumPy's whole numbers wrap around, and its True + True is True."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

LARGEST_INTEGER = 2.0**62  # leaves room for the rounding of the float that is compared with it

_GROWING = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Pow: "pow", ast.USub: "neg"}
_GROWING_FUNCTIONS = {"np.add", "np.subtract", "np.multiply", "np.power", "np.pow", "np.square", "np.negative"}
_LOGICAL = (ast.BitAnd, ast.BitOr, ast.Invert)


class SafeArithmetic(ast.NodeTransformer):
    """Rewrites an expression to go through `HELPERS`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self._operand(node.left, node.op), self._operand(node.right, node.op)
        if type(node.op) in _GROWING:
            return _call("_calculate", _operator(node.op), left, right)
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self._operand(node.operand, node.op)
        if type(node.op) in _GROWING:
            return _call("_calculate", _operator(node.op), operand)
        return ast.UnaryOp(node.op, operand)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        can_overflow = ast.unparse(node.func) in _GROWING_FUNCTIONS and not node.keywords
        self.generic_visit(node)
        return _call("_calculate", node.func, *node.args) if can_overflow else _call("_widened", node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return _call("_widened", node)

    def _operand(self, node: ast.expr, operation: ast.AST) -> ast.expr:
        return _call("_as_truth" if isinstance(operation, _LOGICAL) else "_as_number", self.visit(node))


def _call(helper: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper, ast.Load()), list(arguments), [])


def _operator(operation: ast.operator | ast.unaryop) -> ast.expr:
    return ast.Attribute(ast.Name("_operator", ast.Load()), _GROWING[type(operation)], ast.Load())


def _calculate(operation: Callable[..., Any], *operands: Any) -> Any:
    """Whole numbers stay whole while the result fits, since identifiers and positions must be exact."""
    operands = tuple(map(_as_number, operands))
    kinds = {_kind(each) for each in operands if not isinstance(each, int)}
    if not kinds or not kinds <= {"i", "u"}:
        return operation(*operands)
    rough = operation(*(each.astype(float) if _kind(each) else float(each) for each in operands))
    values = np.asarray(rough)
    fits = np.all((np.abs(values) < LARGEST_INTEGER) & (values == np.round(values)))
    has_negative_power = operation in (operator.pow, np.power) and np.any(operands[1] < 0)
    if not fits or has_negative_power:
        return rough
    return operation(*(each.astype("int64") if _kind(each) else each for each in operands))


def _widened(value: Any) -> Any:
    """A year comes as int32, whose cube is already too large for a function that is handed it."""
    is_narrow = _kind(value) in ("i", "u") and isinstance(value.dtype, np.dtype) and value.dtype.itemsize < 8
    return value.astype("int64") if is_narrow else value


def _as_number(value: Any) -> Any:
    return value.astype(float) if _kind(value) == "b" else value


def _as_truth(value: Any) -> Any:
    return value.astype(bool) if _kind(value) in ("b", "f") else value


def _kind(value: Any) -> str:
    return value.dtype.kind if isinstance(value, pd.Series | pd.Index | np.ndarray | np.generic) else ""


HELPERS: dict[str, Any] = {helper.__name__: helper for helper in (_calculate, _widened, _as_number, _as_truth)}
HELPERS["_operator"] = operator
