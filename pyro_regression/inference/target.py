"""The model's log density in the guides' coordinates, and its expansion under a guide."""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pyro_regression.data import Moments, Source
from pyro_regression.guides import Spread
from pyro_regression.inference.curvature import Curvature
from pyro_regression.inference.derivatives import Derivatives, Grid, differentiate
from pyro_regression.inference.likelihood import Likelihood
from pyro_regression.inference.log_prior import LogPrior
from pyro_regression.model import Model


@dataclass(frozen=True)
class Expansion:
    """A log density's mean, mean gradient and mean curvature under a guide."""

    value: Tensor
    gradient: Tensor
    curvature: Curvature

    def __add__(self, other: Self) -> Self:
        curvature = self.curvature.blend(1, other.curvature, 1)
        return type(self)(self.value + other.value, self.gradient + other.gradient, curvature)


class Target:
    """The unnormalised posterior over (b, θ).

    Each row, each coefficient's prior and the intercept's prior sees b through one linear predictor.
    """

    def __init__(
        self,
        model: Model,
        rows: Source,
        moments: Moments,
        least_residual: float = 0.0,
        precision: torch.dtype = torch.float64,
    ) -> None:
        self.model, self.moments = model, moments
        self.coordinates = model.coordinates
        self.size = model.coordinates.linear_size
        self.likelihood = Likelihood(model, rows, moments, precision)
        self.first = int(self.coordinates.has_intercept)  # where the coefficients start in b
        self.intercept_row = self.coordinates.intercept_row(model.anchor)[: self.first]
        self.basis = torch.cat([self.likelihood.basis, self.intercept_row])
        self.prior = LogPrior(model, least_residual)

    def rescaled(self, factor: float) -> Self:
        """The same rows, with the coefficients' priors `factor` times as wide."""
        target, prior = copy(self), self.model.coef_prior
        target.model = replace(self.model, coef_prior=replace(prior, scale=prior.scale * factor))
        target.prior = LogPrior(target.model, self.prior.least_residual)
        return target

    def log_prob(self, b: Tensor, theta: Tensor) -> Tensor:
        """The log density at a batch of points. It can be differentiated once."""
        u = torch.addmm(self.likelihood.base, b, self.likelihood.basis.T)
        intercept, coef = torch.addmm(self.coordinates.level, b, self.intercept_row.T), self.coordinates.coef(b)
        sites = self.coordinates.hyperparameters(theta)
        prior = self.prior.at(intercept, coef, sites)
        return self.likelihood.log_prob(u, theta) + prior + self.coordinates.log_jacobian(theta, sites)

    def expand(self, loc: Tensor, spread: Spread | None) -> Expansion:
        """The expansion under a Normal, whose value is then the ELBO, or at a point in the user's units."""
        likelihood, prior = self.expand_parts(loc, spread)
        total = likelihood + prior
        if spread is None:
            return total
        entropy = spread.log_det() + len(loc) * math.log(2 * math.pi * math.e) / 2
        return Expansion(total.value + entropy, total.gradient, total.curvature)

    def expand_parts(self, loc: Tensor, spread: Spread | None) -> tuple[Expansion, Expansion]:
        """The expansions of the log likelihood and of the log prior."""
        b, basis = loc[: self.size], self.likelihood.basis
        root = variance = None
        if spread is None:
            grid, loading = Grid.over(loc[self.size :], None), b.new_zeros(self.size, 0)
        else:
            grid, loading = Grid.over(loc[self.size :], spread.tail[self.size :]), spread.tail[: self.size]
            root = spread.scale.transpose_times(basis)
            variance = spread.scale.variances() * self.coordinates.unit**2
            variance[: self.first] = spread.scale.transpose_times(self.intercept_row).square().sum(1)
        rows = self.likelihood.differentiate(basis @ b + self.likelihood.base, root, basis @ loading, grid)
        mean = self._predictors(b, self.coordinates.level)
        priors = differentiate(self.prior.terms, mean, variance, self._predictors(loading.T).T, grid)
        return self._from_rows(rows), self._from_priors(priors)

    @property
    def names(self) -> list[str]:
        """Of the entries of `reported`, for messages."""
        intercept = ["the intercept"] * self.first
        return [*intercept, *map(repr, self.model.features), *self.coordinates.transforms, *intercept]

    def reported(self, z: Tensor) -> Tensor:
        """The entries of (b, θ) and, last, the combination that is the reported intercept, up to their units."""
        return torch.cat([z, z @ self._reported_intercept.T], dim=-1)

    def variances(self, spread: Spread) -> Tensor:
        """Of the entries of `reported`."""
        return torch.cat([spread.variances(), spread.transpose_times(self._reported_intercept).square().sum(1)])

    @cached_property
    def _reported_intercept(self) -> Tensor:
        row = self.coordinates.intercept_row(torch.zeros_like(self.model.anchor))[: self.first]
        return torch.nn.functional.pad(row, (0, len(self.coordinates.transforms)))

    def _predictors(self, b: Tensor, level: Tensor | float = 0.0) -> Tensor:
        return torch.cat([b @ self.intercept_row.T + level, self.coordinates.coef(b)], dim=-1)

    def _from_rows(self, rows: Derivatives) -> Expansion:
        basis = self.likelihood.basis
        core = torch.block_diag(rows.curvature, basis.new_zeros(self.first, self.first))
        curvature = Curvature(self.basis, core, basis.new_zeros(self.size), basis.T @ rows.cross, rows.corner)
        return Expansion(rows.value, torch.cat([rows.slope @ basis, rows.hyper_slope]), curvature)

    def _from_priors(self, priors: Derivatives) -> Expansion:
        first, unit = self.first, self.coordinates.unit

        def by_b(x: Tensor) -> Tensor:
            return self.prior.padded(x[..., first:]) * unit + x[..., :first] @ self.intercept_row

        core = torch.cat([torch.zeros_like(self.likelihood.base), priors.curvature[:first]]).diag()
        diagonal = self.prior.padded(priors.curvature[first:].clamp(min=0)) * unit**2
        curvature = Curvature(self.basis, core, diagonal, by_b(priors.cross.T).T, priors.corner)
        return Expansion(priors.value, torch.cat([by_b(priors.slope), priors.hyper_slope]), curvature)
