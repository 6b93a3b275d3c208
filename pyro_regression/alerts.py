"""The warnings that this package gives."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path


class RegressionWarning(UserWarning):
    """Something that the user must know about a result."""


class ConvergenceWarning(RegressionWarning):
    """The result may not be the optimum, or the posterior, that was asked for."""


def warn(message: str, category: type[Warning] = RegressionWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    package, level = Path(__file__).parent, 1
    while Path(sys._getframe(level).f_code.co_filename).is_relative_to(package):
        level += 1
    warnings.warn(message, category, stacklevel=level + 1)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, and cut a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
