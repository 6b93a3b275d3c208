"""Split rows by some of their variables, or by a label for each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data import Data
from pyro_regression.data.inputs import as_series
from pyro_regression.data.labels import tidy
from pyro_regression.data.tables import is_numeric
from pyro_regression.results.naming import names_of
from pyro_regression.results.variables import Variables

MOST_VALUES = 12  # of a number that is still taken value by value
BINS = 4  # into which one with more is cut, at its quantiles


class Subgroups(NamedTuple):
    codes: np.ndarray  # for each row
    keys: pd.DataFrame  # a row for each subgroup, and a column for each variable


def subgroups(variables: Variables, by: Data) -> Subgroups:
    """Without `by`, all the rows are one subgroup."""
    if by is None:
        return Subgroups(np.zeros(len(variables), int), pd.DataFrame(index=range(1)))
    columns = label_columns(variables, by, "by")
    for name, column in columns.items():
        if is_numeric(column) and not variables.is_factor(name) and column.nunique() > MOST_VALUES:
            columns[name] = _binned(column.to_numpy(float))
    grouped = pd.DataFrame(columns).groupby(list(columns), observed=True)
    keys = grouped.size().index.to_frame(index=False)
    return Subgroups(grouped.ngroup().to_numpy(), keys.astype(object).map(tidy))


def label_columns(variables: Variables, labels: Data, argument: str) -> dict[str, pd.Series]:
    """From a variable's name, a label for each row of the user's data, or a list or a frame of those."""
    columns: dict[str, pd.Series] = {}
    for part in _parts(variables, labels):
        if not isinstance(part, str):
            given = _of_these_rows(part, variables, argument)
            name = argument if given.name is None else str(given.name)
            columns[f"{name} {len(columns) + 1}" if name in columns else name] = given
        elif variables.has(part):
            columns[part] = variables.column(part)
        else:
            holder = "The data have" if variables.fitted is None else "A fit keeps only its own variables, and has"
            raise ValueError(
                f"{holder} no {part!r}. Give {argument}= a label for each row, as in {argument}=frame[{part!r}], or "
                f"one of {listing(variables.names)}."
            )
    for name, column in columns.items():
        if missing := int(column.isna().sum()):
            raise ValueError(f"{argument}= needs a label for each row, but {name!r} is missing in {missing:,}.")
    return columns


def _parts(variables: Variables, labels: Data) -> list[Data]:
    if isinstance(labels, pd.DataFrame):
        return [column for _, column in labels.items()]
    if not isinstance(labels, list | tuple) or not labels:
        return [labels]
    are_names = all(
        isinstance(each, str) and (len(labels) != variables.given_count or variables.has(each)) for each in labels
    )
    return list(labels) if are_names or any(map(pd.api.types.is_list_like, labels)) else [labels]


def _of_these_rows(labels: Data, variables: Variables, argument: str) -> pd.Series:
    given = as_series(labels, argument, variables.given_count)
    rows = variables.fitted
    if rows is not None:
        given = given.iloc[rows.origins]
    index = getattr(variables.whole, "index", None) if rows is None else rows.table.index
    if isinstance(labels, pd.Series) and index is not None and not given.index.equals(index[variables.positions]):
        raise ValueError(
            f"{argument} and the rows have different pandas indexes, so they may not match. "
            f"Align them, or pass {argument}.to_numpy() to match rows by position."
        )
    return given.reset_index(drop=True)


def _binned(values: np.ndarray) -> pd.Series:
    """Each bin is named by the least and the greatest value that it holds."""
    edges = np.unique(np.quantile(values, np.arange(1, BINS) / BINS, method="lower"))
    codes = np.searchsorted(edges, values)
    ends = pd.Series(values).groupby(codes).agg(["min", "max"])
    bounds = names_of(ends.to_numpy().ravel())
    names = [f"{low} to {high}" for low, high in zip(bounds[::2], bounds[1::2], strict=True)]
    return pd.Series(pd.Categorical.from_codes(ends.index.get_indexer(pd.Index(codes)), pd.Index(names)))
