"""The likelihood as a sum over blocks of rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor

from pyro_regression.data import Block, Moments, Rows, Source
from pyro_regression.data.designs import Covariance, Dense, Identity, designs
from pyro_regression.data.source import block_rows
from pyro_regression.inference.derivatives import Derivatives, Grid, differentiate, gradients
from pyro_regression.model import Model
from pyro_regression.numerics import eye, preconditioner, quadrature_order, with_ones, worst_inflation

KEPT_NUMBERS = 2**22  # a design up to this size is centred once and kept


class Likelihood:
    """log p(y | b, θ), where a block's linear predictors are block.X · u + offset and u = basis · b + base.

    Whatever is ill-conditioned or wide in the design is moved into `basis`, so that the curvature
    in u is a small matrix that is safe to form.
    """

    def __init__(self, model: Model, rows: Source, moments: Moments, precision: torch.dtype) -> None:
        self.model, self.rows, self.precision, self.centre = model, rows, precision, moments.mean[:-1]
        # Quadrature nodes per row. It rises when a guide proves too wide for it.
        self.order = min(quadrature_order(5 * (model.coordinates.linear_size / moments.count) ** 0.5), 6)
        self.stands_for = 1.0  # each row counts this many times, where the rows are a sample
        self.preconditioner: Tensor | None = None
        self.kept: Block | None = None  # the rows, where they are few enough to hold ready
        level, width, root = model.coordinates.level, len(self.centre) + 1, moments.root[:, :-1]

        if model.family.least_squares:
            # These few rows have the Gram matrix and total weight of the data, and so the same likelihood.
            weight = moments.count / len(root)
            matrix, y = root / weight**0.5, moments.root[:, -1] / weight**0.5
            weights = torch.full_like(y, weight)
            self.kept, level = Block(Identity(), y, weights), level - moments.mean[-1]
        elif len(rows) <= width:
            block = rows.whole(model.device)
            matrix, self.kept = with_ones(block.X, self.centre), block._replace(X=Identity())
            weights = torch.ones_like(matrix[:, 0]) if block.weights is None else block.weights
        elif rows.is_sparse:  # a mean would fill its columns, and a preconditioner its rows
            matrix, self.centre = eye(width, root), moments.shift[:-1]
            root = root + root[:, :1] * torch.nn.functional.pad(moments.mean[:-1] - self.centre, (1, 0))
        else:
            self.preconditioner, matrix, _ = preconditioner(root.T @ root) or (None, eye(width, root), 0)
            root = root if self.preconditioner is None else root @ self.preconditioner
            if isinstance(rows, Rows) and len(rows) * width <= KEPT_NUMBERS:
                (block,) = self._designs(rows.whole(model.device))
                self.kept = block._replace(X=Dense(block.X.matrix.T.contiguous().T))  # by columns: faster for HMC
        self._is_identity = self.kept is not None and isinstance(self.kept.X, Identity)
        self.gram = weights.diag() if self._is_identity else root.T @ root  # of all the blocks' X, weighted
        self.lift = matrix[:, 0]  # what a unit of intercept adds to u
        self.basis, self.base = model.coordinates.design(matrix, self.centre), self.lift * level

    def __len__(self) -> int:
        """The number of rows that a pass visits."""
        return len(self.rows if self.kept is None else self.kept.y)  # type: ignore[arg-type]

    def log_prob(self, u: Tensor, theta: Tensor) -> Tensor:
        """The log likelihood at each of a batch of points. It can be differentiated once."""
        if self.kept is not None and self._is_one_block(len(u)):
            return self._log_prob(self.kept, u if self._is_identity else u @ self.kept.X.matrix.T, None, theta)
        # Autograd would keep every block in memory, so each is differentiated at once and only the tangent kept.
        value, by_u, by_theta = u.new_zeros(len(u)), torch.zeros_like(u), torch.zeros_like(theta)
        points, hyper = u.detach().T.contiguous(), theta.detach().requires_grad_()
        with self._summing(value, by_u, by_theta):
            for block in self._blocks(len(u)):
                eta = block.X.times(points).T.requires_grad_()
                values = self._log_prob(block, eta, None, hyper)
                slope, hyper_slope = gradients(values.sum(), [eta, hyper])
                value += values.detach()
                by_u += block.X.transpose_times(slope.T).T
                by_theta += hyper_slope
        return value + torch.linalg.vecdot(by_u, u - u.detach()) + torch.linalg.vecdot(by_theta, theta - theta.detach())

    def differentiate(self, u: Tensor, root: Tensor | None, loading: Tensor, grid: Grid) -> Derivatives:
        """Expected derivatives by u and θ, where u varies by root · rootᵀ and by `loading` with θ's noise.

        The curvature by u is a full matrix.
        """
        size, count, covariance = len(u), grid.theta.shape[1], None if root is None else Covariance(root)
        shapes = [(), (size,), (size, size), (count,), (size, count), (count, count)]
        totals, peaks = Derivatives._make(map(u.new_zeros, shapes)), u.new_zeros(())
        with self._summing(*totals, peaks):
            for block in self._blocks(len(grid.weights) * self.order):
                X, variance = block.X, None if covariance is None else block.X.variances(covariance)
                if variance is not None:
                    peaks += variance.max() ** 16  # a sum that stands in for the maximum
                rows = differentiate(partial(self._log_prob, block), X.times(u), variance, X.times(loading), grid)
                X.add_gram(totals.curvature, rows.curvature)
                totals.slope.add_(X.transpose_times(rows.slope))
                totals.cross.add_(X.transpose_times(rows.cross))
                for name in ("value", "hyper_slope", "corner"):
                    getattr(totals, name).add_(getattr(rows, name))
        totals = totals._replace(curvature=(totals.curvature + totals.curvature.T) / 2)

        order = self.order if root is None else max(self.order, self._order_for(peaks ** (1 / 16), grid))
        # Single precision serves only while it leaves the sds right to a thousandth.
        is_enough = self.precision == torch.float64 or worst_inflation(totals.curvature) < 1e3
        if order > self.order or not is_enough:
            self.order, self.precision = order, self.precision if is_enough else torch.float64
            return self.differentiate(u, root, loading, grid)
        return totals

    def _order_for(self, variance: Tensor, grid: Grid) -> int:
        family = self.model.family
        if family.least_squares:
            return 0
        if family.link == "identity":
            sites = self.model.coordinates.hyperparameters(grid.weights @ grid.theta)
            variance = variance * family.information(**self.model.parameters(sites))
        return quadrature_order(float(variance.sqrt()))

    def _log_prob(self, block: Block, eta: Tensor, variance: Tensor | None, theta: Tensor) -> Tensor:
        assert block.y is not None
        family, sites = self.model.family, self.model.coordinates.hyperparameters(theta[:, None])
        if "intercept" in sites:
            eta = eta + sites["intercept"] * block.X.times(self.lift)
        if block.offset is not None:
            eta = eta + block.offset
        parameters = self.model.parameters(sites, block.trials)
        if variance is None:
            rows = family.distribution(eta, **parameters).log_prob(block.y)
        else:
            rows = family.expected_log_prob(block.y, eta, variance, self.order, **parameters)
        total = rows.sum(-1) if block.weights is None else rows @ block.weights
        return total if self.stands_for == 1 else total * self.stands_for

    def _summing(self, *totals: Tensor) -> AbstractContextManager[None]:
        return self.rows.summing(*totals) if self.kept is None else nullcontext()

    def _blocks(self, width: int) -> Iterator[Block]:
        if self.kept is None:
            for block in self.rows.blocks(self.model.device, width, sparse=self.rows.is_sparse):
                yield from self._designs(block)
        elif self._is_one_block(width):
            yield self.kept
        else:
            size = block_rows(self.model.device, len(self.basis) + width)
            rows = self.kept._replace(X=self.kept.X.matrix)
            for start in range(0, len(self), size):
                block = rows.rows(slice(start, start + size))
                yield block._replace(X=Dense(block.X))

    def _is_one_block(self, width: int) -> bool:
        return self._is_identity or block_rows(self.model.device, len(self.basis) + width) >= len(self)

    def _designs(self, block: Block) -> Iterator[Block]:
        for part in designs(block, self.centre, None, self.precision):
            if self.preconditioner is not None:
                part = part._replace(X=Dense(part.X.times(self.preconditioner), self.precision))
            yield part
