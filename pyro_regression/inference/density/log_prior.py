"""The log prior over (b, θ): each term's densities, and those of the hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

from pyro_regression.inference.density.expectation import LEAST_VARIANCE, Derivatives, Grid, differentiate
from pyro_regression.inference.density.fixed_normals import FixedNormals, is_fixed_normal
from pyro_regression.linalg import stacks
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.model import Hyperparameters, Model, Sites
from pyro_regression.model.terms import EntryPrior, LinearPrior, LocationScale, RowPrior
from pyro_regression.tensors import total

SomePrior = TypeVar("SomePrior", bound=LinearPrior[Any])


class GridOver(Protocol):
    def __call__(self, *names: str) -> Grid: ...


class L1Terms(NamedTuple):
    """Σⱼ weightsⱼ · |xⱼ − centresⱼ|, where x is b with shear · b added to its entries `sheared`."""

    weights: Tensor
    centres: Tensor
    sheared: Tensor  # (intercept, b): rows of the identity for those that have such a term,
    shear: Tensor  # (intercept, b): since that lies along a combination of b


@dataclass(frozen=True, eq=False)
class LogPrior:
    model: Model
    size: int  # of b
    on_entries: tuple[EntryPrior, ...]
    on_rows: tuple[RowPrior, ...]
    residual_floor: float = 0.0  # is added to the residuals' norm, to keep the noise above zero in a perfect fit
    # Whether the density at a point is that of θ, with its Jacobian. Unlike a MAP, its mode is never at a boundary.
    is_interior: bool = False

    @classmethod
    def of(cls, model: Model, residual_floor: float) -> Self:
        priors = model.layout.priors()
        on_entries = tuple(prior for prior in priors if isinstance(prior, EntryPrior))
        on_rows = tuple(prior for prior in priors if isinstance(prior, RowPrior))
        if len(on_entries) + len(on_rows) < len(priors):
            raise NotImplementedError("A prior that is neither on entries nor on a row needs a Hessian of its own.")
        return cls(model, model.layout.size, on_entries, on_rows, residual_floor, model.family.has_boundary)

    @cached_property
    def proper(self) -> list[LinearPrior[Any]]:
        priors: list[LinearPrior[Any]] = [*self.on_rows, *self.on_entries]
        return [prior for prior in priors if not prior.density.is_flat]

    @cached_property
    def fixed_normals(self) -> FixedNormals:
        return FixedNormals.of(self.on_entries, self.on_rows, self.model.coefficients.unit.new_zeros(self.size))

    @cached_property
    def others(self) -> list[LinearPrior[Any]]:
        """The proper priors that are not among those."""
        return [prior for prior in self.proper if not is_fixed_normal(prior)]

    @property
    def has_flat_part(self) -> bool:
        return len(self.proper) < len(self.on_rows) + len(self.on_entries)

    @property
    def has_l1_terms(self) -> bool:
        return any(prior.density.has_l1_term for prior in self.proper)

    @property
    def learned_scales(self) -> dict[str, list[EntryPrior]]:
        """The priors that each learned scale applies to."""
        scales: dict[str, list[EntryPrior]] = {}
        for prior in self.on_entries:
            if prior.density.learned is not None:
                scales.setdefault(prior.density.learned, []).append(prior)
        return scales

    def widened(self, ratio: float) -> Self:
        """With every prior on b `ratio` times as wide."""

        def wider(prior: SomePrior) -> SomePrior:
            rough = prior.density.rough
            return replace(prior, density=replace(rough, scale=rough.scale * ratio))

        return replace(self, on_entries=tuple(map(wider, self.on_entries)), on_rows=tuple(map(wider, self.on_rows)))

    def log_probs(self, b: Tensor, theta: Tensor, sites: Sites) -> list[Tensor]:
        """The summands at a batch of points, with θ's log Jacobian. `theta` is (point, 1, θ)."""
        summands = [prior.log_prob(prior.values(b), sites) for prior in self.others]
        if len(self.others) < len(self.proper):
            summands.append(self.fixed_normals.log_prob(b))
        if of_theta := self._of_hyperparameters(self.model.layout.hyperparameters, theta, sites, with_jacobian=True):
            summands.append(total(of_theta)[:, 0])
        return summands

    def differentiate(
        self, b: Tensor, factor: JointFactor | None, grid_over: GridOver
    ) -> Iterator[tuple[LinearPrior[Any] | None, Grid, Derivatives]]:
        """Each summand but the fixed Normals, on a grid over its own hyperparameters. One without b has no prior."""
        everything = self.model.layout.hyperparameters
        for prior in self.others:
            own = everything.subset(prior.density.hyperparameters)
            grid = grid_over(*own.names)
            variance = None
            if factor is not None:
                variance = prior.variances(factor.conditional) + prior.times(grid.residual.T).square().sum(0)
                variance = variance.clamp(min=LEAST_VARIANCE)[None, None]
            summand = partial(_of_values, prior, own)
            loading = prior.times(grid.loading.T)[:, None]
            yield prior, grid, differentiate(summand, prior.values(b)[None], variance, loading, grid)

        family = self.model.free
        for own in [family, *(everything.subset([name]) for name in everything.names[len(family) :])]:
            if len(own):
                grid = grid_over(*own.names)
                summand = partial(self._hyperprior_summand, own, factor is not None or self.is_interior)
                yield (
                    None,
                    grid,
                    differentiate(summand, b[None, :0], b[None, None, :0], grid.loading.T[:, None, :0], grid),
                )

    def precisions(self, theta: Tensor) -> Tensor:
        """One over the prior variance of each entry of b, or zero where it has no prior of its own."""
        sites = self.model.layout.hyperparameters.constrain(theta)
        precisions = theta.new_zeros(self.size)
        for prior in self.on_entries:
            precisions[prior.entries] = prior.precisions(sites)
        return precisions

    def centres(self) -> Tensor:
        """Where the prior on each entry of b peaks, or zero where it has none of its own."""
        centres = self.model.coefficients.unit.new_zeros(self.size)
        for prior in self.on_entries:
            centres[prior.entries] = prior.centre
        return centres

    def l1_terms(self, theta: Tensor) -> L1Terms:
        sites = self.model.layout.hyperparameters.constrain(theta)
        with_l1 = [each for each in self.on_rows if each.density.has_l1_term]
        sheared, shear = theta.new_zeros(2, len(with_l1), self.size)
        terms = L1Terms(theta.new_zeros(self.size), self.centres(), sheared, shear)
        for prior in self.on_entries:
            terms.weights[prior.entries] = prior.density.l1_weights(sites) * prior.unit
        for at, on_row in enumerate(with_l1):
            assert isinstance(on_row.density, LocationScale)
            (row,), entry = on_row.row, on_row.entry
            terms.weights[entry] = on_row.density.l1_weights(sites) * row[entry]
            terms.centres[entry] = (on_row.density.loc - on_row.offset) / row[entry]
            sheared[at, entry] = 1
            shear[at] = row / row[entry] - sheared[at]
        return terms

    def _hyperprior_summand(
        self, own: Hyperparameters, with_jacobian: bool, values: Tensor, variance: Tensor | None, theta: Tensor
    ) -> Tensor:
        summands = self._of_hyperparameters(own, theta, own.constrain(theta), with_jacobian)
        return total(summands) if summands else theta.new_zeros(len(theta))

    def _of_hyperparameters(
        self, own: Hyperparameters, theta: Tensor, sites: Sites, with_jacobian: bool
    ) -> list[Tensor]:
        """A MAP is the mode in the user's units, and so has no Jacobian."""
        summands = own.log_priors(sites)
        if with_jacobian:
            summands += own.log_jacobians(theta, sites)
        if self.residual_floor and set(self.model.free.names) <= set(own.names):
            summands.append(theta.new_tensor(-(self.residual_floor**2) / 2) * self.model.information(sites))
        return summands


def _of_values(
    prior: LinearPrior[Any], own: Hyperparameters, values: Tensor, variance: Tensor | None, theta: Tensor
) -> Tensor:
    sites = own.constrain(theta[:, None])
    (values,) = stacks.entries(values)
    if variance is not None:
        return prior.density.expected_log_prob(values, variance[0, 0], sites).sum(-1)
    # At a point an L1 term counts in the value but not in the derivatives: the step treats it exactly.
    return prior.density.log_prob_without_l1_gradient(values, sites).sum(-1)
