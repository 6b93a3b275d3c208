"""The columns that a formula reads, brought to one plain form whatever frame they came from."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.inputs import as_series
from pyro_regression.data.tables import is_frame, is_numeric

Columns = dict[str, pd.Series]


def as_frame(data: Any) -> Any:
    if isinstance(data, pd.Series):
        data = data.to_frame().T
    if isinstance(data, Mapping):
        data = pd.DataFrame(data, index=None if any(np.ndim(values) for values in data.values()) else [0])
    if not is_frame(data):
        raise TypeError(f"A formula needs a pandas or polars frame, or a dict of columns, not {type(data).__name__}.")
    return data


def read_columns(frame: Any, names: Iterable[str]) -> Columns:
    """Numbers as float64, so that a power cannot overflow, and everything by position."""
    keys, counts = {str(key): key for key in frame.columns}, Counter(map(str, frame.columns))
    if absent := [name for name in names if name not in keys]:
        raise ValueError(f"The data lack columns that the formula uses: {listing(absent)}.")
    if repeated := [name for name in names if counts[name] > 1]:
        raise ValueError(f"The data have more than one column named {listing(repeated)}; rename or drop them.")
    return {name: _plain(as_series(frame[keys[name]], name, len(frame))) for name in names}


def _plain(column: pd.Series) -> pd.Series:
    if not is_numeric(column):
        return column.reset_index(drop=True)
    if pd.api.types.infer_dtype(column) == "boolean" and not column.hasnans:
        values = column.to_numpy(bool)
    elif column.dtype.kind in "iu" and not column.hasnans and len(column) and column.abs().max() > 2**53:
        values = column.to_numpy()  # identifiers, which floats would merge
    else:
        values = column.to_numpy(float, na_value=np.nan)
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
