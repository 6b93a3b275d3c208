"""Speaking to the user: warnings, lists of names, and the line that called."""

import contextlib
import os
import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any


class RegressionWarning(UserWarning):
    """Something that the user must know about a result: how to read it, or where it falls short."""


class ConvergenceWarning(RegressionWarning):
    """The result may not be the optimum, or the posterior, that was asked for."""


class AliasingWarning(RegressionWarning):
    """Only the prior tells some coefficients apart. Predictions for rows like the training ones do not mind."""


_silenced: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


def warn(message: str, category: type[Warning] = RegressionWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    if category not in _silenced.get():
        warnings.warn(message, category, stacklevel=_depth() + 1)


@contextlib.contextmanager
def silenced(category: type[Warning]) -> Iterator[None]:
    """In this thread only, which `warnings.catch_warnings` cannot do."""
    token = _silenced.set((*_silenced.get(), category))
    try:
        yield
    finally:
        _silenced.reset(token)


def caller_scope() -> Mapping[str, Any]:
    """The names that are visible at the user's own line."""
    frame = sys._getframe(_depth())
    return ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)


def _depth() -> int:
    """How many frames above its caller the first one outside this package is."""
    package, depth = str(Path(__file__).parent) + os.sep, 1
    while sys._getframe(depth + 1).f_code.co_filename.startswith((package, contextlib.__file__)):
        depth += 1
    return depth


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, and cut a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
