"""The model that a user asks for, before the data fill in its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch.distributions import Distribution

from pyro_regression.families import Family
from pyro_regression.priors import Group, Prior

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula

PriorSpec: TypeAlias = Prior | Mapping[Any, Prior] | None
GroupPrior: TypeAlias = Group | Mapping[str, Group] | None
InterceptPrior: TypeAlias = Prior | Distribution | None


@dataclass(frozen=True, kw_only=True)
class Specification:
    family: Family
    prior: PriorSpec = None
    intercept_prior: InterceptPrior = None
    group_prior: GroupPrior = None
    fit_intercept: bool = True
    formula: "Formula | None" = None
    dtype: torch.dtype = torch.float64

    @property
    def has_intercept(self) -> bool:
        return self.fit_intercept if self.formula is None else self.formula.has_intercept
