"""The constant in a linear predictor."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.base import Combinations, Parameter, Place, Sampler, Term
from pyro_regression.model.terms.densities import Density
from pyro_regression.model.terms.linear_priors import LinearPrior, RowPrior
from pyro_regression.model.terms.predictors import LinearPredictor


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Term):
    predictor: LinearPredictor

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.predictor.site("intercept"), titles=(self.predictor.title("intercept"),)),)

    @property
    def site(self) -> str:
        return self.parameters[0].name

    def effect(self, sites: Sites, X: Any) -> Tensor:
        return sites[self.site]


@dataclass(frozen=True, eq=False, kw_only=True)
class Intercept(Constant):
    """The site is the linear predictor at X = 0. Its entry of b is that at X = `centre`, which is nearly independent
    of the coefficients. Its density applies at X = `anchor`, less the mean there of any classes that it `follows`.
    """

    density: Density
    anchor: Tensor
    centre: Tensor
    level: Tensor
    unit: Tensor
    follows: tuple[LinearPredictor, ...] = ()  # and the baseline with them, as `model/exchangeable` explains

    @property
    def has_flat_prior(self) -> bool:
        return self.density.is_flat

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        shift = -self._at_anchor(sites, self.predictor)
        for other in self.follows:
            shift = shift + (sites[other.site("intercept")] + self._at_anchor(sites, other)) / (len(self.follows) + 1)
        return {self.site: sampler(self.parameters[0], self.density.distribution(sites, shift))}

    def values(self, b: Tensor, sites: Sites) -> Sites:
        return {self.site: self.level + b[..., 0] * self.unit[0] - self._at_centre(sites)}

    def entries(self, sites: Sites) -> list[Tensor]:
        return [(sites[self.site] + self._at_centre(sites) - self.level)[..., None] / self.unit]

    def columns(self, ones: Tensor, X: Tensor, centre: Tensor) -> dict[int | None, Tensor]:
        return {self.predictor.position: ones * self.unit}

    def priors(self, place: Place) -> list[LinearPrior[Any]]:
        contrast = self._contrast(place, self.follows)
        return [RowPrior(self.density, contrast @ place.row_at(self.anchor), contrast[0] @ place.levels, place.start)]

    def combinations(self, place: Place) -> list[Combinations]:
        return [Combinations(self.entry_names, self._contrast(place) @ place.row_at(torch.zeros_like(self.centre)))]

    def _at_anchor(self, sites: Sites, predictor: LinearPredictor) -> Tensor:
        coef = sites[predictor.site("coef")]
        return (coef * self.anchor).sum(-1, keepdim=coef.ndim > 1)

    def _at_centre(self, sites: Sites) -> Tensor:
        return sites[self.predictor.site("coef")] @ self.centre

    def _contrast(self, place: Place, others: tuple[LinearPredictor, ...] = ()) -> Tensor:
        """(1, predictor): its own, less the mean of `others` and the baseline."""
        contrast = torch.zeros_like(place.levels)
        contrast[self.predictor.position] = 1
        for other in others:
            contrast[other.position] = -1 / (len(others) + 1)
        return contrast[None]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedIntercept(Constant):
    """An intercept whose prior has a bound, which no Normal on b could respect. So it is a hyperparameter."""

    hyperparameters: tuple[Hyperparameter]

    @property
    def unit(self) -> Tensor:  # type: ignore[override]
        return self.hyperparameters[0].start.new_zeros(0)
