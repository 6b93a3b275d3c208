"""What the model and the runner ask of a term."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.linear_priors import LinearPrior
from pyro_regression.tensors import total


@dataclass(frozen=True)
class Parameter:
    """A Pyro site: a scalar, or under a plate a vector or a matrix."""

    name: str
    plate: str | None = None
    labels: tuple[Any, ...] = field(default=(), compare=False)  # along the plate
    columns: tuple[str, ...] = ()  # of a matrix


class Combinations(NamedTuple):
    """Reported values that are not entries of b themselves, but are linear in it."""

    names: list[str]
    rows: Tensor  # (value, b)


class Place(NamedTuple):
    """Where a term stands in the model."""

    start: int  # of its entries in b
    size: int  # of all of b
    row_at: Callable[[Tensor], Tensor]  # the row (1, b) that gives the linear predictor at these values of X's columns


# Draws one site from its prior. `pyro.sample` is one way.
Sampler: TypeAlias = Callable[[Parameter, dist.Distribution], Tensor]


class Term:
    """One summand of the linear predictor, with its Pyro sites, its own hyperparameters, and its part of b.

    A term may read its own hyperparameters, and the sites of the terms that come after it in the model.
    """

    unit: Tensor  # per entry of its part of b: the value that the entry 1 stands for
    hyperparameters: tuple[Hyperparameter, ...] = ()
    level: Tensor | float = 0.0  # its effect where b is zero

    # The term in Pyro

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The sites that its effect reads."""
        raise NotImplementedError

    @property
    def reported(self) -> tuple[Parameter, ...]:
        """What a summary shows of it."""
        return self.parameters

    @property
    def has_flat_prior(self) -> bool:
        return False

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        """Those of its parameters that are not hyperparameters, from their priors."""
        return {}

    def derived(self, sites: Sites) -> Sites:
        """Those of `reported` that are functions of its sites."""
        return {}

    @staticmethod
    def effect(sites: Sites, X: Any) -> Tensor:
        """What it adds to the linear predictor (…, row). X is a tensor or `SparseRows`.

        It is static here because a path has sites without a model. A term that needs its fields may make it a method.
        """
        raise NotImplementedError

    # The term in b

    @property
    def log_det(self) -> Tensor | float:
        """Of the linear map from its sites to the values that its `priors` apply to."""
        return 0.0

    def values(self, b: Tensor, sites: Sites) -> Sites:
        """What `sample` would return, from its own part of b."""
        return {}

    def entries(self, sites: Sites) -> list[Tensor]:
        """The inverse of `values`."""
        return []

    def columns(self, rows: Tensor, centre: Tensor) -> Tensor:
        """What multiplies its part of b, for rows of [1, X − centre] or linear combinations of such."""
        return rows[:, :0]

    def priors(self, place: Place) -> list[LinearPrior[Any]]:
        """The same priors as in `sample`, on b."""
        return []

    @property
    def entry_names(self) -> list[str]:
        """For messages."""
        names = [name for each in self.parameters for name in list(map(repr, each.labels)) or [f"the {each.name}"]]
        return names[: len(self.unit)]

    def combinations(self, place: Place) -> list[Combinations]:
        """What a guide must get right beside its entries."""
        return []


def linear_predictor(terms: Iterable[Term | type[Term]], sites: Sites, X: Any, offset: Tensor | None = None) -> Tensor:
    """η (…, row)."""
    effects = [term.effect(sites, X) for term in terms]
    return total(effects[::-1] if offset is None else [*effects[::-1], offset])
