"""The columns that a formula reads, brought to one plain form whatever frame they came from."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.inputs import as_series
from pyro_regression.data.matching import row_or_column
from pyro_regression.data.tables import NUMERIC, as_column, is_frame, is_records, kind_of, records_frame

Columns = dict[str, pd.Series]

LARGEST_EXACT = 2**53  # beyond this, floats merge neighbouring whole numbers


def as_frame(data: Any, names: Collection[str] = ()) -> Any:
    """`names` are the columns that are wanted, which tell whether a Series is one of them or a row."""
    if isinstance(data, pd.Series):
        frame = row_or_column(data, names, named=True)
    elif isinstance(data, Mapping):
        frame = _from_dict(data)
    else:
        frame = records_frame(data) if is_records(data) else data
    if not is_frame(frame):
        raise TypeError(
            "A formula needs a pandas or polars frame, a record array or a dict of columns, "
            f"not {'a Series without names' if isinstance(data, pd.Series) else type(data).__name__}."
        )
    return frame


def _from_dict(data: Mapping[Any, Any]) -> pd.DataFrame:
    columns = {name: as_column(values) if np.ma.isMaskedArray(values) else values for name, values in data.items()}
    frame = pd.DataFrame(columns, index=None if any(np.ndim(values) for values in columns.values()) else [0])
    for name, values in columns.items():
        is_long_list = isinstance(values, list | tuple) and len(values) > 1
        if is_long_list and frame[name].hasnans:  # pandas has made floats of any whole numbers
            frame[name] = pd.Series(values, frame.index, dtype=object)
    return frame


def absent_columns(frame: Any, names: Iterable[str]) -> list[str]:
    return sorted(set(names) - set(map(str, frame.columns)))


def read_columns(frame: Any, names: Iterable[str]) -> Columns:
    """Numbers as float64, so that a power cannot overflow, and everything by position."""
    keys, counts = {str(key): key for key in frame.columns}, Counter(map(str, frame.columns))
    if absent := [name for name in names if name not in keys]:
        raise ValueError(f"The data lack columns that the formula uses: {listing(absent)}.")
    if repeated := [name for name in names if counts[name] > 1]:
        raise ValueError(f"The data have more than one column named {listing(repeated)}; rename or drop them.")
    return {name: _plain(as_series(frame[keys[name]], name, len(frame))) for name in names}


def take(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: _plain(column[rows]) for name, column in columns.items()}


def _plain(column: pd.Series) -> pd.Series:
    """Booleans and whole numbers with gaps have no plain form, so they wait until `take` has left the gaps out."""
    kind = kind_of(column)
    if kind not in NUMERIC or (column.dtype.kind != "f" and column.hasnans):
        return column.reset_index(drop=True)
    values = column.to_numpy(bool) if kind == "boolean" else column.to_numpy(float, na_value=np.nan)
    may_be_identifiers = kind in ("integer", "decimal") and np.abs(values).max(initial=0) >= LARGEST_EXACT
    if may_be_identifiers and (values % 1 == 0).all():
        values = (column.map(int) if kind == "decimal" else column).infer_objects().to_numpy()
    values = values.view()
    values.flags.writeable = False  # it may be the user's own memory, and np.log(x, y) would write to y
    return pd.Series(values, copy=False)


def incomplete_rows(columns: Mapping[Any, Any], drop: bool) -> np.ndarray | None:
    """Which rows hold a missing value, if any do. Infinity is an error, and so is that unless rows may be dropped."""
    incomplete, counts = None, {}
    for name, column in columns.items():
        values = np.asarray(column) if column.dtype.kind == "f" else None
        if values is not None and np.isfinite(values.sum()):
            continue
        missing = np.asarray(pd.isna(column))
        if count := (0 if drop else missing.sum()) + (0 if values is None else np.isinf(values).sum()):
            counts[name] = count
        if missing.any():
            incomplete = missing if incomplete is None else incomplete | missing
    if counts:
        found = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        raise ValueError(
            f"The data hold missing, NaN or infinite values: {found}. Correct them or, when fitting, pass "
            "missing='drop' to leave out the rows with missing values."
        )
    return incomplete
