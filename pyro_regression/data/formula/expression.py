"""One factor of a formula: a Python expression over the columns, and what it learned from the training rows."""

import ast
import importlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from pyro_regression.alerts import listing
from pyro_regression.data.formula.safety import is_safe
from pyro_regression.data.formula.syntax import POWER_ADVICE, Factor, column_of, syntax_tree


class Categories(NamedTuple):
    """What `C` returns."""

    data: Any
    contrasts: Any = None
    levels: Any = None


LIBRARY: dict[str, Any] = {name: TRANSFORMS[name] for name in TRANSFORMS.keys() - {"Q", "hashed", "lag"}}
LIBRARY |= {"C": Categories, "abs": np.abs, "sqrt": np.sqrt}


def _ignoring_nan(transform: Any) -> Any:
    """formulaic's would spread one NaN to every row, and hide which is to blame."""

    @stateful_transform
    def wrapped(data: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
        if not _state:
            transform(np.asarray(data)[np.isfinite(data)], *args, _state=_state, **kwargs)
        return transform(data, *args, _state=_state, **kwargs)

    return wrapped


LIBRARY |= {name: _ignoring_nan(LIBRARY[name]) for name in ("center", "scale", "standardize")}

# Without these, bs refuses new rows beyond the training range, and cr and cc repeat the intercept.
_DEFAULTS = {"bs": ("extrapolation", "extend")} | dict.fromkeys(["cr", "cs", "cc"], ("constraints", "center"))


@dataclass(eq=False)
class Expression:
    factor: Factor
    columns: list[str]  # that it reads
    borrowed: dict[str, Any] = field(default_factory=dict)  # from the caller's scope
    states: dict[int, dict[str, Any]] = field(default_factory=dict)  # of its stateful calls, such as poly

    @classmethod
    def of(cls, factor: Factor, columns: Collection[str], scope: Mapping[str, Any]) -> "Expression":
        """Resolve each name: a column, or else a function of the library, or else something of the caller's."""
        tree = syntax_tree(factor.code)
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {factor.label}, ^ does not raise to a power. {POWER_ADVICE}")
        expression, functions = cls(factor, []), _function_names(tree)
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name):
                continue
            name, is_bare = column_of(node.id), node is tree.body
            if name in columns and node not in functions:
                expression.columns += [name] * (name not in expression.columns)
            elif not is_bare and name not in LIBRARY and _can_borrow(scope.get(name)):
                value = scope[name]
                expression.borrowed[name] = _Module(value.__name__) if isinstance(value, ModuleType) else value
            elif is_bare or name not in LIBRARY:
                if node in functions:
                    raise ValueError(f"The formula calls {name}, which is not defined; docs/formulas.md lists what is.")
                raise ValueError(
                    f"The formula uses {name!r}, which is not a column. The columns are {listing(columns, 50)}. "
                    "Inside a call, put a name that is not plain ASCII letters, digits and _ in `backticks`."
                )
        return expression

    def __call__(self, frame: Mapping[str, pd.Series]) -> Any:
        if self.factor.code.isidentifier():
            return frame[self.columns[0]]
        borrowed = {
            name: value.load() if isinstance(value, _Module) else value for name, value in self.borrowed.items()
        }
        scope = LIBRARY | borrowed | {"__builtins__": {}, "_frame": frame, "_state": self._state, "_as": _as}
        try:
            with np.errstate(all="ignore"):  # what np.log makes of a zero is reported as bad input
                return eval(self._compiled, scope)
        except Exception as error:
            raise ValueError(f"Cannot compute {self.factor.label}: {error}") from error

    def is_row_wise(self, frame: Mapping[str, pd.Series]) -> bool:
        """Whether rows alone get the values that they have among the others. The extremes are the most telling."""
        if not self.columns or is_safe(self.factor.code):
            return True

        def values(rows: slice) -> np.ndarray:
            value = without_c(self({name: frame[name].iloc[rows].reset_index(drop=True) for name in self.columns}))
            return np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value)

        together = values(slice(None))
        ranks = pd.factorize(together.reshape(len(together), -1)[:, 0], sort=True)[0]
        probes = {*np.linspace(0, len(together) - 1, 10).astype(int), ranks.argmin(), ranks.argmax()}
        for column in (frame[name] for name in self.columns if frame[name].dtype.kind == "f"):
            probes |= {column.argmin(), column.argmax()}
        try:
            alone, expected = np.concatenate([values(slice(row, row + 1)) for row in probes]), together[list(probes)]
        except (ValueError, IndexError):
            return False
        if expected.dtype.kind != "f":
            return np.array_equal(alone, expected)
        return np.allclose(alone, expected, atol=1e-12 * np.abs(expected).max())

    def _state(self, call: int) -> dict[str, Any]:
        return self.states.setdefault(call, {})

    @cached_property
    def _compiled(self) -> CodeType:
        """The code, reading its columns from `_frame` and giving each stateful call its own `_state`."""
        tree, columns = syntax_tree(self.factor.code), self.columns
        functions = _function_names(tree)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]

        tree = _Rewrite(columns, functions).visit(tree)
        for number, call in enumerate(calls):
            name = ast.unparse(call.func)
            if hasattr((LIBRARY | self.borrowed).get(name), "__is_stateful_transform__"):
                call.keywords.append(ast.keyword("_state", syntax_tree(f"_state({number})").body))
            if name in _DEFAULTS and _DEFAULTS[name][0] not in [keyword.arg for keyword in call.keywords]:
                call.keywords.append(ast.keyword(_DEFAULTS[name][0], ast.Constant(_DEFAULTS[name][1])))
        return compile(ast.fix_missing_locations(tree), "<formula>", "eval")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}


class _Rewrite(ast.NodeTransformer):
    """Reads columns from `_frame`, and makes True and 1 the same thing: NumPy's True + True is True."""

    def __init__(self, columns: list[str], functions: set[ast.AST]) -> None:
        self.columns, self.functions = columns, functions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node in self.functions or column_of(node.id) not in self.columns:
            return node
        return ast.Subscript(ast.Name("_frame", ast.Load()), ast.Constant(column_of(node.id)), ast.Load())

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(self._operand(node.left, node.op), node.op, self._operand(node.right, node.op))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(node.op, self._operand(node.operand, node.op))

    def _operand(self, node: ast.expr, operator: ast.AST) -> ast.expr:
        is_logical = isinstance(operator, ast.BitAnd | ast.BitOr | ast.Invert)
        return ast.Call(ast.Name("_as", ast.Load()), [self.visit(node), ast.Constant(is_logical)], [])


def _as(value: Any, logical: bool) -> Any:
    is_number = getattr(getattr(value, "dtype", None), "kind", "") in ("b", "f")
    return value.astype(bool if logical else float) if is_number else value


class _Module(NamedTuple):
    """A borrowed module, held by name so that a fit can be pickled."""

    name: str

    def load(self) -> ModuleType:
        return importlib.import_module(self.name)


def without_c(value: Any) -> Any:
    return value.data if isinstance(value, Categories) else value


def _function_names(tree: ast.AST) -> set[ast.AST]:
    """The names that are called, or that are a library's module. A column called C or np must not hide those."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    owners = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return {*called, *(node for node in owners if isinstance(node, ast.Name) and node.id in ("np", "contr"))}


def _can_borrow(value: Any) -> bool:
    """Functions and settings, but not data: a stray array must not stand in for a missing column."""
    return callable(value) or isinstance(value, ModuleType | int | float | str | list | tuple | dict)
