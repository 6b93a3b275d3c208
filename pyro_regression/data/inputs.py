"""Turn what users pass into `Rows`, or say what is wrong with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.data.labels import read_labels
from pyro_regression.data.matching import matched_table
from pyro_regression.data.rows import PER_ROW, Rows
from pyro_regression.data.source import Block, NoRows
from pyro_regression.data.tables import Table, as_array, as_table, as_tensor, is_numeric, is_polars
from pyro_regression.workspace import workspace

Data: TypeAlias = Any  # NumPy, torch, pandas, polars or nested lists
Missing: TypeAlias = Literal["raise", "drop"]

ROUNDING = torch.finfo(torch.float32).eps  # relative; a share that was stored in float32, times its trials
MOST_ROUNDING = 1e-4  # so that a large number with a real fraction is not taken for a whole one


def read_rows(table: Table, y: Data, missing: Missing = "raise", **per_row: Data) -> Rows:
    """Training rows. `per_row` holds the other vectors, such as the weights, each of which may be None."""
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    if y is None:
        raise TypeError("y is missing: pass the response after X.")
    if not len(table):
        raise NoRows("X has no rows.")
    require_one_index(X=table, y=y, **per_row)
    rows = _read_response(table, as_series(y, "y", len(table)))
    rows = replace(rows, vectors=rows.vectors | _read_vectors(len(table), per_row))
    rows = _finite(rows, missing, advice=" Correct them, or pass missing='drop' to leave out rows with NaN.")
    _require_valid_counts(rows)
    if not len(rows.counted()):
        error = NoRows("No rows are left to fit: each has a missing value, a weight of zero or no trials.")
        error.dropped = rows.dropped
        raise error
    return rows


def read_new_rows(X: Data, names: Sequence[str] | None, named: bool = True, /, **per_row: Data) -> Rows:
    """Rows to predict for: the columns `names` of a frame, or all columns of anything else."""
    require_one_index(X=X, **per_row)
    table = as_table(X) if names is None else matched_table(X, names, named)
    rows = _finite(Rows(table, _read_vectors(len(table), per_row)), "raise")
    _require_valid_counts(rows)
    return rows


def require_one_index(**arguments: Data) -> None:
    indexes = [(name, x.index) for name, x in arguments.items() if isinstance(getattr(x, "index", None), pd.Index)]
    for name, index in indexes[1:]:
        first, expected = indexes[0]
        if len(index) == len(expected) and not index.equals(expected):
            raise ValueError(
                f"{first} and {name} have different pandas indexes, so their rows may not match. "
                f"Align them, or pass {name}.to_numpy() to match rows by position."
            )


def as_series(values: Data, argument: str, length: int) -> pd.Series:
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if is_polars(values) and hasattr(values, "dtype"):
        values = _from_polars(values)
    if not isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        values = as_array(values, argument) if not isinstance(values, list | tuple) else _from_list(values, argument)
        if values.ndim == 0 and argument != "y":
            values = np.full(length, values)
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{argument} must hold one value per row, but has shape {values.shape}.")
        values = values.reshape(-1)
    if len(values) != length:
        raise ValueError(f"X has {length:,} rows but {argument} has {len(values):,}; they must match.")
    return values if isinstance(values, pd.Series) else pd.Series(values, copy=False)


def _from_polars(series: Data) -> Data:
    """NumPy would lose the order of levels, and turn whole numbers into floats if one is missing."""
    if type(series.dtype).__name__ == "Enum":
        return pd.Categorical(series.to_numpy(), series.dtype.categories.to_list(), ordered=True)
    if series.dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    return series


def _from_list(values: Sequence[Any], argument: str) -> np.ndarray:
    array = as_array(values, argument)
    return np.array(values, object) if array.dtype.kind == "U" else array  # or NaN would become the label "nan"


def _as_numbers(values: pd.Series) -> Tensor:
    return as_tensor(values.to_numpy(float, na_value=np.nan))


def _read_vectors(length: int, per_row: dict[str, Data]) -> dict[str, Tensor]:
    vectors = {}
    for name, values in per_row.items():
        if isinstance(values, str):
            raise TypeError(f"{name}={values!r} names a column, which needs a formula; otherwise pass the values.")
        if values is not None:
            series = as_series(values, name, length)
            if not is_numeric(series):
                raise TypeError(f"{name} must be numbers, not {series.dtype} values.")
            vectors[name] = _as_numbers(series)
    if "trials" in vectors:
        vectors["trials"] = whole_where_close(vectors["trials"])
    return vectors


def whole_where_close(values: Tensor) -> Tensor:
    """`values`, in which any that is a whole number but for rounding, as 0.07 * 100 is, has become that number."""
    whole = values.round()
    if torch.equal(whole, values):
        return values
    tolerance = (ROUNDING * whole.abs()).clamp(ROUNDING, MOST_ROUNDING)
    return whole.where((values - whole).abs() <= tolerance, values)


def _read_response(table: Table, y: pd.Series) -> Rows:
    """Text and categories become their positions among the labels."""
    if is_numeric(y):
        return Rows(table, {"y": _as_numbers(y)})
    positions, labels, is_ordered = read_labels(y)
    return Rows(table, {"y": as_tensor(positions)}, labels, is_ordered=is_ordered)


def _finite(rows: Rows, missing: Missing, advice: str = "") -> Rows:
    """`rows` without NaN or infinity. A sum shows either, so clean data cost one cheap pass."""
    device = rows.table.device
    with workspace(len(rows) * len(rows.names)):
        rows = rows.checksummed()
        sums = [values.sum() for values in (rows.checksum, *rows.vectors.values()) if values is not None]
    if torch.stack(sums).isfinite().all():
        return rows
    if missing == "drop":
        complete = torch.cat([~_side_by_side(block).isnan().any(1) for block in rows.blocks(device)])
        kept = np.flatnonzero(complete.cpu().numpy())
        return _finite(replace(rows.take(kept), dropped=len(rows) - len(kept)), "raise")
    counts = torch.stack([(~_side_by_side(block).isfinite()).sum(0) for block in rows.blocks(device)]).sum(0)
    places = [f"column {name!r}" for name in rows.names] + [name for name in PER_ROW if name in rows.vectors]
    found = [f"{count:,} in {place}" for place, count in zip(places, counts.tolist(), strict=True) if count]
    if not found:
        raise ValueError("The data hold numbers too large to add up; rescale them.")
    more = f" and more in {len(found) - 10:,} other columns" if len(found) > 10 else ""
    raise ValueError(f"The data hold NaN or infinite values: {', '.join(found[:10])}{more}.{advice}")


def _side_by_side(block: Block) -> Tensor:
    return torch.column_stack([part for part in block if part is not None])


def _require_valid_counts(rows: Rows) -> None:
    if (weights := rows.vectors.get("weights")) is not None:
        rows.require(weights >= 0, "weights", "must not be negative")
    if (trials := rows.vectors.get("trials")) is not None:
        rows.require((trials >= 0) & (trials % 1 == 0), "trials", "must be whole numbers from 0 up")
    if (censored := rows.vectors.get("censored")) is not None:
        is_valid = (censored == 0) | (censored.abs() == 1)
        rows.require(is_valid, "censored", "must be 0 for an exact y, 1 for at least y, or -1 for at most y")
