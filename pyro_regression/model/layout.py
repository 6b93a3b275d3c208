"""The vector (b, θ) in which guides and chains live, and the map between it and the model's sites.

b holds each term's entries in turn: centred, in units of about one sd of y, and with the linear predictor linear in
them. θ holds the hyperparameters, unconstrained: the family's, and then the terms'. Group effects are in
neither: they are drawn given both.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Hyperparameters, Sites
from pyro_regression.model.terms import GroupEffects, LinearPrior, Parameter, Term
from pyro_regression.model.terms.base import Combinations, Place


@dataclass(frozen=True, eq=False)
class Layout:
    terms: tuple[Term, ...]
    hyperparameters: Hyperparameters

    @classmethod
    def of(cls, terms: tuple[Term, ...], of_family: Hyperparameters) -> Self:
        of_terms = [each for term in reversed(terms) for each in term.hyperparameters]
        return cls(terms, Hyperparameters((*of_family, *of_terms)))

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
        of_terms = [parameter for term in self.terms if term not in self.groups for parameter in term.parameters]
        return list(dict.fromkeys([*of_terms, *map(Parameter, self.hyperparameters.names)]))

    @property
    def reported(self) -> list[Parameter]:
        """The rows of a summary. A grouping factor has sds and correlations there, in the place of its own θ."""
        of_groups = {each.name for term in self.groups for each in term.hyperparameters}
        others = [Parameter(name) for name in self.hyperparameters.names if name not in of_groups]
        return list(dict.fromkeys([*(parameter for term in self.terms for parameter in term.reported), *others]))

    @cached_property
    def groups(self) -> list[GroupEffects]:
        return [term for term in self.terms if isinstance(term, GroupEffects)]

    def derived(self, sites: Sites) -> Sites:
        """The reported values that are no sites themselves."""
        return {name: value for term in self.terms for name, value in term.derived(sites).items()}

    @property
    def shifts(self) -> list[Hyperparameter]:
        """The hyperparameters that are themselves added to the linear predictor."""
        return [each for term in self.terms for each in term.hyperparameters if Parameter(each.name) in term.parameters]

    @property
    def level(self) -> Tensor | float:
        """The linear predictor where b is zero, without the shifts."""
        return sum(term.level for term in self.terms)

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
        """Rewrite rows of [1, X − centre] so that they multiply b."""
        return torch.cat([term.columns(rows, centre) for term in self.terms], dim=1)

    def row_at(self, x: Tensor) -> Tensor:
        """The row (1, b) that takes b to the linear predictor at X = x, less `level`."""
        return self.design(torch.eye(1, 1 + len(x), dtype=x.dtype, device=x.device), x)

    def priors(self) -> list[LinearPrior[Any]]:
        return [prior for term, place in self._places() for prior in term.priors(place)]

    def combinations(self) -> list[Combinations]:
        return [each for term, place in self._places() for each in term.combinations(place)]

    def _places(self) -> list[tuple[Term, Place]]:
        starts = accumulate(self.sizes, initial=0)
        return [(term, Place(start, self.size, self.row_at)) for term, start in zip(self.terms, starts, strict=False)]
