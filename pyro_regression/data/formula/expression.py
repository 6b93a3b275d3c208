"""One factor of a formula: a Python expression over the columns, and what it learned from the training rows."""

import ast
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.formula.arithmetic import HELPERS, SafeArithmetic
from pyro_regression.data.formula.library import DEFAULTS, LIBRARY, MODULES
from pyro_regression.data.formula.scope import Scope, can_change, loaded
from pyro_regression.data.formula.syntax import POWER_ADVICE, Factor, column_of, syntax_tree


@dataclass(eq=False)
class Expression:
    factor: Factor
    columns: list[str]  # that it reads
    borrowed: dict[str, Any] = field(default_factory=dict)  # from the caller's scope
    states: dict[int, dict[str, Any]] = field(default_factory=dict)  # of its stateful calls, such as poly

    @classmethod
    def of(cls, factor: Factor, columns: Collection[str], scope: Scope) -> "Expression":
        """Resolve each name: a column, or else something of the caller's, or else a function of the library."""
        tree = syntax_tree(factor.code)
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {factor.label}, ^ does not raise to a power. {POWER_ADVICE}")
        expression = cls(factor, [])
        functions = _function_names(tree)
        keywords = {node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name):
                continue
            name = column_of(node.id)
            if node in functions:
                expression._take_function(name, scope)
            elif name in columns:
                expression.columns = list(dict.fromkeys([*expression.columns, name]))
            elif node is not tree.body and (setting := scope.setting(name, node in keywords)) is not None:
                expression.borrowed[name] = setting
            elif node is tree.body or name not in LIBRARY:
                raise ValueError(
                    f"The formula uses {name!r}, which is not a column. The columns are {listing(columns, 50)}. "
                    "Inside a call, put a name that is not plain ASCII letters, digits and _ in `backticks`."
                )
        return expression

    def __call__(self, frame: Mapping[str, pd.Series]) -> Any:
        if self.factor.code.isidentifier():
            return frame[self.columns[0]]
        if any(map(can_change, self.borrowed.values())):  # or a function's `x -= 1` would reach the other terms
            frame = {name: frame[name].copy() for name in self.columns}
        borrowed = {name: loaded(value) for name, value in self.borrowed.items()}
        hidden = {"__builtins__": {}, "_frame": frame, "_library": LIBRARY, "_state": self._state}
        try:
            with np.errstate(all="ignore"):  # what np.log makes of a zero is reported as bad input
                return eval(self._compiled, LIBRARY | borrowed | HELPERS | hidden)
        except Exception as error:
            raise ValueError(f"Cannot compute {self.factor.label}: {error}") from error

    @property
    def function(self) -> str | None:
        """Whose result it is, if it is a call."""
        node = syntax_tree(self.factor.code).body
        return ast.unparse(node.func) if isinstance(node, ast.Call) else None

    @property
    def is_a_variable(self) -> bool:
        """Whether its values are a column's own, as those of `g` and `C(g, Sum)` are."""
        node = syntax_tree(self.factor.code).body
        if isinstance(node, ast.Call) and self.function in ("C", "factor") and node.args:
            node = node.args[0]
        return isinstance(node, ast.Name)

    def refuse_r_habits(self) -> None:
        """Those that Python would run with another meaning."""
        logs = {"log", "np.log"} - self.borrowed.keys()
        for node in ast.walk(syntax_tree(self.factor.code)):
            if isinstance(node, ast.Compare) and any(map(_is_and_or, (node.left, *node.comparators))):
                raise ValueError(
                    f"In {self.factor.label}, & and | would be computed before the comparison. "
                    "Put each comparison in brackets, as in I(flag & (x > 0))."
                )
            if isinstance(node, ast.Call) and ast.unparse(node.func) in logs and len(node.args) > 1:
                raise ValueError(f"In {self.factor.label}, log takes no base. Write log2, log10 or I(log(x) / log(b)).")

    def _take_function(self, name: str, scope: Scope) -> None:
        if name not in MODULES and (function := scope.function(name)) is not None:
            self.borrowed[name] = function
        elif name not in LIBRARY:
            raise ValueError(f"The formula calls {name}, which is not defined; docs/formulas.md lists what is.")

    def _state(self, call: int) -> dict[str, Any]:
        return self.states.setdefault(call, {})

    @cached_property
    def _compiled(self) -> CodeType:
        """The code, reading its columns from `_frame` and giving each stateful call its own `_state`."""
        tree = syntax_tree(self.factor.code)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
        tree = _ReadColumns(self.columns, _function_names(tree)).visit(tree)
        for number, call in enumerate(calls):
            self._complete(call, number)
        return compile(ast.fix_missing_locations(SafeArithmetic().visit(tree)), "<formula>", "eval")

    def _complete(self, call: ast.Call, number: int) -> None:
        """Add the arguments that the user does not write."""
        name = ast.unparse(call.func)
        if not callable(function := self.borrowed.get(name)):
            function = LIBRARY[name]
            call.func = syntax_tree(f"_library[{name!r}]").body  # a borrowed number may have the same name
            given = {keyword.arg for keyword in call.keywords}
            defaults = DEFAULTS.get(name, {})
            call.keywords += [ast.keyword(key, ast.Constant(defaults[key])) for key in defaults.keys() - given]
        if hasattr(function, "__is_stateful_transform__"):
            call.keywords.append(ast.keyword("_state", syntax_tree(f"_state({number})").body))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}


def columns_read(expressions: Iterable[Expression]) -> list[str]:
    """Each once, in the order of its first use."""
    return list(dict.fromkeys(column for each in expressions for column in each.columns))


class _ReadColumns(ast.NodeTransformer):
    def __init__(self, columns: list[str], functions: set[ast.AST]) -> None:
        self.columns, self.functions = columns, functions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node in self.functions or column_of(node.id) not in self.columns:
            return node
        return ast.Subscript(ast.Name("_frame", ast.Load()), ast.Constant(column_of(node.id)), ast.Load())


def _is_and_or(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _function_names(tree: ast.AST) -> set[ast.AST]:
    """The names that are called, or that are a library's module. A column called C or np must not hide those."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    owners = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return {*called, *(node for node in owners if isinstance(node, ast.Name) and node.id in MODULES)}
