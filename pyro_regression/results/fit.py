"""The result of a run, as users meet it."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.data import Data, Rows
from pyro_regression.data.labels import labelled
from pyro_regression.data.structure import Groups
from pyro_regression.families import Family
from pyro_regression.randomness import derived_seed
from pyro_regression.results import checking, report
from pyro_regression.results.intervals import intervals
from pyro_regression.results.io import saving
from pyro_regression.results.io.export import as_arviz, data_tree
from pyro_regression.results.plots import checks, effect, estimates
from pyro_regression.results.prediction import Kind, tail_of
from pyro_regression.results.result import Result
from pyro_regression.results.unseen import regrouped

BOUNDS = ["lower", "upper"]


class Fit(Result):
    """A posterior or a MAP, with the trained Pyro pair. It keeps the training rows, but refers to a large X.

    In the predictions, `new` is the rows to predict for, or None for the training rows. A model with an
    offset or trials needs those for new rows too, unless its formula reads them from the frame.

    `groups` says which group effects they use. Under "fitted" a known level has its own, and an unseen one a fresh
    effect in each draw. Under "new" every level is unseen, and under "zero" there are no effects.
    """

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; for a MAP, its estimate."""
        return report.summary(self, prob)

    def group_effects(self, factor: str | None = None, prob: float = 0.9) -> pd.DataFrame:
        """The same for the effects of a grouping factor, by level and column. With one factor, it need not be named."""
        return report.group_effects(self, factor, prob)

    def predict(
        self,
        new: Data = None,
        *,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        groups: Groups = "fitted",
    ) -> Any:
        """The posterior mean of the response, as an array. For classes, a DataFrame of their probabilities."""
        rows = self._rows_for(new, groups, weights=weights, offset=offset, trials=trials)
        expected = self.expected(rows)
        return pd.DataFrame(expected, rows.index, self.classes, copy=False) if len(self.classes) else expected

    def predict_interval(
        self,
        new: Data = None,
        prob: float = 0.9,
        kind: Kind = "response",
        *,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        groups: Groups = "fitted",
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Central intervals, `lower` and `upper`, for a new response, its mean, or the linear predictor.

        Where each class has its own, `lower` and `upper` hold a column per class.
        """
        predictor = self.posterior("intervals")
        rows = self._rows_for(new, groups, weights=weights, offset=offset, trials=trials)
        bounds = intervals(predictor, rows, kind, tail_of(prob), self._seed_for(seed))
        if bounds.ndim == 3:
            columns = pd.MultiIndex.from_product([BOUNDS, self.classes])
            return pd.DataFrame(bounds.swapaxes(1, 2).reshape(len(rows), len(columns)), rows.index, columns)
        if len(self.classes) and kind == "response":
            bounds = labelled(bounds, self.model.family.labels)
        return pd.DataFrame(bounds, rows.index, BOUNDS, copy=False)

    def predict_draws(
        self,
        new: Data = None,
        kind: Kind = "response",
        *,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        groups: Groups = "fitted",
        seed: int | None = None,
    ) -> np.ndarray:
        """An array (draw, row). Row s always comes from posterior draw s, so two calls can be subtracted.

        Classes come as their labels, and their probabilities as (draw, row, class).
        """
        predictor = self.posterior("draws")
        rows = self._rows_for(new, groups, weights=weights, offset=offset, trials=trials)
        return predictor.labelled_draws(rows, kind, self._seed_for(seed))

    def loo(self) -> Any:
        """ArviZ's PSIS-LOO. A weighted row is left out whole, and scored by the joint density of its copies."""
        return checking.loo(self)

    def bayes_r2(self) -> pd.Series:
        """For each draw, the variance of the fitted means over that plus the variance of the residuals."""
        return checking.bayes_r2(self)

    def to_arviz(self, log_likelihood: bool = False, predictive: bool = False) -> Any:
        """ArviZ's own container: `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
        return as_arviz(data_tree(self, self.rows is not None, log_likelihood, predictive))

    def save(self, path: str | PathLike[str], include_data: bool = False) -> None:
        """Write one netCDF file, atomically, that `pr.load` and ArviZ open. It holds the rows only if asked."""
        saving.save(self, path, include_data)

    plot_coef = estimates.plot_coef
    plot_groups = estimates.plot_groups
    plot_effect = effect.plot_effect
    plot_ppc = checks.plot_ppc
    plot_residuals = checks.plot_residuals
    plot_loss = estimates.plot_loss
    __repr__ = report.as_text
    _repr_html_ = report.as_html

    def _seed_for(self, seed: int | None) -> int:
        return self.seed if seed is None else derived_seed(seed, self.seed)

    def _rows_for(self, new: Data, groups: Groups, **per_row: Data) -> Rows:
        if new is not None:
            return self.model.new_rows(new, groups, **per_row)
        if any(values is not None for values in per_row.values()):
            raise ValueError("weights, offset and trials describe new rows; pass those rows too.")
        return regrouped(self.model, self.training_rows(), groups)


def load(path: str | PathLike[str], family: Family | None = None) -> Fit:
    """Open a file from `Fit.save`, on the CPU. A family of your own is code, so it must be passed again."""
    return Fit(**saving.saved_fields(path, family))
