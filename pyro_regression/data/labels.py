"""A response that names classes.

In the rows, classes that are rising numbers stand for themselves, and any others for their positions 0, 1, ….
"""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Labels: TypeAlias = tuple[Any, ...]


def tidy(level: Any) -> Any:
    level = level.item() if isinstance(level, np.generic) else level
    return int(level) if isinstance(level, float) and level.is_integer() else level


def read_labels(y: pd.Series) -> tuple[np.ndarray, Labels, bool]:
    """Each row's position among the labels, or NaN; the labels; and whether the user has put them in order."""
    levels = pd.Categorical(y)
    if not isinstance(y.dtype, pd.CategoricalDtype):
        levels = levels.reorder_categories(sorted(levels.categories, key=lambda label: str(label).casefold()))
    return np.where(levels.codes < 0, np.nan, levels.codes), tuple(map(tidy, levels.categories)), bool(levels.ordered)


def are_rising_numbers(labels: Labels) -> bool:
    return all(isinstance(label, Real) for label in labels) and all(low < high for low, high in pairwise(labels))


def values_of(labels: Labels) -> tuple[float, ...]:
    """What stands for each in the rows."""
    return tuple(map(float, labels if are_rising_numbers(labels) else range(len(labels))))


def labelled(values: np.ndarray, labels: Labels) -> np.ndarray:
    """What these values stand for."""
    return pd.Index(labels, tupleize_cols=False).to_numpy()[np.searchsorted(values_of(labels), values)]


def merged(parts: Iterable[Labels | None], holder: str) -> Labels | None:
    """The classes of a whole data set, from those of its parts."""
    found = [labels for labels in parts if labels is not None]
    if not all(map(are_rising_numbers, found)):
        raise TypeError(f"y must be numbers, since one {holder} need not hold every label; code them as 0, 1, ….")
    return tuple(sorted({label for labels in found for label in labels})) or None
