"""The model that a user asks for, before the data fill in its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import torch
from torch.distributions import Distribution

from pyro_regression.data import Source
from pyro_regression.families import Family
from pyro_regression.families.censoring import for_rows
from pyro_regression.priors import Group, Prior

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula

PriorSpec: TypeAlias = Prior | Distribution | Mapping[Any, Prior | Distribution] | None
GroupPrior: TypeAlias = Group | Mapping[str, Group] | None
InterceptPrior: TypeAlias = Prior | Distribution | Mapping[str, Prior | Distribution] | None


@dataclass(frozen=True, kw_only=True)
class Specification:
    family: Family
    prior: PriorSpec = None
    intercept_prior: InterceptPrior = None
    group_prior: GroupPrior = None
    fit_intercept: bool = True
    formula: "Formula | None" = None
    dtype: torch.dtype = torch.float64

    def for_rows(self, rows: Source) -> Self:
        return replace(self, family=for_rows(self.family, rows))

    @property
    def has_intercept(self) -> bool:
        """In the main linear predictor. Cutpoints count as one."""
        if self.formula is not None:
            return self.formula.has_intercept
        return self.fit_intercept or self.family.has_cutpoints
