"""Match new rows to the columns of a fit: by name where both have names, and otherwise by position."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.tables import (
    Table,
    as_array,
    as_table,
    is_frame,
    is_polars,
    is_records,
    is_sparse,
    records_frame,
)

_TEXT_LABELS = {"string", "mixed", "mixed-integer"}


def matched_table(X: Any, names: Sequence[str], named: bool) -> Table:
    """`named` is whether the `names` are the user's own."""
    if is_polars(X) and not is_frame(X) and named and getattr(X, "name", "") != "":
        X = X.to_frame()
    elif isinstance(X, pd.Series):
        X = row_or_column(X, names, named)
    elif is_records(X):
        X = records_frame(X)
    elif named and _is_named_tuple(X):
        X = pd.DataFrame([X])
    elif named and isinstance(X, list | tuple) and X and all(map(_is_labelled, X)):
        X = pd.DataFrame(list(X))
    if is_frame(X) and (named or set(names) <= set(map(str, X.columns))):
        X = _select(X, names)
    table = as_table(X)
    is_one_row = len(table) == len(names) > 1 and len(table.names) == 1
    if is_one_row and not is_sparse(X) and not is_frame(X) and as_array(X, "X").ndim == 1:
        table = as_table(as_array(X, "X")[None])
    if len(table.names) != len(names):
        raise ValueError(f"The fit has {len(names)} columns, but the new data have {len(table.names)}.")
    return replace(table, names=tuple(names))


def row_or_column(series: pd.Series, names: Collection[str], named: bool) -> pd.DataFrame | np.ndarray:
    """A frame of one row or of one column, or an array where the Series has no labels to match."""
    if _is_row(series, names, named):
        return series.to_frame().T.infer_objects()
    has_no_labels = series.name is None and (len(names) == 1 or series.index.equals(pd.RangeIndex(len(series))))
    return series.to_numpy() if has_no_labels or not named else series.to_frame()


def _is_labelled(row: Any) -> bool:
    return isinstance(row, pd.Series | dict) or _is_named_tuple(row)


def _is_named_tuple(row: Any) -> bool:
    return isinstance(row, tuple) and hasattr(row, "_fields")


def _is_row(series: pd.Series, names: Collection[str], named: bool) -> bool:
    if series.index.inferred_type not in _TEXT_LABELS:  # numbers also label a column's values, so all must match
        return len(series) == len(names) and set(map(str, series.index)) == set(names)
    if len(names) != 1:
        return True
    if str(series.name) in names:
        return False
    return not set(names).isdisjoint(map(str, series.index)) or (named and series.name is None)


def _select(frame: Any, names: Sequence[str]) -> Any:
    columns = {str(column): column for column in frame.columns}
    if absent := [name for name in names if name not in columns]:
        raise ValueError(
            f"The new data lack columns that the fit uses: {listing(absent)}. They have {listing(columns)}; "
            "rename those, or pass .to_numpy() to match by position."
        )
    return frame[[columns[name] for name in names]]
