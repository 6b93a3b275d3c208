"""What the model and the runner ask of a term."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.model.hyperparameters import Hyperparameter, Sites
from pyro_regression.model.terms.linear_priors import LinearPrior
from pyro_regression.model.terms.predictors import LinearPredictor
from pyro_regression.tensors import total


@dataclass(frozen=True)
class Parameter:
    """A Pyro site: a scalar or a vector of `columns`, or under a plate one of those for each label."""

    name: str
    plate: str | None = None
    labels: tuple[Any, ...] = field(default=(), compare=False)  # along the plate
    columns: tuple[str, ...] = ()
    titles: tuple[str, ...] = field(default=(), compare=False)  # of its entries in a summary, if not its labels or name

    @property
    def entry_titles(self) -> tuple[str, ...]:
        return self.titles or self.labels or (self.name,)


class Combinations(NamedTuple):
    """Reported values that are not entries of b themselves, but are linear in it."""

    names: list[str]
    rows: Tensor  # (value, b)


class Place(NamedTuple):
    """Where a term stands in the model."""

    start: int  # of its entries in b
    size: int  # of all of b
    row_at: Callable[[Tensor], Tensor]  # the rows (predictor, b) that give η at these values of the term's own columns
    levels: Tensor  # (predictor): η where b is zero


# Draws one site from its prior. `pyro.sample` is one way.
Sampler: TypeAlias = Callable[[Parameter, dist.Distribution], Tensor]


class Term:
    """One summand of a linear predictor, with its Pyro sites, its own hyperparameters, and its part of b.

    A term may read its own hyperparameters, and the sites of the terms that come after it in the model.
    """

    predictor: LinearPredictor
    unit: Tensor  # per entry of its part of b: the value that the entry 1 stands for
    hyperparameters: tuple[Hyperparameter, ...] = ()
    level: Tensor | float = 0.0  # its effect where b is zero

    # The term in Pyro

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The values that its effect reads."""
        raise NotImplementedError

    @property
    def latents(self) -> tuple[Parameter, ...]:
        """The sites of Pyro's that its part of b gives."""
        return self.parameters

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

    def effect(self, sites: Sites, X: Any) -> Tensor:
        """What it adds to its linear predictor (…, row). X is a tensor or `SparseRows`."""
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

    def columns(self, ones: Tensor, X: Tensor, centre: Tensor) -> dict[int | None, Tensor]:
        """What multiplies its part of b, by the position of each linear predictor that this reaches.

        [ones, X] holds rows of [1, its predictor's columns − centre], or linear combinations of such.
        """
        return {}

    def priors(self, place: Place) -> list[LinearPrior[Any]]:
        """The same priors as in `sample`, on b."""
        return []

    @property
    def entry_names(self) -> list[str]:
        """For messages."""
        names = [
            repr(title) if each.plate else f"the {title}" for each in self.parameters for title in each.entry_titles
        ]
        return names[: len(self.unit)]

    def combinations(self, place: Place) -> list[Combinations]:
        """What a guide must get right beside its entries."""
        return []


def linear_predictors(terms: Sequence[Term], sites: Sites, X: Any, offset: Tensor | None = None) -> list[Tensor]:
    """Each η (…, row). `offset` is the main one's."""
    effects: dict[LinearPredictor, list[Tensor]] = {term.predictor: [] for term in terms}
    for term in reversed(terms):
        effects[term.predictor].append(term.effect(sites, X))

    of_baseline = [-effect for predictor, own in effects.items() if predictor.position is None for effect in own]
    etas = []
    for predictor, own in effects.items():
        if predictor.offset is not None:
            own.append(X[:, predictor.offset])
        if predictor.position == 0 and offset is not None:
            own.append(offset)
        if predictor.position is not None:
            etas.append(total(own + of_baseline))
    return etas
