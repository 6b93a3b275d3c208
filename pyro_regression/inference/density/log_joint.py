"""The log joint density over (b, θ), and its second-order expansion under a guide."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data import Moments, Source
from pyro_regression.inference.density.expectation import Derivatives, Grid
from pyro_regression.inference.density.likelihood import Accuracy, Likelihood
from pyro_regression.inference.density.log_prior import GridOver, LogPrior
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Hyperparameters, Model
from pyro_regression.model.terms import EntryPrior
from pyro_regression.tensors import total

NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2


@dataclass(frozen=True)
class Expansion:
    """The means, under a guide, of a log density, of its gradient, and of its negated Hessian."""

    value: Tensor
    gradient: Tensor
    hessian: Hessian

    def __add__(self, other: Self) -> Self:
        return type(self)(self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian)

    def is_finite(self) -> bool:
        parts = self.value, self.gradient, self.hessian.core, self.hessian.hyper
        return math.isfinite(total([part.sum() for part in parts]))


@dataclass(frozen=True, eq=False)
class LogJoint:
    """The unnormalised posterior. It never changes: a method that alters it returns another."""

    rows: Source
    moments: Moments
    likelihood: Likelihood
    prior: LogPrior

    @classmethod
    def of(
        cls,
        model: Model,
        rows: Source,
        moments: Moments,
        *,
        residual_floor: float = 0.0,
        dtype: torch.dtype = torch.float64,
    ) -> Self:
        return cls(rows, moments, Likelihood.of(model, rows, moments, dtype), LogPrior.of(model, residual_floor))

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.model.layout.hyperparameters

    @property
    def size(self) -> int:
        """Of b."""
        return self.prior.size

    @property
    def row_count(self) -> int:
        """The rows that a pass visits."""
        return len(self.likelihood.design)

    @cached_property
    def hessian_basis(self) -> Tensor:
        """The likelihood's rows, and then those that have priors."""
        return torch.cat([self.likelihood.basis, *(prior.row for prior in self.prior.on_rows)])

    def with_accuracy(self, accuracy: Accuracy) -> Self:
        return replace(self, likelihood=replace(self.likelihood, accuracy=accuracy))

    def for_a_map(self) -> Self:
        """With its density at a point in the user's units."""
        return replace(self, prior=replace(self.prior, is_interior=False)) if self.prior.is_interior else self

    def log_prob(self, b: Tensor, theta: Tensor) -> Tensor:
        """At a batch of points, up to a constant. It can be differentiated once."""
        theta = theta[:, None]
        sites = self.hyperparameters.constrain(theta)
        return total([self.likelihood.log_prob(b, sites), *self.prior.log_probs(b, theta, sites)])

    def expand(self, loc: Tensor, factor: JointFactor | None) -> tuple[Expansion, Accuracy]:
        """Under a Normal, the value is the ELBO. At a point, it is the log density in the user's units.

        Also returns the accuracy that this guide calls for, which may be higher than the one that was used.
        """
        likelihood, prior, accuracy = self.expand_parts(loc, factor)
        expansion, layout = likelihood + prior, self.model.layout
        value = expansion.value + layout.log_det
        if factor is not None:  # add the entropy, in the user's units
            value = value + factor.log_det() + len(loc) * NORMAL_ENTROPY + layout.log_volume()
        return replace(expansion, value=value), accuracy

    def expand_parts(self, loc: Tensor, factor: JointFactor | None) -> tuple[Expansion, Expansion, Accuracy]:
        """The log likelihood's expansion and the log prior's."""

        @cache
        def grid_over(*names: str) -> Grid:
            return Grid.over([self.hyperparameters.names.index(name) for name in names], loc, self.size, factor)

        b = loc[: self.size]
        grid = grid_over(*self.likelihood.hyperparameters.names)
        by_u, accuracy = self.likelihood.differentiate(b, factor, grid)
        return self.lifted(by_u, grid.selection), self._expand_prior(b, factor, grid_over), accuracy

    def lifted(self, by_u: Derivatives, selection: Tensor) -> Expansion:
        """The likelihood's derivatives by (b, θ). `selection` picks its own entries of θ."""
        basis = self.likelihood.basis
        hessian = Hessian(
            basis=self.hessian_basis,
            core=pad(by_u.hessian, (0, len(self.prior.on_rows)) * 2),
            diagonal=basis.new_zeros(self.size),
            cross=basis.T @ by_u.cross_hessian @ selection,
            hyper=selection.T @ by_u.theta_hessian @ selection,
        )
        gradient = torch.cat([by_u.gradient @ basis, by_u.theta_gradient @ selection])
        return Expansion(by_u.value, gradient, hessian)

    def _expand_prior(self, b: Tensor, factor: JointFactor | None, grid_over: GridOver) -> Expansion:
        count = len(self.hyperparameters)
        normals = self.prior.fixed_normals
        value, gradient = normals.expected_log_prob(b, factor), pad(normals.gradient(b), (0, count))
        row_weights, diagonal = pad(normals.weights, (len(self.likelihood.basis), 0)), normals.precisions.clone()
        cross, hyper = b.new_zeros(self.size, count), b.new_zeros(count, count)
        for prior, grid, found in self.prior.differentiate(b, factor, grid_over):
            value += found.value
            if len(grid.selection):
                gradient[self.size :] += found.theta_gradient @ grid.selection
                hyper += grid.selection.T @ found.theta_hessian @ grid.selection
            if prior is None:
                continue
            prior.add_transposed(gradient[: self.size], found.gradient[0])
            if len(grid.selection):
                prior.add_transposed(cross.T, grid.selection.T @ found.cross_hessian[0].T)
            if isinstance(prior, EntryPrior):
                diagonal[prior.entries] = found.hessian[0, 0].clamp(min=0) * prior.unit.square()
            else:
                row_weights[len(self.likelihood.basis) + self.prior.on_rows.index(prior)] = found.hessian[0, 0, 0]
        return Expansion(value, gradient, Hessian(self.hessian_basis, row_weights.diag(), diagonal, cross, hyper))
