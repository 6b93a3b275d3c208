"""The result of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.data import Data, Rows
from pyro_regression.families import Family
from pyro_regression.hardware import CPU
from pyro_regression.inference import Diagnostics
from pyro_regression.model import Model
from pyro_regression.numerics import moved
from pyro_regression.randomness import derived_seed
from pyro_regression.results import checking, effect_plot, plots, report, saving
from pyro_regression.results.export import as_arviz, data_tree
from pyro_regression.results.intervals import intervals
from pyro_regression.results.prediction import Kind, Predictor, tail_of


class Sample(NamedTuple):
    """What the report says of the training rows."""

    size: int
    dropped: int
    labels: Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior or a MAP, with the trained Pyro pair. It keeps the training rows, but refers to a large X.

    In the predictions, `new` is the rows to predict for, or None for the training rows. A model with an
    offset or trials needs those for new rows too, unless its formula reads them from the frame.
    """

    model: Model
    guide: Callable[..., Any] | None
    losses: np.ndarray
    diagnostics: Diagnostics
    sites: dict[str, np.ndarray]  # (chain, draw, …)
    estimates: dict[str, np.ndarray]
    sample: Sample
    seed: int  # of the predictive draws
    rows: Rows | None

    @property
    def coef(self) -> pd.Series:
        """The coefficients' posterior means, or their MAP."""
        return pd.Series(self.estimates["coef"], pd.Index(self.model.features, name="feature"), name="coef", copy=True)

    @property
    def intercept(self) -> float:
        """The intercept's posterior mean or MAP, or 0 for a model without one."""
        return float(self.estimates.get("intercept", 0))

    @property
    def draws(self) -> pd.DataFrame:
        """A row per draw and a column per parameter."""
        return report.by_parameter(self.model, self._flat_sites()).rename_axis("draw")

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; for a MAP, its estimate."""
        return report.summary(self, prob)

    def predict(
        self, new: Data = None, *, weights: Data = None, offset: Data = None, trials: Data = None
    ) -> np.ndarray:
        """The posterior mean of the response."""
        return self.expected(self._rows_for(new, weights=weights, offset=offset, trials=trials))

    def predict_interval(
        self,
        new: Data = None,
        prob: float = 0.9,
        kind: Kind = "response",
        *,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Central intervals, `lower` and `upper`, for a new response, its mean, or the linear predictor."""
        predictor = self.posterior("intervals")
        rows = self._rows_for(new, weights=weights, offset=offset, trials=trials)
        bounds = intervals(predictor, rows, kind, tail_of(prob), self._seed_for(seed))
        return pd.DataFrame(bounds, rows.index, ["lower", "upper"], copy=False)

    def predict_draws(
        self,
        new: Data = None,
        kind: Kind = "response",
        *,
        weights: Data = None,
        offset: Data = None,
        trials: Data = None,
        seed: int | None = None,
    ) -> np.ndarray:
        """An array (draw, row). Row s always comes from posterior draw s, so two calls can be subtracted."""
        predictor, rows = self.posterior("draws"), self._rows_for(new, weights=weights, offset=offset, trials=trials)
        return predictor.draws(rows, kind, self._seed_for(seed))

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

    plot_coef = plots.plot_coef
    plot_effect = effect_plot.plot_effect
    plot_ppc = plots.plot_ppc
    plot_residuals = plots.plot_residuals
    plot_loss = plots.plot_loss
    __repr__ = report.as_text
    _repr_html_ = report.as_html

    # The rest serves the other modules of this room.

    @property
    def is_point(self) -> bool:
        return self.diagnostics.method == "point"

    def training_rows(self) -> Rows:
        if self.rows is None:
            raise ValueError(
                "This needs the training rows. They are not kept for a streamed or distributed fit, "
                "nor saved unless include_data=True."
            )
        self.rows.require_unchanged()
        return self.rows

    def posterior(self, purpose: str) -> Predictor:
        if self.is_point:
            raise ValueError(
                f"A Delta fit is one point, with no uncertainty to give {purpose}. "
                "Fit with guide='auto', 'multivariate_normal' or 'normal'."
            )
        return self._predictor

    def expected(self, rows: Rows) -> np.ndarray:
        if self.model.family.link != "identity":
            return self._predictor.expected(rows)
        # The mean of a linear function needs no draws.
        return Predictor.of(self._predictor.model, {name: x[None] for name, x in self.estimates.items()}).expected(rows)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(moved(self.model, CPU), self._flat_sites())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def _seed_for(self, seed: int | None) -> int:
        return self.seed if seed is None else derived_seed(seed, self.seed)

    def _flat_sites(self) -> dict[str, np.ndarray]:
        return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in self.sites.items()}

    def _rows_for(self, new: Data, **per_row: Data) -> Rows:
        if new is not None:
            return self.model.new_rows(new, **per_row)
        if any(values is not None for values in per_row.values()):
            raise ValueError("weights, offset and trials describe new rows; pass those rows too.")
        return self.training_rows()


def load(path: str | PathLike[str], family: Family | None = None) -> Fit:
    """Open a file from `Fit.save`, on the CPU. A family of your own is code, so it must be passed again."""
    fields = saving.saved_fields(path, family)
    return Fit(sample=Sample(**fields.pop("sample")), **fields)
