"""Values and levels as text, for the labels of tables and plots."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pyro_regression.data.labels import tidy

FEWEST_DIGITS, MOST_DIGITS = 4, 17
LARGEST_WRITTEN_OUT = 1e15


def names_of(values: Iterable[Any]) -> list[str]:
    """Numbers get as many digits as it takes to tell them apart."""
    values = list(map(tidy, values))
    for digits in range(FEWEST_DIGITS, MOST_DIGITS + 1):
        names = [_name(value, digits) for value in values]
        if len(set(names)) == len(set(values)):
            break
    return names


def _name(value: Any, digits: int) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < LARGEST_WRITTEN_OUT else f"{value:.{digits}g}"
