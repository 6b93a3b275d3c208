"""The vector (b, θ) in which guides and chains live, and the map between it and the model's sites.

b holds each term's entries in turn: centred, in units of about one sd of y, and with the linear predictors linear in
them. θ holds the hyperparameters, unconstrained: the family's, and then the terms'. Group effects are in
neither: they are drawn given both.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameters, Sites
from pyro_regression.model.terms import (
    BoundedIntercept,
    Coefficients,
    Cutpoints,
    GroupEffects,
    LinearPredictor,
    LinearPrior,
    Parameter,
    Term,
)
from pyro_regression.model.terms.base import Combinations, Place
from pyro_regression.model.terms.intercept import Constant
from pyro_regression.priors.kinds import HORSESHOE, Kind


@dataclass(frozen=True, eq=False)
class Layout:
    terms: tuple[Term, ...]
    hyperparameters: Hyperparameters

    @classmethod
    def of(cls, terms: tuple[Term, ...], of_family: Hyperparameters) -> Self:
        of_terms = {each.name: each for term in reversed(terms) for each in term.hyperparameters}  # classes share some
        return cls(terms, Hyperparameters((*of_family, *of_terms.values())))

    @cached_property
    def predictors(self) -> list[LinearPredictor]:
        return [term.predictor for term in self.coefficients]

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        """Each linear predictor has one such term, though it may have no columns."""
        return [term for term in self.terms if isinstance(term, Coefficients)]

    @property
    def has_learned_scales(self) -> bool:
        return any(term.hyperparameters for term in self.coefficients)

    @property
    def prior_kinds(self) -> set[Kind]:
        """Of the coefficients' priors."""
        return {group.density.kind for term in self.coefficients for group in term.groups}

    @property
    def has_horseshoe(self) -> bool:
        return HORSESHOE in self.prior_kinds

    @property
    def has_heavy_tails(self) -> bool:
        return any(kind.has_heavy_tails for kind in self.prior_kinds)

    def constant_of(self, predictor: LinearPredictor) -> Constant | None:
        return next((term for term in self.terms if isinstance(term, Constant) and term.predictor == predictor), None)

    @cached_property
    def cutpoints(self) -> Cutpoints | None:
        return next((term for term in self.terms if isinstance(term, Cutpoints)), None)

    @cached_property
    def sizes(self) -> list[int]:
        """Of each term's part of b."""
        return [len(term.unit) for term in self.terms]

    @property
    def size(self) -> int:
        """Of b."""
        return sum(self.sizes)

    @property
    def parameters(self) -> list[Parameter]:
        """The sites that (b, θ) holds."""
        of_terms = [parameter for term in self.terms for parameter in term.latents]
        return list(
            dict.fromkeys([*of_terms, *(Parameter(each.name) for each in self.hyperparameters if each.is_site)])
        )

    @property
    def nonlinear(self) -> list[str]:
        """The values whose mean under a guide is not their value at its mean."""
        return self.hyperparameters.names + ([] if self.cutpoints is None else [self.cutpoints.latents[0].name])

    @property
    def reported(self) -> list[Parameter]:
        """The rows of a summary. A grouping factor has sds and correlations there, in the place of its own θ."""
        of_groups = {each.name for term in self.groups for each in term.hyperparameters}
        others = [Parameter(each.name) for each in self.hyperparameters if each.is_site and each.name not in of_groups]
        return list(dict.fromkeys([*(parameter for term in self.terms for parameter in term.reported), *others]))

    @cached_property
    def groups(self) -> list[GroupEffects]:
        return [term for term in self.terms if isinstance(term, GroupEffects)]

    def derived(self, sites: Sites) -> Sites:
        """The reported values that are no sites themselves."""
        return {name: value for term in self.terms for name, value in term.derived(sites).items()}

    @cached_property
    def shifts(self) -> list[BoundedIntercept]:
        """The terms whose hyperparameter is itself added to a linear predictor."""
        return [term for term in self.terms if isinstance(term, BoundedIntercept)]

    @property
    def levels(self) -> Tensor:
        """Each linear predictor where b is zero, without the shifts and the offsets."""
        levels = self.unit.new_zeros(len(self.predictors))
        for term in self.terms:
            if term.predictor.position is not None:
                levels[term.predictor.position] += term.level
        return levels

    @property
    def unit(self) -> Tensor:
        return torch.cat([term.unit for term in self.terms])

    @property
    def origin(self) -> Tensor:
        """Where training starts: no effects, and the guess of θ."""
        return torch.cat([torch.zeros_like(self.unit), *(each.start[None] for each in self.hyperparameters)])

    def sites(self, point: Tensor) -> Sites:
        """For points (…, b and θ). A scalar site has the shape (…)."""
        *parts, theta = point.split([*self.sizes, len(self.hyperparameters)], dim=-1)
        sites = self.hyperparameters.constrain(theta)
        for term, b in zip(reversed(self.terms), reversed(parts), strict=True):
            sites |= term.values(b, sites)
        return sites

    def point(self, sites: Sites) -> Tensor:
        """The inverse of `sites`."""
        b = [entries for term in self.terms for entries in term.entries(sites)]
        theta = [x[..., None] for x in self.hyperparameters.unconstrain(sites)]
        return torch.cat([*b, *theta], dim=-1)

    @property
    def log_det(self) -> Tensor | float:
        """What the density of the sites has beyond that of the values that `priors` apply to."""
        return sum(term.log_det for term in self.terms)

    def log_volume(self) -> Tensor:
        """b's part of the log Jacobian of `sites`, which is constant."""
        return self.unit.log().sum() - self.log_det

    def design(self, rows: Tensor, centre: Tensor) -> Tensor:
        """Rewrite rows of [1, X − centre] as (predictor, row, b), so that they multiply b."""
        design = rows.new_zeros(len(self.predictors), len(rows), self.size)
        for term, start, size in zip(self.terms, accumulate(self.sizes, initial=0), self.sizes, strict=False):
            if not size:
                continue
            X, own_centre = term.predictor.take(rows[:, 1:]), term.predictor.take(centre)
            for position, columns in term.columns(rows[:, :1], X, own_centre).items():
                design[position, :, start : start + size] = columns
        return design

    def base(self, rows: Tensor, centre: Tensor) -> Tensor:
        """What the same rows give (predictor, row) where b is zero, without the shifts and the main offset."""
        base = torch.outer(self.levels, rows[:, 0])
        for own, predictor in zip(base, self.predictors, strict=True):
            if predictor.offset is not None:
                own += rows[:, 1 + predictor.offset] + rows[:, 0] * centre[predictor.offset]
        return base

    @cached_property
    def width(self) -> int:
        """Of the part of X that comes before the grouping factors'."""
        offsets = [each.offset for each in self.predictors if each.offset is not None]
        return 1 + max([*offsets, *(max(each.columns, default=-1) for each in self.predictors)])

    def row_of(self, predictor: LinearPredictor, x: Tensor) -> Tensor:
        """A row of that part, with x in the predictor's columns and zeros elsewhere."""
        if len(x) == self.width and isinstance(predictor.columns, range):
            return x
        row = x.new_zeros(self.width)
        row[list(predictor.columns)] = x
        return row

    def row_at(self, predictor: LinearPredictor, x: Tensor) -> Tensor:
        """The rows (predictor, b) that take b to the linear predictors there, less their `levels`."""
        ones = torch.eye(1, 1 + self.width, dtype=x.dtype, device=x.device)
        return self.design(ones, self.row_of(predictor, x))[:, 0]

    def priors(self) -> list[LinearPrior[Any]]:
        return [prior for term, place in self._places() for prior in term.priors(place)]

    def combinations(self) -> list[Combinations]:
        return [each for term, place in self._places() for each in term.combinations(place)]

    def _places(self) -> list[tuple[Term, Place]]:
        starts = accumulate(self.sizes, initial=0)
        size, levels = self.size, self.levels
        return [
            (term, Place(start, size, partial(self.row_at, term.predictor), levels))
            for term, start in zip(self.terms, starts, strict=False)
        ]
