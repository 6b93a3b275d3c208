"""The log likelihood, as a sum over blocks of rows.

All of a row's linear predictors share the design's Z. Each is  ηₖ = Z cₖ + shifts + offset,  and side by side

    c = lift · u + base,      u = basis · b.

Derivatives are taken by u, since Zᵀ W Z is small and well-conditioned. `lift` is orthonormal, and leaves out the
columns of Z that a predictor does not use: along those, the Hessian may be indefinite even at a maximum.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.data import Block, Moments, Source
from pyro_regression.data.designs import Design, ReducedDesign, choose_design
from pyro_regression.data.products import Covariance, Products
from pyro_regression.inference.density.expectation import LEAST_VARIANCE, Derivatives, Grid, differentiate, gradients
from pyro_regression.inference.density.row_expectation import expected_log_probs, row_rule
from pyro_regression.linalg import stacks
from pyro_regression.linalg.dense import eye, symmetric, worst_inflation
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.quadrature import quadrature_order
from pyro_regression.model import Hyperparameters, Model, Sites
from pyro_regression.randomness import generator_from, randn

WIDEST_ROW = 5  # times a typical row's sd of the linear predictor, which is about √(columns / rows)
HIGHEST_FIRST_ORDER = 6  # of the quadrature. A guide that needs more says so after its first pass
SOFT_MAXIMUM = 16  # the power whose sum stands in for the largest variance, since only sums cross between ranks
SINGLE_FLOAT_INFLATION = 1e3  # beyond this, single floats no longer leave the sds right to a thousandth
# In one Hessian. Below the first, single floats would save nothing. Above the second they are used unasked: they
# reach only the sds, since the gradient is always in doubles.
FEW_PRODUCTS, MANY_PRODUCTS = 1e6, 3e8
PROBES = 32  # random sums that stand for the columns of a large factor
COARSER = 2  # times the sd that an order serves, with several linear predictors, whose orders multiply
# A share of a linear predictor's mean variance, which keeps each row's covariance clear of rounding.
JITTER = {torch.float64: 1e-10, torch.float32: 1e-4}


class Accuracy(NamedTuple):
    """How finely the expansion is computed. Two values of the ELBO can be compared only at one accuracy."""

    orders: tuple[int, ...]  # of each row's quadrature, for each linear predictor
    dtype: torch.dtype  # of the products that cost the square of the columns


@dataclass(frozen=True, eq=False)
class Likelihood:
    model: Model
    design: Design
    hyperparameters: Hyperparameters  # those that the rows see: the family's, and any shifts
    basis: Tensor  # (u, b)
    lift: Tensor | None  # (c, u), or None where u is c
    base: Tensor  # (c)
    accuracy: Accuracy
    weight: float = 1.0  # each row counts this many times, where the rows are a sample

    @classmethod
    def of(cls, model: Model, rows: Source, moments: Moments, dtype: torch.dtype) -> Self:
        layout = model.layout
        design = choose_design(rows, moments, model.family.least_squares)
        hyperparameters = layout.hyperparameters.subset([*model.free.names, *(term.site for term in layout.shifts)])
        by_predictor = layout.design(design.reconstruction, design.centre)
        lift, basis = _lift(by_predictor), by_predictor.flatten(0, 1)
        base = layout.base(design.reconstruction, design.centre) - design.reconstruction[:, 0] * design.y_shift

        products = len(design) * basis.shape[0] ** 2
        if products < FEW_PRODUCTS or isinstance(design, ReducedDesign):
            dtype = torch.float64
        elif products > MANY_PRODUCTS:
            dtype = torch.float32

        widest = WIDEST_ROW * (layout.size / len(by_predictor) / moments.count) ** 0.5
        widest /= 1 if len(by_predictor) == 1 else COARSER
        accuracy = Accuracy((min(quadrature_order(widest), HIGHEST_FIRST_ORDER),) * len(by_predictor), dtype)
        basis = basis if lift is None else lift.T @ basis
        return cls(model, design, hyperparameters, basis, lift, base.flatten(), accuracy)

    @property
    def shape(self) -> tuple[int, int]:
        """Of c: (predictor, column of Z)."""
        return len(self.accuracy.orders), len(self.design.reconstruction)

    @cached_property
    def whole_basis(self) -> Tensor:
        """(c, b)."""
        return self.basis if self.lift is None else self.lift @ self.basis

    @property
    def shift_basis(self) -> Tensor:
        """(u, shift): what each bounded intercept adds."""
        shifts = self.model.layout.shifts
        columns = self.basis.new_zeros(*self.shape, len(shifts))
        for at, term in enumerate(shifts):
            columns[term.predictor.position or 0, :, at] = self.design.reconstruction[:, 0]
        return columns.flatten(0, 1) if self.lift is None else self.lift.T @ columns.flatten(0, 1)

    def gram(self, weights: list[Tensor | float]) -> Tensor:
        """The Hessian by u, if every row had these weights for its linear predictors."""
        return self._by_u(torch.block_diag(*(self.design.gram * weight for weight in weights)))

    def blocks_of(self, hessian: Tensor) -> Tensor:
        """A Hessian by u, as (predictor, column of Z, predictor, column of Z)."""
        whole = hessian if self.lift is None else self.lift @ hessian @ self.lift.T
        return whole.reshape(*self.shape, *self.shape)

    def log_prob(self, b: Tensor, sites: Sites) -> Tensor:
        """At a batch of points. It can be differentiated once."""
        count, width = self.shape
        c = torch.addmm(self.base, b, self.whole_basis.T)
        if (block := self.design.only_block(len(b) * count)) is not None:
            return self._of_block(block, block.X.of_points(c.view(-1, width)).unflatten(0, (-1, count)), None, sites)

        # Autograd would keep every block in memory, so each is differentiated at once and only the tangent kept.
        names = self.hyperparameters.names
        inputs = [c, *(sites[name] for name in names)]
        points, *leaves = (x.detach() for x in inputs)
        own_sites = {name: leaf.requires_grad_() for name, leaf in zip(names, leaves, strict=True)}
        value = c.new_zeros(len(c))
        tangents = [torch.zeros_like(x) for x in inputs]
        with self.design.summing(value, *tangents):
            for block in self.design.blocks(len(c) * count):
                eta = block.X.of_points(points.view(-1, width)).requires_grad_()
                values = self._of_block(block, eta.unflatten(0, (-1, count)), None, own_sites)
                value += values.detach()
                if not values.requires_grad:
                    continue
                by_eta, *by_sites = gradients(values.sum(), [eta, *leaves])
                by_c = block.X.transpose_times(by_eta.T).T.reshape(c.shape)
                for tangent, part in zip(tangents, [by_c, *by_sites], strict=True):
                    tangent += part
        for tangent, x in zip(tangents, inputs, strict=True):
            value = value + torch.linalg.vecdot(tangent, x - x.detach())
        return value

    def differentiate(self, b: Tensor, factor: JointFactor | None, grid: Grid) -> tuple[Derivatives, Accuracy]:
        """The derivatives by u, whose Hessian is a full matrix, and the accuracy that this guide calls for."""
        basis, (_, width) = self.whole_basis, self.shape
        # The mean of c, and then how it moves with each entry of the grid's noise.
        points = torch.cat([(basis @ b + self.base)[None], (basis @ grid.loading).T]).view(-1, width)
        covariance = None
        if factor is not None:
            of_c = torch.cat([factor.conditional.transpose_times(basis), basis @ grid.residual], dim=1)
            covariance = Covariance(self._sketched(of_c))
        sums, widest = self._summed(points, covariance, grid)
        by_u = self._assembled(sums)

        orders, dtype = self.accuracy
        if factor is not None:
            orders = tuple(map(max, orders, self._orders_for(widest, grid)))
        if dtype != torch.float64 and not worst_inflation(by_u.hessian) < SINGLE_FLOAT_INFLATION:
            dtype = torch.float64
        return by_u, Accuracy(orders, dtype)

    def _summed(self, points: Tensor, covariance: Covariance | None, grid: Grid) -> tuple[Derivatives, Tensor]:
        """One pass: the derivatives by c, and about the largest variance of each linear predictor."""
        (count, width), entries = self.shape, len(self.hyperparameters)
        pairs = stacks.pairs(count, points.device)
        sums = Derivatives(
            value=points.new_zeros(()),
            gradient=points.new_zeros(count, width),
            hessian=points.new_zeros(pairs.shape[1], width, width),
            theta_gradient=points.new_zeros(entries),
            cross_hessian=points.new_zeros(count, width, entries),
            theta_hessian=points.new_zeros(entries, entries),
        )
        powers = points.new_zeros(count)
        row_nodes = 1 if covariance is None else len(row_rule(self.accuracy.orders, points.device)[1])
        numbers = count * max(len(grid.weights) * row_nodes, count)  # for each row
        with self.design.summing(*sums, powers):
            for block in self.design.blocks(numbers, self.accuracy.dtype):
                Z, of_rows = block.X, None
                if covariance is not None:
                    of_rows = self._row_covariances(Z, covariance)
                    powers += stacks.diagonal(of_rows).amax(1) ** SOFT_MAXIMUM
                at_points = Z.of_points(points).unflatten(0, (-1, count))
                rows = differentiate(partial(self._summand, block), at_points[0], of_rows, at_points[1:], grid)
                Z.add_grams(sums.hessian, rows.hessian[*pairs])
                sums.gradient.add_(Z.transpose_times(rows.gradient.T).T)
                for total, own in zip(sums.cross_hessian, rows.cross_hessian, strict=True) if entries else ():
                    total += Z.transpose_times(own)
                sums.value.add_(rows.value)
                sums.theta_gradient.add_(rows.theta_gradient)
                sums.theta_hessian.add_(rows.theta_hessian)
        return sums, powers ** (1 / SOFT_MAXIMUM)

    def _assembled(self, sums: Derivatives) -> Derivatives:
        """By u, from a pass's sums for each linear predictor and each pair of them."""
        count, width = self.shape
        pairs = stacks.pairs(count, sums.hessian.device)
        blocks = sums.hessian.new_empty(count, count, width, width)
        blocks[*pairs] = blocks[*pairs.flip(0)] = symmetric(sums.hessian)
        hessian = self._by_u(blocks.transpose(1, 2).reshape(count * width, -1))
        gradient, cross_hessian = sums.gradient.flatten(), sums.cross_hessian.flatten(0, 1)
        if self.lift is not None:
            gradient, cross_hessian = gradient @ self.lift, self.lift.T @ cross_hessian
        return sums._replace(gradient=gradient, hessian=hessian, cross_hessian=cross_hessian)

    def _by_u(self, hessian: Tensor) -> Tensor:
        return hessian if self.lift is None else self.lift.T @ hessian @ self.lift

    def _sketched(self, factor: Tensor) -> Tensor:
        """Of a large model whose rows are all narrow, a few random sums of the factor's columns (Hutchinson 1989).

        Each row's variance is then right on average, and only those averages reach the guide. A mean moves by about
        √(2 · `guide_error` / `PROBES`) sds.
        """
        (count, width), size = self.shape, factor.shape[1]
        is_large = len(self.design) * width**2 > MANY_PRODUCTS and len(self.design) > width and size > 2 * PROBES
        if not is_large or count > 1 or max(self.accuracy.orders) > HIGHEST_FIRST_ORDER:
            return factor
        signs = randn(size, PROBES, generator=generator_from(0, factor.device)).sign()
        return factor @ signs / PROBES**0.5

    def _row_covariances(self, Z: Products, covariance: Covariance) -> Tensor:
        """The lower triangles (predictor, predictor, row), where c has this covariance."""
        count, _ = self.shape
        if count == 1:
            return Z.variances(covariance).clamp(min=LEAST_VARIANCE)[None, None]
        pairs = stacks.pairs(count, covariance.factor.device)
        blocks = covariance.matrix.view(*self.shape, *self.shape).transpose(1, 2)[*pairs]
        forms = Z.quadratic_forms(symmetric(blocks))
        lower = blocks.new_zeros(count, count, forms.shape[1]).index_put_((*pairs,), forms)
        variances = stacks.diagonal(lower)
        variances += JITTER[self.accuracy.dtype] * variances.mean(1, keepdim=True) + LEAST_VARIANCE
        return lower

    def _orders_for(self, variances: Tensor, grid: Grid) -> list[int]:
        """The nodes that linear predictors of these variances need."""
        if self.model.family.least_squares:  # its expectation is in closed form
            return [0]
        widths = self.model.feature_widths(self.hyperparameters.constrain(grid.weights @ grid.theta))
        sds = variances.sqrt() if len(widths) == 1 else variances.sqrt() / COARSER
        return [quadrature_order(float(sd / width)) for sd, width in zip(sds, widths, strict=True)]

    def _summand(self, block: Block, eta: Tensor, covariance: Tensor | None, theta: Tensor) -> Tensor:
        return self._of_block(block, eta, covariance, self.hyperparameters.constrain(theta[:, None]))

    def _of_block(self, block: Block, eta: Tensor, covariance: Tensor | None, sites: Sites) -> Tensor:
        """For each point of `eta` (point, predictor, row), which is Z c."""
        etas = stacks.entries(eta)
        for term in self.model.layout.shifts:
            ones = block.X.times(self.design.reconstruction[:, 0])
            etas[term.predictor.position or 0] = etas[term.predictor.position or 0] + sites[term.site] * ones
        if block.offset is not None:
            etas[0] = etas[0] + block.offset

        if covariance is None:
            rows = self.model.distribution(etas, sites, block.conditions).log_prob(block.y)
        else:
            rows = expected_log_probs(self.model, block, sites, (etas, covariance), self.accuracy.orders)
        value = rows.sum(-1) if block.weights is None else rows @ block.weights
        return value if self.weight == 1 else value * self.weight


def _lift(by_predictor: Tensor) -> Tensor | None:
    """For the basis (predictor, column of Z, b)."""
    if len(by_predictor) == 1:
        return None
    used = [basis[:, basis.any(0)] for basis in by_predictor]
    if all(each.shape[1] >= len(each) for each in used):
        return None
    spans = [torch.linalg.qr(each).Q if each.shape[1] < len(each) else eye(len(each), each) for each in used]
    return torch.block_diag(*spans)
