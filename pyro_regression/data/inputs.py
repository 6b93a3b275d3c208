"""Turn what users pass into `Rows`, or say what is wrong with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data.rows import PER_ROW, Rows
from pyro_regression.data.source import Block, NoRows
from pyro_regression.data.tables import Table, as_array, as_table, as_tensor, is_frame, is_numeric, is_polars, is_sparse
from pyro_regression.workspace import workspace

Data: TypeAlias = Any  # NumPy, torch, pandas, polars or nested lists
Missing: TypeAlias = Literal["raise", "drop"]


def read_rows(table: Table, y: Data, missing: Missing = "raise", **per_row: Data) -> Rows:
    """Training rows. `per_row` holds the weights, offset and trials, each of which may be None."""
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    if y is None:
        raise TypeError("y is missing: pass the response after X.")
    if not len(table):
        raise NoRows("X has no rows.")
    require_one_index(X=table, y=y, **per_row)
    response, labels = _read_response(as_series(y, "y", len(table)))
    rows = Rows(table, {"y": response} | _read_vectors(len(table), per_row), labels)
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
    table = as_table(X) if names is None else _matched(X, names, named)
    rows = _finite(Rows(table, _read_vectors(len(table), per_row)), "raise")
    _require_valid_counts(rows)
    return rows


def _matched(X: Data, names: Sequence[str], named: bool) -> Table:
    if isinstance(X, pd.Series):  # one row, if its labels are columns' names, and otherwise one column
        is_row = str(X.name) not in names and not set(names).isdisjoint(map(str, X.index))
        X = X.to_frame().T.infer_objects() if is_row else X.to_numpy() if X.name is None else X.to_frame()
    if is_frame(X) and (named or set(names) <= set(map(str, X.columns))):
        X = _select(X, names)
    table = as_table(X)
    if not is_sparse(X) and np.ndim(X) == 1 and len(table) == len(names) > 1:
        table = as_table(as_array(X, "X")[None])
    if len(table.names) != len(names):
        raise ValueError(f"The fit has {len(names)} columns, but the new data have {len(table.names)}.")
    return replace(table, names=tuple(names))


def _select(frame: Data, names: Sequence[str]) -> Data:
    columns = {str(column): column for column in frame.columns}
    if absent := [name for name in names if name not in columns]:
        raise ValueError(f"The new data lack columns that the fit uses: {listing(absent)}.")
    return frame[[columns[name] for name in names]]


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
    if is_polars(values) and type(getattr(values, "dtype", None)).__name__ == "Enum":
        values = pd.Categorical(values.to_numpy(), values.dtype.categories.to_list())
    if not isinstance(values, pd.Series | pd.Categorical):
        values = as_array(values, argument) if not isinstance(values, list | tuple) else _from_list(values, argument)
        if values.ndim == 0 and argument != "y":
            values = np.full(length, values)
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{argument} must hold one value per row, but has shape {values.shape}.")
        values = values.reshape(-1)
    if len(values) != length:
        raise ValueError(f"X has {length:,} rows but {argument} has {len(values):,}; they must match.")
    return pd.Series(values, copy=False)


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
    return vectors


def _read_response(y: pd.Series) -> tuple[Tensor, tuple[str, ...] | None]:
    """The response as numbers and, where it was text or categories, the labels that they stand for."""
    if is_numeric(y):
        return _as_numbers(y), None
    levels = pd.Categorical(y).remove_unused_categories()
    if not isinstance(y.dtype, pd.CategoricalDtype):
        levels = levels.reorder_categories(sorted(levels.categories, key=lambda label: str(label).casefold()))
    codes = np.where(levels.codes < 0, np.nan, levels.codes)
    return as_tensor(codes), tuple(map(str, levels.categories))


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
