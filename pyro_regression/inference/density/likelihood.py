"""The log likelihood, as a sum over blocks of rows.

A block's linear predictors are  η = Z u + shifts + offset,  where  u = basis · b + base  has one entry for each column
of the design's Z. Derivatives are taken by u, since Zᵀ W Z is small and well-conditioned.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.data import Block, Moments, Source
from pyro_regression.data.designs import Design, choose_design
from pyro_regression.data.products import Covariance
from pyro_regression.inference.density.expectation import Derivatives, Grid, differentiate, gradients
from pyro_regression.linalg.dense import worst_inflation
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.quadrature import quadrature_order
from pyro_regression.model import Hyperparameters, Model, Sites

WIDEST_ROW = 5  # times a typical row's sd of the linear predictor, which is about √(columns / rows)
HIGHEST_FIRST_ORDER = 6  # of the quadrature. A guide that needs more says so after its first pass
SOFT_MAXIMUM = 16  # the power whose sum stands in for the largest variance, since only sums cross between ranks
SINGLE_FLOAT_INFLATION = 1e3  # beyond this, single floats no longer leave the sds right to a thousandth


class Accuracy(NamedTuple):
    """How finely the expansion is computed. Two values of the ELBO can be compared only at one accuracy."""

    order: int  # of each row's quadrature
    dtype: torch.dtype  # of the products that cost the square of the columns


@dataclass(frozen=True, eq=False)
class Likelihood:
    model: Model
    design: Design
    hyperparameters: Hyperparameters  # those that the rows see: the family's, and any shifts
    shifts: list[str]
    basis: Tensor  # (u, b)
    base: Tensor  # (u)
    accuracy: Accuracy
    weight: float = 1.0  # each row counts this many times, where the rows are a sample

    @classmethod
    def of(cls, model: Model, rows: Source, moments: Moments, dtype: torch.dtype) -> Self:
        layout = model.layout
        design = choose_design(rows, moments, model.family.least_squares)
        shifts = [each.name for each in layout.shifts]
        hyperparameters = layout.hyperparameters.subset([*model.free.names, *shifts])
        basis = layout.design(design.reconstruction, design.centre)
        base = design.reconstruction[:, 0] * (layout.level - design.y_shift)
        order = min(quadrature_order(WIDEST_ROW * (layout.size / moments.count) ** 0.5), HIGHEST_FIRST_ORDER)
        return cls(model, design, hyperparameters, shifts, basis, base, Accuracy(order, dtype))

    def log_prob(self, b: Tensor, sites: Sites) -> Tensor:
        """At a batch of points. It can be differentiated once."""
        u = torch.addmm(self.base, b, self.basis.T)
        if (block := self.design.only_block(len(b))) is not None:
            return self._of_block(block, block.X.of_points(u), None, sites)

        # Autograd would keep every block in memory, so each is differentiated at once and only the tangent kept.
        names = self.hyperparameters.names
        inputs = [u, *(sites[name] for name in names)]
        points, *leaves = (x.detach() for x in inputs)
        own_sites = {name: leaf.requires_grad_() for name, leaf in zip(names, leaves, strict=True)}
        value = u.new_zeros(len(u))
        tangents = [torch.zeros_like(x) for x in inputs]
        with self.design.summing(value, *tangents):
            for block in self.design.blocks(len(u)):
                eta = block.X.of_points(points).requires_grad_()
                values = self._of_block(block, eta, None, own_sites)
                by_eta, *by_sites = gradients(values.sum(), [eta, *leaves])
                value += values.detach()
                for tangent, part in zip(tangents, [block.X.transpose_times(by_eta.T).T, *by_sites], strict=True):
                    tangent += part
        for tangent, x in zip(tangents, inputs, strict=True):
            value = value + torch.linalg.vecdot(tangent, x - x.detach())
        return value

    def differentiate(self, b: Tensor, factor: JointFactor | None, grid: Grid) -> tuple[Derivatives, Accuracy]:
        """The derivatives by u, whose Hessian is a full matrix, and the accuracy that this guide calls for."""
        u = self.basis @ b + self.base
        loading = self.basis @ grid.loading
        covariance = None
        if factor is not None:
            parts = [factor.conditional.transpose_times(self.basis), self.basis @ grid.residual]
            covariance = Covariance(torch.cat(parts, dim=1))

        size, count = len(u), len(self.hyperparameters)
        shapes = [(), (size,), (size, size), (count,), (size, count), (count, count)]
        sums = Derivatives._make(map(u.new_zeros, shapes))
        widest = u.new_zeros(())
        with self.design.summing(*sums, widest):
            for block in self.design.blocks(len(grid.weights) * self.accuracy.order, self.accuracy.dtype):
                Z, variance = block.X, None
                if covariance is not None:
                    variance = Z.variances(covariance)
                    widest += variance.max() ** SOFT_MAXIMUM
                rows = differentiate(partial(self._summand, block), Z.times(u), variance, Z.times(loading), grid)
                Z.add_gram(sums.hessian, rows.hessian)
                sums.gradient.add_(Z.transpose_times(rows.gradient))
                sums.cross_hessian.add_(Z.transpose_times(rows.cross_hessian))
                sums.value.add_(rows.value)
                sums.theta_gradient.add_(rows.theta_gradient)
                sums.theta_hessian.add_(rows.theta_hessian)
        sums = sums._replace(hessian=(sums.hessian + sums.hessian.T) / 2)

        order, dtype = self.accuracy
        if factor is not None:
            order = max(order, self._order_for(widest ** (1 / SOFT_MAXIMUM), grid))
        if dtype != torch.float64 and not worst_inflation(sums.hessian) < SINGLE_FLOAT_INFLATION:
            dtype = torch.float64
        return sums, Accuracy(order, dtype)

    def _order_for(self, variance: Tensor, grid: Grid) -> int:
        """The nodes that a linear predictor of this variance needs."""
        family = self.model.family
        if family.least_squares:  # its expectation is in closed form
            return 0
        if family.link == "identity":  # the density's features are then as wide as the noise
            variance = variance * self.model.information(self.hyperparameters.constrain(grid.weights @ grid.theta))
        return quadrature_order(float(variance.sqrt()))

    def _summand(self, block: Block, eta: Tensor, variance: Tensor | None, theta: Tensor) -> Tensor:
        return self._of_block(block, eta, variance, self.hyperparameters.constrain(theta[:, None]))

    def _of_block(self, block: Block, eta: Tensor, variance: Tensor | None, sites: Sites) -> Tensor:
        """For each row of `eta` (point, row), which is Z u."""
        assert block.y is not None
        for name in self.shifts:
            eta = eta + sites[name] * block.X.times(self.design.reconstruction[:, 0])  # Z's column of ones
        if block.offset is not None:
            eta = eta + block.offset
        family, parameters = self.model.family, self.model.parameters(sites, block.trials)
        if variance is None:
            rows = family.distribution(eta, **parameters).log_prob(block.y)
        else:
            rows = family.expected_log_prob(block.y, eta, variance, self.accuracy.order, **parameters)
        value = rows.sum(-1) if block.weights is None else rows @ block.weights
        return value if self.weight == 1 else value * self.weight
