"""What a run leaves behind. The rest of `results/` works on this, and `Fit` gathers that work into methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_regression.data import Rows
from pyro_regression.hardware import CPU
from pyro_regression.inference import Diagnostics
from pyro_regression.model import Model
from pyro_regression.results.prediction import Predictor
from pyro_regression.tensors import moved


class Sample(NamedTuple):
    """What the report says of the training rows."""

    size: int
    dropped: int
    labels: tuple[str, ...] | None  # of a Bernoulli response
    weight: float | None = None  # in all, if the rows have weights
    censored: tuple[int, int] | None = None  # how many are, on the right and on the left, if that is known


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    model: Model
    guide: Callable[..., Any] | None
    losses: np.ndarray
    diagnostics: Diagnostics
    sites: dict[str, np.ndarray]  # (chain, draw, …). Very many group effects have only the first so many draws
    estimates: dict[str, np.ndarray]
    sample_stats: dict[str, np.ndarray]  # (chain, draw), where chains ran
    sample: Sample
    seed: int  # of the predictive draws
    rows: Rows | None

    @property
    def coef(self) -> Any:
        """The main coefficients' posterior means, or their MAP: a Series, or a DataFrame with a column per class."""
        features = pd.Index(self.model.features, name="feature")
        if self.model.family.has_predictor_per_class:
            by_class = np.column_stack([self.estimates[term.site] for term in self.model.layout.coefficients])
            return pd.DataFrame(by_class, features, self.classes[1:])
        return pd.Series(self.estimates["coef"], features, name="coef", copy=True)

    @property
    def intercept(self) -> Any:
        """The intercept's posterior mean or MAP, or 0 for a model without one. For classes, a Series of them."""
        values = [float(self.estimates.get(each.site("intercept"), 0)) for each in self.model.layout.predictors]
        return (
            pd.Series(values, self.classes[1:], name="intercept")
            if self.model.family.has_predictor_per_class
            else values[0]
        )

    @property
    def classes(self) -> pd.Index:
        """Of an ordinal or categorical response, in order. Any other has none."""
        return pd.Index(self.model.family.labels, name="class", tupleize_cols=False)

    @property
    def draws(self) -> pd.DataFrame:
        """A row per draw and a column per parameter."""
        return self.by_parameter(_flat(self.sites)).rename_axis("draw")

    @property
    def is_point(self) -> bool:
        return self.diagnostics.method == "point"

    def by_parameter(self, sites: dict[str, np.ndarray]) -> pd.DataFrame:
        """`sites`, each (draw, …), with a column per scalar."""
        parameters = self.model.layout.reported
        scalars = {title for parameter in parameters if parameter.plate is None for title in parameter.entry_titles}
        columns: list[str] = []
        for parameter in parameters:
            # A feature that is called "sigma" must not be mistaken for the parameter.
            labelled = zip(parameter.labels, parameter.entry_titles, strict=False)
            titles = [f"{parameter.name}[{label}]" if title in scalars else title for label, title in labelled]
            columns += titles or parameter.entry_titles
        values = np.column_stack([sites[parameter.name] for parameter in parameters])
        return pd.DataFrame(values, columns=columns, copy=False)

    def training_rows(self, advice: str = "") -> Rows:
        if self.rows is None:
            raise ValueError(
                "This needs the training rows. They are not kept for a streamed or distributed fit, "
                f"nor saved unless include_data=True. {advice}".rstrip()
            )
        self.rows.require_unchanged()
        return self.rows

    def posterior(self, purpose: str) -> Predictor:
        if self.is_point:
            raise ValueError(
                f"A Delta fit is one point, with no uncertainty to give {purpose}. "
                "Fit with guide='auto', 'multivariate_normal' or 'normal'."
            )
        return self.predictor

    def expected(self, rows: Rows) -> np.ndarray:
        is_linear = self.model.family.link == "identity"  # then the mean needs no draws
        return (self.at_the_means if is_linear else self.predictor).expected(rows)

    @property
    def joint_sites(self) -> dict[str, np.ndarray]:
        """The draws that every site has, in chains."""
        chains, length = min((x.shape[:2] for x in self.sites.values()), key=math.prod)
        flat = _flat(self.sites)
        return {name: x[: chains * length].reshape(chains, length, *x.shape[1:]) for name, x in flat.items()}

    @cached_property
    def predictor(self) -> Predictor:
        """Of the draws, or of the one point."""
        return Predictor.of(moved(self.model, CPU), _flat(self.joint_sites), None if self.is_point else self.seed)

    @cached_property
    def at_the_means(self) -> Predictor:
        return Predictor.of(self.predictor.model, {name: x[None] for name, x in self.estimates.items()}, seed=None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("predictor", "at_the_means")}


def _flat(sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in sites.items()}
