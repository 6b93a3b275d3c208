"""The rest of the log joint, for a model without group effects."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.density.expectation import Derivatives, Grid
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.gibbs.surrogate import Curvature
from pyro_regression.inference.mcmc.taylor import Taylor
from pyro_regression.linalg.dense import eye
from pyro_regression.model import Sites
from pyro_regression.tensors import PRODUCTS_PER_OPERATION, total

OPERATIONS_PER_ROW = 10  # entry-wise ones, in the log likelihood of the simplest family


@dataclass(frozen=True, eq=False)
class UngroupedRows:
    log_joint: LogJoint  # without the priors on entries

    effects_size = 0

    @property
    def numbers(self) -> int:
        return self.log_joint.size

    @property
    def cost(self) -> float:
        likelihood, count = self.log_joint.likelihood, self.log_joint.row_count
        products = likelihood.whole_basis.numel() + count * len(likelihood.whole_basis)
        return OPERATIONS_PER_ROW * likelihood.model.family.cost * count + products / PRODUCTS_PER_OPERATION

    def log_prob(self, b: Tensor, theta: Tensor, effects: Tensor) -> Tensor:
        return self.log_joint.log_prob(b, theta)

    def about(self, b: Tensor, theta: Tensor, effects: Tensor) -> tuple[Self, Curvature]:
        return self, self._curvature(b, theta, self._derivatives(b, theta)[0])

    def sites(self, b: Tensor, theta: Tensor, effects: Tensor, generator: torch.Generator) -> Sites:
        return self.log_joint.model.layout.sites(torch.cat([b, theta], dim=1))

    def _derivatives(self, b: Tensor, theta: Tensor) -> tuple[Derivatives, Tensor]:
        """Their means over the points, and the rows of the identity that pick the likelihood's entries of θ."""
        likelihood, everything = self.log_joint.likelihood, self.log_joint.hyperparameters
        selection = eye(len(everything), b)[[everything.names.index(name) for name in likelihood.hyperparameters.names]]
        at_mean, own = (likelihood.model.information(everything.constrain(x)) for x in (theta.mean(0), theta))
        weights = b.new_ones(len(b)) * at_mean / own / len(b)
        deviations = (b - b.mean(0)).T
        grid = Grid(selection, theta @ selection.T, eye(len(b), b), weights, deviations, deviations[:, :0])
        return likelihood.differentiate(b.mean(0), None, grid)[0], selection

    def _curvature(self, b: Tensor, theta: Tensor, derivatives: Derivatives) -> Curvature:
        likelihood = self.log_joint.likelihood
        sites = self.log_joint.hyperparameters.constrain(theta)
        shifts, u = likelihood.shift_basis, likelihood.basis @ b.mean(0)
        for term, column in zip(likelihood.model.layout.shifts, shifts.T, strict=True):
            u = u + sites[term.site].mean() * column
        return Curvature(likelihood.basis, shifts, u, derivatives.gradient, derivatives.hessian)


@dataclass(frozen=True, eq=False)
class ExpandedRows(UngroupedRows):
    """Rows so many that their log likelihood is its second-order expansion. Only `about` reads them."""

    taylor: Taylor

    @classmethod
    def of(cls, log_joint: LogJoint) -> Self:
        """Not yet about any point."""
        zeros = torch.zeros_like(log_joint.model.layout.origin)
        return cls(log_joint, Taylor(zeros, zeros, zeros.diag()))

    @property
    def cost(self) -> float:
        return self.log_joint.size**2 / PRODUCTS_PER_OPERATION

    def log_prob(self, b: Tensor, theta: Tensor, effects: Tensor) -> Tensor:
        sites = self.log_joint.hyperparameters.constrain(theta[:, None])
        return total([self.taylor.log_prob(b, theta), *self.log_joint.prior.log_probs(b, theta[:, None], sites)])

    def about(self, b: Tensor, theta: Tensor, effects: Tensor) -> tuple[Self, Curvature]:
        b, theta = b.mean(0, keepdim=True), theta.mean(0, keepdim=True)
        by_u, selection = self._derivatives(b, theta)
        expansion = self.log_joint.lifted(by_u, selection)
        taylor = Taylor(torch.cat([b[0], theta[0]]), expansion.gradient, expansion.hessian.dense())
        return replace(self, taylor=taylor), self._curvature(b, theta, by_u)
