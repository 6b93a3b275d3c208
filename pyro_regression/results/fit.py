"""The result of a run, as users meet it."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import warn
from pyro_regression.data import Data, Rows
from pyro_regression.data.labels import labelled
from pyro_regression.data.structure import Groups
from pyro_regression.families import Family
from pyro_regression.randomness import derived_seed
from pyro_regression.results import checking, effects, report, validation
from pyro_regression.results.effects.averages import Population
from pyro_regression.results.intervals import intervals, tail_of
from pyro_regression.results.io import saving
from pyro_regression.results.io.export import as_arviz, data_tree
from pyro_regression.results.plots import checks, effect, estimates, fitted
from pyro_regression.results.prediction import Kind
from pyro_regression.results.result import Result
from pyro_regression.results.unseen import regrouped
from pyro_regression.results.validation import CrossValidation

BOUNDS = ["lower", "upper"]


class Fit(Result):
    """A posterior or a MAP, with the trained Pyro pair. It keeps the training rows, but refers to a large X.

    In the predictions, `new` is the rows to predict for, or None for the training rows. A model with an
    offset or trials needs those for new rows too, unless its formula reads them from the frame.

    `groups` says which group effects they use. Under "fitted" a known level has its own, and an unseen one a fresh
    effect in each draw. Under "new" every level is unseen, and under "zero" there are no effects.
    """

    def summary(self, prob: float = 0.9, *, exp: bool = False) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; for a MAP, its estimate.

        With `exp`, intercepts and coefficients are exponentiated, as odds or rate ratios. The rest stay as they are.
        """
        return report.summary(self, prob, exp)

    def contrast(
        self,
        x: str,
        values: Data = None,
        by: Data = None,
        kind: str = "difference",
        data: Data = None,
        prob: float = 0.9,
        *,
        threshold: float | None = None,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        groups: Groups = "fitted",
    ) -> pd.DataFrame:
        """The change in the average mean response when every row's `x` is set to each of `values`, against the first.

        Those are by default a factor's levels, or a number's quartiles. The average is over the training rows or
        `data`, by weight, and within each subgroup of `by`. `kind` may be "ratio" or "odds_ratio". `prob_above` is
        the probability that the change exceeds `threshold`, which is by default that of no effect.
        """
        population = Population.of(self, x, by, data, groups, weights=weights, offset=offset, trials=trials)
        return effects.contrast(population, x, values, kind, prob=prob, threshold=threshold)

    def slope(
        self,
        x: str,
        by: Data = None,
        data: Data = None,
        prob: float = 0.9,
        *,
        threshold: float | None = None,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        groups: Groups = "fitted",
    ) -> pd.DataFrame:
        """As `contrast`, for the average derivative of the mean response by `x`, through every term that reads it."""
        population = Population.of(self, x, by, data, groups, weights=weights, offset=offset, trials=trials)
        return effects.slope(population, x, prob=prob, threshold=threshold)

    def group_effects(self, factor: str | None = None, prob: float = 0.9) -> pd.DataFrame:
        """As `summary`, for a grouping factor's effects, by level and column. An only factor need not be named."""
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

    def loo(self, refit: bool = False, *, progress: bool = True) -> Any:
        """PSIS-LOO, as ArviZ's own result. With `refit`, each row whose Pareto k is too high is really left out.

        A weighted row is left out whole, and scored by the joint density of its copies.
        """
        scores = validation.loo(self, refit, progress)
        if scores.bad_k:
            warn(
                f"The Pareto k of {scores.bad_k:,} of the rows is too high to trust their LOO. Use loo(refit=True) or, "
                "if they are many, kfold()."
            )
        return validation.as_arviz_loo(scores, len(self.predictor))

    def kfold(self, k: int = 10, groups: Data = None, *, seed: int = 0, progress: bool = True) -> CrossValidation:
        """Score each row by a fit to the other folds. The same rows and `seed` give any model the same folds.

        `groups` names a variable, or labels each row. Each group is then held out whole, and its effect is unknown.
        """
        return validation.kfold(self, k, groups, seed, progress)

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
    plot_calibration = fitted.plot_calibration
    plot_residuals = fitted.plot_residuals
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
