"""The result of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_regression.data import Data, Rows, read_new_rows
from pyro_regression.inference import Diagnostics
from pyro_regression.model import Model
from pyro_regression.numerics import moved
from pyro_regression.results.export import as_arviz, data_tree
from pyro_regression.results.prediction import CPU, Predictor


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior or a MAP, with the trained Pyro pair. It refers to the training data and copies none."""

    model: Model
    guide: Callable[..., Any]
    losses: np.ndarray
    diagnostics: Diagnostics
    _rows: Rows
    _sites: dict[str, np.ndarray]  # (chain, draw, …)
    _estimates: dict[str, np.ndarray]

    @property
    def coef(self) -> pd.Series:
        """The coefficients' posterior means, or their MAP."""
        return pd.Series(self._estimates["coef"], pd.Index(self.model.features, name="feature"), name="coef", copy=True)

    @property
    def intercept(self) -> float:
        """The intercept's posterior mean or MAP, or 0 for a model without one."""
        return float(self._estimates.get("intercept", 0))

    @property
    def draws(self) -> pd.DataFrame:
        """A row per draw and a column per parameter."""
        return self._table({name: self._flat(name) for name in self.model.sites}).rename_axis("draw")

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; for a MAP, its estimate."""
        tail = tail_of(prob)
        means = self._table({name: self._estimates[name][None] for name in self.model.sites}).iloc[0]
        if self.diagnostics.method == "point":
            return means.to_frame("estimate")
        draws = self.draws
        median, lower, upper = np.quantile(draws.to_numpy(), [0.5, tail, 1 - tail], axis=0)
        return pd.DataFrame({"mean": means, "sd": draws.std(), "median": median, "lower": lower, "upper": upper})

    def predict(
        self, new: Data = None, *, weights: Data = None, offset: Data = None, trials: Data = None
    ) -> np.ndarray:
        """The posterior mean of the response for `new` rows, or for the training rows."""
        rows = self._new_rows(new, weights, offset, trials)
        if self.model.family.link == "identity":  # the mean of a linear function needs no draws
            predictor = self._predictor({name: value[None] for name, value in self._estimates.items()})
        else:
            predictor = self._predictor({name: self._flat(name) for name in self._sites})
        return predictor.over(rows, lambda block: predictor.mean(block).mean(1))

    def to_arviz(self) -> Any:
        """ArviZ's own container: `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
        vectors = {name: vector.numpy().copy() for name, vector in self._rows.vectors.items()}
        groups = {
            "posterior": {name: self._sites[name].copy() for name in self.model.sites},
            "observed_data": {"y": vectors.pop("y")},
            "constant_data": vectors,
        }
        return as_arviz(data_tree(groups, self.model.features))

    def __repr__(self) -> str:
        rows, (heading, *priors) = self._rows, repr(self.model).splitlines()
        heading += f", {len(rows):,} rows"
        if dropped := len(rows.table) - len(rows):
            heading += f" ({dropped:,} with missing values dropped)"
        if rows.labels is not None:
            heading += f", modelling {rows.labels[1]!r} against {rows.labels[0]!r}"
        table = self.summary().rename(columns={"lower": "5%", "upper": "95%"})
        text = table.to_string(float_format="{:.4g}".format, max_rows=60)
        return "\n".join([heading, "", text, "", *priors, "", str(self.diagnostics)])

    def _flat(self, site: str) -> np.ndarray:
        chains, length, *rest = self._sites[site].shape
        return self._sites[site].reshape(chains * length, *rest)

    def _table(self, sites: dict[str, np.ndarray]) -> pd.DataFrame:
        # A column that is called "sigma" must not be mistaken for the parameter.
        coef = [f"coef[{name}]" if name in sites and name != "coef" else name for name in self.model.features]
        labels = [label for site in sites for label in (coef if site == "coef" else [site])]
        return pd.DataFrame(np.column_stack(list(sites.values())), columns=labels, copy=False)

    def _new_rows(self, new: Data, weights: Data, offset: Data, trials: Data) -> Rows:
        if new is None:
            if offset is not None or trials is not None:
                raise ValueError("offset and trials describe new rows; pass those rows too.")
            return self._rows
        rows = read_new_rows(new, self.model.features, self.model.named, weights=weights, offset=offset, trials=trials)
        self.model.check(rows)
        return rows

    @cached_property
    def _exact_model(self) -> Model:
        return moved(self.model, CPU)

    def _predictor(self, sites: dict[str, np.ndarray]) -> Predictor:
        return Predictor(self._exact_model, {name: torch.from_numpy(values) for name, values in sites.items()})


def tail_of(prob: float) -> float:
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, as 0.9 does, not {prob!r}.")
    return (1 - prob) / 2
