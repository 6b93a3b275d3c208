"""A term's prior as the runner takes it: a density on values that are linear in b."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from pyro_regression.linalg.factors import Factor
from pyro_regression.model.hyperparameters import Sites
from pyro_regression.model.terms.densities import Density, LocationScale

SomeDensity = TypeVar("SomeDensity", bound=Density)


@dataclass(frozen=True, eq=False)
class LinearPrior(Generic[SomeDensity]):
    """values = M · b + offset, and each is independent under `density`. b is the last dimension of an argument."""

    density: SomeDensity

    def times(self, b: Tensor) -> Tensor:
        """M · b."""
        raise NotImplementedError

    def values(self, b: Tensor) -> Tensor:
        return self.times(b)

    def variances(self, factor: Factor) -> Tensor:
        """Of the values, where b has this covariance factor."""
        raise NotImplementedError

    def add_transposed(self, total: Tensor, x: Tensor) -> None:
        """total += Mᵀ · x, which takes a derivative by the values to one by b."""
        raise NotImplementedError

    def log_prob(self, values: Tensor, sites: Sites) -> Tensor:
        return self.density.log_prob(values, sites).sum(-1)


@dataclass(frozen=True, eq=False)
class EntryPrior(LinearPrior[LocationScale]):
    """On entries of b, each in its unit. Its Hessian is diagonal."""

    entries: Tensor | slice
    unit: Tensor

    def __len__(self) -> int:
        return len(self.unit)

    @property
    def centre(self) -> Tensor:
        """The entries at which the density peaks."""
        return self.density.loc / self.unit

    def times(self, b: Tensor) -> Tensor:
        return b[..., self.entries] * self.unit

    def variances(self, factor: Factor) -> Tensor:
        return factor.variances()[self.entries] * self.unit.square()

    def add_transposed(self, total: Tensor, x: Tensor) -> None:
        total[..., self.entries] += x * self.unit

    def precisions(self, sites: Sites) -> Tensor:
        """One over the prior variance of each entry."""
        return self.density.precisions(sites) * self.unit.square()


@dataclass(frozen=True, eq=False)
class RowPrior(LinearPrior[Density]):
    """On the linear predictor of one made-up row. Its Hessian has rank one, like that of a row of the data."""

    row: Tensor  # (1, b)
    offset: Tensor
    entry: int  # of the intercept in b

    def times(self, b: Tensor) -> Tensor:
        return b @ self.row.T

    def values(self, b: Tensor) -> Tensor:
        return self.times(b) + self.offset

    def variances(self, factor: Factor) -> Tensor:
        return factor.transpose_times(self.row).square().sum(1)

    def add_transposed(self, total: Tensor, x: Tensor) -> None:
        total += x @ self.row


def as_index(positions: Tensor) -> Tensor | slice:
    """Rising `positions`, as a slice if they are a run, which autograd takes several times faster."""
    first, last = int(positions[0]), int(positions[-1])
    return slice(first, last + 1) if last - first + 1 == len(positions) else positions
