"""Splits of the rows for cross-validation."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.data.inputs import Data, as_series
from pyro_regression.data.rows import Rows

Fold = tuple[np.ndarray, np.ndarray]  # the positions to train on, and to validate on


def make_folds(cv: Any, rows: Rows, groups: Data, stratify: bool) -> list[Fold]:
    """From a count, a scikit-learn splitter, pairs of positions in the user's data, or None for no folds."""
    y, total = rows.vectors["y"].numpy(), len(rows) + rows.dropped
    if groups is not None and not hasattr(cv, "split"):
        raise ValueError("groups needs a splitter that uses them, such as cv=sklearn.model_selection.GroupKFold().")
    if cv is None:
        return []
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= len(rows):
            raise ValueError(f"cv must be from 2 to the number of rows, {len(rows):,}, or None; it is {cv}.")
        return _consecutive(int(cv), y if stratify else np.zeros(len(y)))
    if hasattr(cv, "test_fold") or (isinstance(cv, Iterable) and not isinstance(cv, str)):  # in the user's positions
        kept = np.full(total, -1)
        kept[rows.origins] = np.arange(len(rows))
        try:
            pairs = [(kept[train], kept[test]) for train, test in (cv.split() if hasattr(cv, "test_fold") else cv)]
        except IndexError as error:
            raise ValueError(f"cv must hold pairs of positions among the {total:,} rows: {error}.") from error
        folds = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
    elif hasattr(cv, "get_n_splits"):
        groups = None if groups is None else as_series(groups, "groups", total).to_numpy()[rows.origins]
        folds = list(cv.split(np.empty((len(rows), 1)), y, groups))
    else:
        raise TypeError(
            f"cv must be a number of folds, a scikit-learn splitter, pairs of positions or None, not {cv!r}."
        )
    if not folds:
        raise ValueError("cv gave no folds; a generator can be used only once.")
    return folds


def are_a_partition(folds: list[Fold], count: int) -> bool:
    """Whether each row is validated on once, and trained on in every other fold."""

    def is_everything(parts: Iterable[np.ndarray]) -> bool:
        return bool((np.bincount(np.concatenate(list(parts)), minlength=count) == 1).all())

    return bool(folds) and is_everything(test for _, test in folds) and all(map(is_everything, folds))


def _consecutive(count: int, strata: np.ndarray) -> list[Fold]:
    """Runs of rows in their given order within each stratum, sized by dealing the strata out in turn."""
    fold_of, dealt = np.empty(len(strata), int), 0
    for stratum in pd.unique(strata):
        members = np.flatnonzero(strata == stratum)
        fold_of[members] = np.sort(np.arange(dealt, dealt := dealt + len(members)) % count)
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(count)]
