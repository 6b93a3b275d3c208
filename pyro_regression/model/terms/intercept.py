"""The constant in the linear predictor."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.base import Combinations, Parameter, Place, Sampler, Term
from pyro_regression.model.terms.densities import Density
from pyro_regression.model.terms.linear_priors import LinearPrior, RowPrior

INTERCEPT = Parameter("intercept")


class _Constant(Term):
    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (INTERCEPT,)

    @staticmethod
    def effect(sites: Sites, X: Any) -> Tensor:
        return sites["intercept"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Intercept(_Constant):
    """The site is the linear predictor at X = 0. Its entry of b is that at X = `centre`, which is nearly independent
    of the coefficients. Its density applies at X = `anchor`.
    """

    density: Density
    anchor: Tensor
    centre: Tensor
    level: Tensor
    unit: Tensor

    @property
    def has_flat_prior(self) -> bool:
        return self.density.is_flat

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        coef = sites["coef"]
        shift = -(coef * self.anchor).sum(-1, keepdim=coef.ndim > 1)
        return {"intercept": sampler(INTERCEPT, self.density.distribution(sites, shift))}

    def values(self, b: Tensor, sites: Sites) -> Sites:
        return {"intercept": self.level + b[..., 0] * self.unit[0] - sites["coef"] @ self.centre}

    def entries(self, sites: Sites) -> list[Tensor]:
        return [(sites["intercept"] + sites["coef"] @ self.centre - self.level)[..., None] / self.unit]

    def columns(self, rows: Tensor, centre: Tensor) -> Tensor:
        return rows[:, :1] * self.unit

    def priors(self, place: Place) -> list[LinearPrior[Any]]:
        return [RowPrior(self.density, place.row_at(self.anchor), self.level)]

    def combinations(self, place: Place) -> list[Combinations]:
        return [Combinations(self.entry_names, place.row_at(torch.zeros_like(self.centre)))]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedIntercept(_Constant):
    """An intercept whose prior has a bound, which no Normal on b could respect. So it is a hyperparameter."""

    hyperparameters: tuple[Hyperparameter]

    @property
    def unit(self) -> Tensor:  # type: ignore[override]
        return self.hyperparameters[0].start.new_zeros(0)
