"""What a formula may borrow from the line that calls it: functions and settings, but not data."""

import copy
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.data.formula.library import CONTRASTS, LIBRARY, MODULES

# A `log` or `scale` imported from one of these is there for other lines: it takes no column, or remembers no rows.
_GENERAL_PACKAGES = {"builtins", "math", "cmath", "numpy", "pandas", "scipy", "sklearn", "sympy", "torch", "jax"}
_FORMULA_PACKAGES = {"formulaic", "patsy", "pygam"}

_CONSTANTS = (int, float, str, range, np.generic)
_ARRAYS = (np.ndarray, pd.Index)


class Module(NamedTuple):
    """A borrowed module, held by name so that a fit can be pickled."""

    name: str


@dataclass(frozen=True)
class Scope:
    """Each method gives None where the caller has nothing to lend under that name."""

    names: Mapping[str, Any] = field(default_factory=dict)
    length: int = 0  # of the frame

    def function(self, name: str) -> Any:
        """For a name that is called. The caller's own function comes before the library's."""
        value = self.names.get(name)
        is_syntax = name in ("C", "I") or name in CONTRASTS
        return value if callable(value) and not is_syntax and not _is_namesake(name, value) else None

    def setting(self, name: str, is_keyword: bool) -> Any:
        """For any other name: its value as it is now, whatever later becomes of it."""
        value = self.names.get(name)
        if name in MODULES or name in CONTRASTS:
            return None
        if isinstance(value, ModuleType):
            return Module(value.__name__)
        # Arithmetic would match a Series to the rows by its index, so it can only be an option, as in knots=.
        if isinstance(value, _ARRAYS) or (isinstance(value, pd.Series) and is_keyword):
            is_data = value.shape[:1] == (self.length,)  # a stray array must not stand in for a missing column
            return None if is_data else value.copy()
        return _snapshot(value) if isinstance(value, (*_CONSTANTS, list, tuple, dict)) else self.function(name)


def loaded(value: Any) -> Any:
    return importlib.import_module(value.name) if isinstance(value, Module) else value


def can_change(value: Any) -> bool:
    """Whether something borrowed still depends on the caller's program, as a function does on its globals."""
    if isinstance(value, Module):
        return _package(value.name) not in _GENERAL_PACKAGES
    if type(value) in (list, tuple, dict):
        return any(map(can_change, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, (*_CONSTANTS, *_ARRAYS, pd.Series, np.ufunc))


def _is_namesake(name: str, function: Any) -> bool:
    """Whether this is only another package's version of the library's function, as math.log is."""
    if name not in LIBRARY:
        return False
    package = _package(getattr(function, "__module__", None) or "")
    is_renamed = getattr(function, "__name__", None) != name  # as by `log = np.log2`
    return (
        function is LIBRARY[name] or package in _FORMULA_PACKAGES or (package in _GENERAL_PACKAGES and not is_renamed)
    )


def _package(module: str) -> str:
    return module.partition(".")[0]


def _snapshot(value: Any) -> Any:
    """A copy of the containers only, since what else a dict of settings holds may be huge or impossible to copy."""
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    return copy.copy(value) if isinstance(value, (dict, list, set, *_ARRAYS, pd.Series)) else value
