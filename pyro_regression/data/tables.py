"""One view of the matrices that users hold: NumPy, torch, pandas and polars."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data.sparse import SparseRows
from pyro_regression.data.structure import Grouping, Product, Submodel
from pyro_regression.hardware import CPU, on_a_known_device

NUMERIC = {"boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}
_MIXED = {"mixed", "mixed-integer", "integer-na", "unknown-array"}


@dataclass(frozen=True)
class Table:
    """A numeric matrix, left as the user holds it and converted a block of rows at a time."""

    source: Any
    names: tuple[str, ...]
    named: bool  # whether the names are the user's own
    index: pd.Index | None = None  # the user's own
    terms: dict[str, list[int]] = field(default_factory=dict)  # the columns of each term of a formula
    products: tuple[Product, ...] = ()  # what a formula's columns stand for
    smooths: dict[str, list[int]] = field(default_factory=dict)  # the penalised columns under each smooth's scale
    # By parameter, where the family's have formulas, and under None the main one's. They share the columns of X.
    submodels: dict[str | None, Submodel] = field(default_factory=dict)
    groupings: tuple[Grouping, ...] = ()  # whose columns come last
    frame: pd.DataFrame | None = None  # the variables that a formula made the columns from
    origins: np.ndarray | None = None  # each row's position in the user's frame

    def __len__(self) -> int:
        return self.source.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        # A tensor is pickled with all of its storage, which may hold columns that were never passed.
        return vars(self) | {"source": self.source.clone() if isinstance(self.source, Tensor) else self.source}

    @property
    def features(self) -> tuple[str, ...]:
        """The columns before the grouping factors'."""
        return self.names[: self.groupings[0].start] if self.groupings else self.names

    @property
    def columns_by_name(self) -> dict[str, list[int]]:
        """Those of each feature, and of each term of a formula."""
        return {name: [column] for column, name in enumerate(self.features)} | self.terms

    def without_smooths(self) -> "Table":
        """With their columns as plain ones."""
        submodels = {name: each._replace(smooths={}) for name, each in self.submodels.items()}
        return replace(self, smooths={}, submodels=submodels)

    def of_submodel(self, submodel: Submodel) -> "Table":
        """Its columns' names and meanings, without rows."""
        names = tuple(self.names[at] for at in submodel.columns)
        meanings = {"terms": submodel.terms, "products": submodel.products, "smooths": submodel.smooths}
        return replace(Table(np.empty((0, len(names))), names, self.named), **meanings)  # type: ignore[arg-type]

    @property
    def device(self) -> torch.device:
        return self.source.device if isinstance(self.source, Tensor) else torch.device("cpu")

    def read(self, rows: slice | np.ndarray, device: torch.device) -> Tensor:
        """Some rows in float64. The result may share memory with the user's data: never write to it."""
        if isinstance(self.source, pd.DataFrame):
            block = self.source.iloc[rows].to_numpy(float, na_value=np.nan)
        elif is_sparse(self.source):
            block = self.read_sparse(rows).matrix.toarray()
        elif is_polars(self.source):
            block = self.source[rows].to_numpy()
        else:
            block = self.source[rows]
        return as_tensor(block).to(device)

    def column(self, at: int) -> np.ndarray:
        """One of them, in float64."""
        source = self.source.iloc[:, [at]] if isinstance(self.source, pd.DataFrame) else self.source[:, [at]]
        return replace(self, source=source).read(slice(None), CPU)[:, 0].numpy()

    def as_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.read(slice(None), CPU).numpy(), self.index, list(self.names))

    def read_sparse(self, rows: slice | np.ndarray) -> SparseRows:
        matrix = self.source[rows].astype(float)
        matrix.sum_duplicates()
        return SparseRows(matrix)


def is_sparse(item: Any) -> bool:
    return type(item).__module__.startswith("scipy.sparse")


def is_polars(item: Any) -> bool:
    return type(item).__module__.startswith("polars.")


def is_frame(item: Any) -> bool:
    return isinstance(item, pd.DataFrame) or (is_polars(item) and type(item).__name__ == "DataFrame")


def is_numeric(column: pd.Series) -> bool:
    return kind_of(column) in NUMERIC


def kind_of(column: pd.Series) -> str:
    """What pandas calls the values that are not missing, such as "boolean" or "string"."""
    kind = pd.api.types.infer_dtype(column)
    # pandas skips only some marks of a missing value, and counts the others as values of another type.
    return pd.api.types.infer_dtype(column.dropna()) if kind in _MIXED else kind


def is_records(item: Any) -> bool:
    """Whether this is a NumPy array with named fields, or one row of it."""
    return isinstance(item, np.ndarray | np.void) and item.dtype.names is not None


def records_frame(records: Any) -> pd.DataFrame:
    records = np.atleast_1d(records)
    return pd.DataFrame({name: as_column(records[name]) for name in records.dtype.names})


def as_column(values: np.ndarray) -> np.ndarray:
    """With bytes as text, and None under a mask, so that the other values keep their type."""
    values = values.astype(str) if values.dtype.kind == "S" else values
    if np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), np.ma.getdata(values))
    return np.ma.getdata(values)


def as_tensor(values: np.ndarray | Tensor) -> Tensor:
    """`values` in float64, copied only where torch cannot share their memory."""
    if isinstance(values, Tensor):
        return values.double()
    shareable = values.flags.aligned and all(step >= 0 and step % 8 == 0 for step in values.strides)
    return torch.from_dlpack(values.astype(float, copy=not shareable))  # from_numpy objects to read-only arrays


def as_array(values: Any, argument: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan) if values.dtype.kind in "biuf" else as_column(values)
    if isinstance(values, list | tuple) and _holds_masks(values):
        values = [as_array(item, argument) for item in values]
    if isinstance(values, Tensor):
        return values.detach().cpu().double().numpy()
    if is_sparse(values):
        return values.toarray()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} must be rectangular, with a number in each place, but is ragged.") from error


def _holds_masks(values: list[Any] | tuple[Any, ...]) -> bool:
    """NumPy would read the numbers under them."""
    return any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values)))


def as_table(X: Any) -> Table:
    if is_records(X):
        return replace(_frame_table(records_frame(X)), index=None)
    if isinstance(X, pd.Series) or (is_polars(X) and hasattr(X, "to_frame")):
        named = X.name not in (None, "")
        return replace(_frame_table(X.to_frame(X.name if named else "x0")), named=named)
    if is_frame(X):
        return _frame_table(X)
    if isinstance(X, Tensor) and X.layout != torch.strided:
        raise TypeError("X is a sparse torch tensor; pass a SciPy sparse matrix.")
    if is_sparse(X):
        X = (X.reshape(-1, 1) if X.ndim == 1 else X).tocsr()
    X = on_a_known_device(X.detach()) if isinstance(X, Tensor) else X if is_sparse(X) else as_array(X, "X")
    if X.ndim not in (1, 2):
        raise ValueError(f"X must be a matrix with a row per observation, but has shape {tuple(X.shape)}.")
    X = X[:, None] if X.ndim == 1 else X
    names = tuple(f"x{column}" for column in range(X.shape[1]))
    if X.is_complex() if isinstance(X, Tensor) else X.dtype.kind not in "biuf":
        X = _frame_table(pd.DataFrame(as_array(X, "X"), columns=list(names))).source
    return Table(X, names, named=False)


def _frame_table(frame: Any) -> Table:
    names = tuple(map(str, frame.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {listing(repeated)}; rename or drop them.")
    # A view of its own, so that columns added to the user's frame later do not reach the fit.
    if is_polars(frame):
        frame = frame.clone()
        numeric = [dtype.is_numeric() or dtype.to_python() is bool for dtype in frame.dtypes]
        objects = []
    else:
        frame = frame.copy(deep=False)
        kinds = [dtype.kind for dtype in frame.dtypes]
        numeric = [kind in "biuf" or is_numeric(frame.iloc[:, at]) for at, kind in enumerate(kinds)]
        objects = [at for at, kind in enumerate(kinds) if kind == "O"]
    if other := [name for name, ok in zip(names, numeric, strict=True) if not ok]:
        raise TypeError(
            f"X has columns that are not real numbers: {listing(other)}. Text, dates and categories need "
            'a formula, as in pr.fit("y ~ x + C(group)", frame), or your own numeric coding.'
        )
    for at in objects:  # a whole frame cannot turn pd.NA into a float, but a column can
        frame.isetitem(at, frame.iloc[:, at].to_numpy(float, na_value=np.nan))
    return Table(frame, names, named=True, index=getattr(frame, "index", None))
