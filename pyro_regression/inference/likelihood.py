"""The likelihood as a sum over blocks of rows."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pyro_regression.data import Block, Moments, Rows
from pyro_regression.data.rows import block_rows
from pyro_regression.inference.derivatives import Derivatives, Grid, differentiate, gradients
from pyro_regression.model import Model
from pyro_regression.numerics import eye, preconditioner, quadrature_order, weighted_gram, with_ones

KEPT_NUMBERS = 2**22  # a design up to this size is centred once and kept


class Likelihood:
    """log p(y | b, θ), where a block's linear predictors are block.X · u + offset and u = basis · b + base.

    Whatever is ill-conditioned or wide in the design is moved into `basis`, so that the curvature
    in u is a small matrix that is safe to form.
    """

    def __init__(self, model: Model, rows: Rows, moments: Moments) -> None:
        self.model, self.rows, self.centre = model, rows, moments.mean[:-1]
        self.order = 2  # quadrature nodes per row; it rises when a guide proves too wide for it
        self.preconditioner: Tensor | None = None
        self.kept: Block | None = None
        level, width = model.coordinates.level, len(self.centre) + 1

        root = moments.root[:, :-1]
        if model.family.least_squares:
            # These few rows have the Gram matrix and total weight of the data, and so the same likelihood.
            weight = moments.count / len(moments.root)
            matrix, y = root / weight**0.5, moments.root[:, -1] / weight**0.5
            self.kept, level = Block(eye(len(y), y), y, torch.full_like(y, weight)), level - moments.mean[-1]
            root = self.kept.X * weight**0.5
        elif len(rows) <= width:
            block = self._centred(rows.block(model.device))
            matrix, self.kept = block.X, block._replace(X=eye(len(rows), level))
            root = root[:, 0].diag()
        else:
            self.preconditioner, matrix = preconditioner(root.T @ root) or (None, eye(width, root))
            root = root if self.preconditioner is None else root @ self.preconditioner
            if len(rows) * width <= KEPT_NUMBERS:
                self.kept = self._centred(rows.block(model.device))
        self.gram = root.T @ root  # of all the blocks' X, weighted
        self.lift = matrix[:, 0]  # what a unit of intercept adds to u
        self.basis, self.base = model.coordinates.design(matrix, self.centre), self.lift * level

    def __len__(self) -> int:
        """The number of rows that a pass visits."""
        return len(self.rows if self.kept is None else self.kept.X)

    def log_prob(self, u: Tensor, theta: Tensor) -> Tensor:
        """The log likelihood at each of a batch of points. It can be differentiated once."""
        if self.kept is not None and self._block_rows(len(u)) >= len(self):
            return self._log_prob(self.kept, u @ self.kept.X.T, None, theta)
        # Autograd would keep every block in memory, so each is differentiated at once and only the tangent kept.
        total, point = u.new_zeros(len(u)), [u.detach().requires_grad_(), theta.detach().requires_grad_()]
        for block in self._blocks(len(u)):
            value = self._log_prob(block, point[0] @ block.X.T, None, point[1])
            total = total + value.detach()
            for x, slope in zip((u, theta), gradients(value.sum(), point), strict=True):
                total = total + torch.linalg.vecdot(slope, x - x.detach())
        return total

    def differentiate(self, u: Tensor, root: Tensor | None, loading: Tensor, grid: Grid) -> Derivatives:
        """Expected derivatives by u and θ, where u varies by root · rootᵀ and by `loading` with θ's noise.

        The curvature by u is a full matrix.
        """
        totals: list[Tensor] = []
        widest = u.new_zeros(())
        for block in self._blocks(len(grid.weights) * self.order):
            X, variance = block.X, None
            if root is not None:
                variance = (root.T @ X.T).square_().sum(0)
                widest = widest.maximum(variance.max())
            rows = differentiate(partial(self._log_prob, block), X @ u, variance, X @ loading, grid)
            gram = weighted_gram(X, rows.curvature)
            sums = [rows.value, rows.slope @ X, gram, rows.hyper_slope, X.T @ rows.cross, rows.corner]
            totals = [total + part for total, part in zip(totals, sums, strict=True)] if totals else sums
        if root is not None and (needed := self._order_for(widest, grid)) > self.order:
            self.order = needed
            return self.differentiate(u, root, loading, grid)
        return Derivatives(*totals)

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
            eta = eta + sites["intercept"] * (block.X @ self.lift)
        if block.offset is not None:
            eta = eta + block.offset
        parameters = self.model.parameters(sites, block.trials)
        if variance is None:
            rows = family.distribution(eta, **parameters).log_prob(block.y)
        else:
            rows = family.expected_log_prob(block.y, eta, variance, self.order, **parameters)
        return rows.sum(-1) if block.weights is None else rows @ block.weights

    def _blocks(self, width: int) -> Iterator[Block]:
        if self.kept is None:
            yield from map(self._centred, self.rows.blocks(self.model.device, width))
        elif (size := self._block_rows(width)) >= len(self):
            yield self.kept
        else:
            for start in range(0, len(self), size):
                yield Block._make(None if part is None else part[start : start + size] for part in self.kept)

    def _block_rows(self, width: int) -> int:
        return block_rows(self.model.device, len(self.basis) + width)

    def _centred(self, block: Block) -> Block:
        X = with_ones(block.X, self.centre)
        return block._replace(X=X if self.preconditioner is None else X @ self.preconditioner)
