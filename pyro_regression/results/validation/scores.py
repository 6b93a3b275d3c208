"""What any cross-validation finds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_regression.data import Rows
from pyro_regression.data.labels import Labels


class Responses(NamedTuple):
    """What was predicted, by which two results are known to be of the same rows."""

    vectors: dict[str, Tensor]
    labels: Labels | None
    origins: np.ndarray
    dropped: int

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(rows.vectors, rows.labels, rows.origins, rows.dropped)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation:
    """Each row's log predictive density under a fit that has not seen it. The Series have the rows' own index."""

    elpd_i: pd.Series
    lppd: float  # the sum of the same under the fit that has
    responses: Responses
    folds: pd.Series | None = None  # of K-fold
    groups: pd.Series | None = None  # a number for each group that it held out whole
    pareto_k: pd.Series | None = None  # of LOO
    good_k: float = np.inf

    @property
    def elpd(self) -> float:
        return float(self.elpd_i.sum(skipna=False))

    @property
    def se(self) -> float:
        return standard_error(self.elpd_i.to_numpy(), self.groups)

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return self.lppd - self.elpd

    @property
    def fold_count(self) -> int:
        return len(self.elpd_i) if self.folds is None else self.folds.nunique()

    @property
    def bad_k(self) -> int:
        """How many rows' scores are not to be trusted."""
        return 0 if self.pareto_k is None else int((self.pareto_k > self.good_k).sum())

    def __repr__(self) -> str:
        method = "Leave-one-out" if self.folds is None else f"{self.fold_count}-fold"
        whole = "" if self.groups is None else f", in {self.groups.nunique():,} groups that were held out whole"
        return (
            f"{method} cross-validation of {len(self.elpd_i):,} rows{whole}\n"
            f"elpd {self.elpd:,.1f}, with a standard error of {self.se:,.1f}; p {self.p:,.1f}"
        )


def standard_error(scores: np.ndarray, groups: pd.Series | None) -> float:
    """Of their sum. The rows of a group that was held out whole err together, so they count as one."""
    deviations = scores - scores.mean()
    return float(np.linalg.norm(deviations if groups is None else np.bincount(groups, deviations)))
