"""What the model and the runner ask of a term."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.linear_priors import LinearPrior
from pyro_regression.tensors import total


@dataclass(frozen=True)
class Parameter:
    """A latent Pyro site: a scalar, or a vector under a plate."""

    name: str
    plate: str | None = None
    labels: tuple[str, ...] = ()  # of a vector's entries


# Draws one site from its prior. `pyro.sample` is one way.
Sampler: TypeAlias = Callable[[Parameter, dist.Distribution], Tensor]
# The row that takes b to the linear predictor at these values of X's columns.
RowAt: TypeAlias = Callable[[Tensor], Tensor]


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
    def has_flat_prior(self) -> bool:
        return False

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        """Those of its parameters that are not hyperparameters, from their priors."""
        return {}

    @staticmethod
    def effect(sites: Sites, X: Any) -> Tensor:
        """What it adds to the linear predictor (…, row). X is a tensor or `SparseRows`."""
        raise NotImplementedError

    # The term in b

    def values(self, b: Tensor, sites: Sites) -> Sites:
        """What `sample` would return, from its own part of b."""
        return {}

    def entries(self, sites: Sites) -> list[Tensor]:
        """The inverse of `values`."""
        return []

    def columns(self, rows: Tensor, centre: Tensor) -> Tensor:
        """What multiplies its part of b, for rows of [1, X − centre] or linear combinations of such."""
        return rows[:, :0]

    def priors(self, start: int, row_at: RowAt) -> list[LinearPrior[Any]]:
        """The same priors as in `sample`, on a b whose entries from `start` on are this term's."""
        return []


def linear_predictor(terms: Iterable[Term | type[Term]], sites: Sites, X: Any, offset: Tensor | None = None) -> Tensor:
    """η (…, row)."""
    effects = [term.effect(sites, X) for term in terms]
    return total(effects[::-1] if offset is None else [*effects[::-1], offset])
