"""X · coef."""

from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.base import Combinations, Parameter, Place, Sampler, Term
from pyro_regression.model.terms.densities import LocationScale
from pyro_regression.model.terms.linear_priors import EntryPrior, LinearPrior, as_index
from pyro_regression.model.terms.predictors import LinearPredictor
from pyro_regression.model.terms.recoding import Recoded, Recoding
from pyro_regression.model.terms.side_by_side import SideBySide
from pyro_regression.tensors import total

SMOOTH_SD = "sd"  # what a smooth's learned scale is called


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """The columns whose priors are of one kind, and share their learned scale or have none."""

    columns: Tensor
    density: LocationScale


@dataclass(frozen=True, eq=False)
class Following:
    """A class whose prior is centred on the mean of the baseline and the later classes: see `model/exchangeable`."""

    later: tuple[LinearPredictor, ...]
    columns: Tensor  # a mask of those that do

    def mean(self, sites: Sites) -> Tensor | float:
        coefs = [sites[each.site("coef")] for each in self.later]
        return total(coefs) * self.columns / (len(coefs) + 1) if coefs else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients(Term):
    """The site `coef`, under the plate `feature`. An entry 1 of b gives its column an effect of about one sd of y."""

    predictor: LinearPredictor
    features: tuple[str, ...]
    groups: tuple[ColumnGroup, ...]
    hyperparameters: tuple[Hyperparameter, ...]  # the learned scales
    recoding: Recoding | None  # to the values that the groups' densities apply to, where those are not `coef` itself
    level: Tensor
    centre: Tensor  # what each column is centred at in b: its mean beside an `Intercept`, and otherwise zero
    unit: Tensor
    following: Following | None = None

    @property
    def site(self) -> str:
        return self.predictor.site("coef")

    @property
    def titles(self) -> tuple[str, ...]:
        return self.features if self.predictor.name is None else tuple(map(self.predictor.title, self.features))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        plate = self.predictor.shared("feature")
        return (Parameter(self.site, plate, self.features, titles=self.titles),) if self.features else ()

    @property
    def is_flat(self) -> Tensor:
        """Per column."""
        return self._mask([group for group in self.groups if group.density.is_flat])

    @property
    def is_sparse(self) -> Tensor:
        """Per column: whether its prior expects most coefficients to be small, and lets a few be large."""
        return self._mask(
            [each for each in self.groups if each.density.has_l1_term or each.density.kind.has_heavy_tails]
        )

    @property
    def is_in_a_smooth(self) -> Tensor:
        """Per column: whether a smooth's scale applies to it."""
        scales = [each.name for each in self.hyperparameters if each.variable == SMOOTH_SD]
        return self._mask([group for group in self.groups if group.density.learned in scales])

    @property
    def has_flat_prior(self) -> bool:
        return any(group.density.is_flat for group in self.groups)

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        if not self.features:  # a plate cannot be empty
            return {self.site: self.unit}
        return {self.site: sampler(self.parameters[0], self.distribution(sites))}

    @property
    def log_det(self) -> Tensor | float:
        return 0.0 if self.recoding is None else self.recoding.log_det

    def distribution(self, sites: Sites) -> dist.Distribution:
        independent = self._independent(sites)
        own = independent if self.recoding is None else Recoded(independent, self.recoding)
        if self.following is None or not self.following.later:
            return own
        return dist.TransformedDistribution(own, dist.transforms.AffineTransform(self.following.mean(sites), 1.0))

    def _independent(self, sites: Sites) -> dist.Distribution:
        """Each column's density, side by side."""
        parts = [group.density.distribution(sites) for group in self.groups]
        return parts[0] if len(parts) == 1 else SideBySide(parts, [group.columns for group in self.groups])

    def effect(self, sites: Sites, X: Any) -> Tensor:
        return times(self.predictor.take(X), sites[self.site])

    def values(self, b: Tensor, sites: Sites) -> Sites:
        values = b * self.unit
        coef = values if self.recoding is None else self.recoding.coef(values)
        return {self.site: coef if self.following is None else coef + self.following.mean(sites)}

    def entries(self, sites: Sites) -> list[Tensor]:
        coef = sites[self.site] if self.following is None else sites[self.site] - self.following.mean(sites)
        return [(coef if self.recoding is None else self.recoding.values(coef)) / self.unit]

    def columns(self, ones: Tensor, X: Tensor, centre: Tensor) -> dict[int | None, Tensor]:
        def of_entries(X: Tensor) -> Tensor:
            return (X if self.recoding is None else self.recoding.design(X)) * self.unit

        X = X + ones * (centre - self.centre)
        columns = {self.predictor.position: of_entries(X)}
        if self.following is not None and self.predictor.position:  # each earlier class moves with the mean
            shared = of_entries(X * self.following.columns) / (len(self.following.later) + 2)
            columns |= dict.fromkeys(range(self.predictor.position), shared)
        return columns

    def priors(self, place: Place) -> list[LinearPrior[Any]]:
        return [
            EntryPrior(group.density, as_index(place.start + group.columns), self.unit[group.columns])
            for group in self.groups
        ]

    def combinations(self, place: Place) -> list[Combinations]:
        if self.recoding is None:
            return []
        titles = self.titles
        names = [repr(titles[column]) for column in self.recoding.columns.tolist()]
        others = (place.start, place.size - place.start - len(self.unit))
        return [Combinations(names, pad(self.recoding.inverse_rows * self.unit, others))]

    def _mask(self, groups: list[ColumnGroup]) -> Tensor:
        mask = torch.zeros_like(self.unit, dtype=torch.bool)
        for group in groups:
            mask[group.columns] = True
        return mask


def times(X: Any, coef: Tensor) -> Tensor:
    """(…, row), for coefficients (…, column)."""
    by_row = X @ torch.atleast_2d(coef).flatten(0, -2).T  # in memory, a row's values lie side by side
    return by_row.T.reshape(*coef.shape[:-1], len(X))
