"""A least-squares problem that stands in for the rows, and for the intercepts' priors:

    log p(y | b, θ) ≈ −½ Σᵢ weightᵢ(θ) · (designᵢ · b − responseᵢ(θ))².

A row of the data has the weight ρ(θ), which is the family's information over that at which the problem was made, and a
prior has 1. Only a bounded intercept moves the responses. For Gaussian rows all this is exact. Otherwise it only shapes
proposals, which the true density then judges.

Separable classes say only on which side of zero each linear predictor lies. The surrogate that best stands for that is
as wide as the predictor's prior, and as far out. So there it is stretched with the learned scales.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.density.log_prior import LogPrior
from pyro_regression.inference.gibbs.scales import GivenScales
from pyro_regression.linalg.dense import definite_root
from pyro_regression.linalg.factors import is_low_rank
from pyro_regression.model import Model
from pyro_regression.tensors import PIECE_NUMBERS

MOST_PAIRS = 2**24  # products of two rows that may be held, with which their covariances take under half the time
LINK_VARIANCE = 5.0  # of a linear predictor, beyond which a link to classes looks like a step
LEAST_INFORMATION = 1e-12  # about an entry whose column is empty


class Curvature(NamedTuple):
    """The log likelihood about a point, in coordinates  u = basis · b + shifts · (the bounded intercepts)."""

    basis: Tensor  # (u, b)
    shifts: Tensor  # (u, shift)
    u: Tensor
    gradient: Tensor
    hessian: Tensor


@dataclass(frozen=True, eq=False)
class Surrogate:
    model: Model
    design: Tensor  # (row, entry), with the priors last
    response: Tensor
    by_b: Tensor  # the design for the model's own b, where that above is for the chains' entries
    shifts: Tensor  # (shift, row)
    is_data: Tensor
    information: Tensor | float
    scales: GivenScales
    width: Tensor | None  # where classes may be separable

    @classmethod
    def of(cls, curvature: Curvature, prior: LogPrior, scales: GivenScales, theta: Tensor) -> Self:
        """The curvature is that at this θ."""
        model = prior.model
        root, inverse, _ = definite_root(curvature.hessian)
        designs, responses = [root @ curvature.basis], [root @ curvature.u + curvature.gradient @ inverse]
        for each in prior.on_rows:
            if not each.density.is_flat:
                normal = each.density.rough
                weight = normal.precisions({}).sqrt()
                designs.append(weight * each.row)
                responses.append(weight * (normal.loc - each.offset).reshape(1))
        design = torch.cat(designs)
        return cls(
            model=model,
            design=scales.columns(design),
            response=torch.cat(responses) - design @ scales.centres,
            by_b=design,
            shifts=pad((root @ curvature.shifts).T, (0, len(design) - len(root))),
            is_data=torch.arange(len(design), device=design.device) < len(root),
            information=model.information(model.layout.hyperparameters.constrain(theta)),
            scales=scales,
            width=_width(model, scales, theta[None]) if _may_be_separable(model) else None,
        )

    @property
    def is_wide(self) -> bool:
        rows, size = self.design.shape
        return is_low_rank(size, rows)

    def at(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """ρ (chain, 1), and the responses."""
        layout = self.model.layout
        sites = layout.hyperparameters.constrain(theta[:, None])
        ratio = theta.new_ones(len(theta), 1) * (self.model.information(sites) / self.information)
        response = self.response
        if self.width is not None:
            growth = _width(self.model, self.scales, theta) / self.width
            ratio, response = ratio / growth.square(), (response * growth).where(self.is_data, response)
        for term, column in zip(layout.shifts, self.shifts, strict=True):
            response = response - sites[term.site] * column
        return ratio, response

    def row_covariances(self, variances: Tensor) -> Tensor:
        """design · diag(variances) · designᵀ, for each chain. Only the upper triangle counts."""
        design, count = self.design, len(self.design)
        if count * design.numel() > 2 * MOST_PAIRS:
            pieces = variances.split(max(PIECE_NUMBERS // design.numel(), 1))
            return torch.cat([(design * piece[:, None]) @ design.T for piece in pieces])
        places, products = self._pairs
        flat = design.new_zeros(len(variances), count**2).index_copy_(1, places, variances @ products)
        return flat.view(-1, count, count)

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor]:
        """Of rows: each one's place in a flat square matrix, and their products (entry, pair)."""
        count, columns = len(self.design), self.design.T
        first, second = torch.triu_indices(count, count, device=columns.device)
        return first * count + second, torch.cat([columns[:, at, None] * columns[:, at:] for at in range(count)], dim=1)

    @cached_property
    def diagonal(self) -> Tensor:
        """What the rows say about each entry, given all the others."""
        return self.design.square().sum(0).clamp(min=LEAST_INFORMATION)

    @cached_property
    def sds(self) -> Tensor:
        return self.diagonal.rsqrt()

    @cached_property
    def grams(self) -> Tensor:
        """Of the data's rows, and of the priors'."""
        return torch.stack([part.T @ part for part in (self.design[self.is_data], self.design[~self.is_data])])


def _may_be_separable(model: Model) -> bool:
    family = model.family
    return (family.takes_labels or family.takes_many_labels) and model.layout.size > model.row_count / 2


def _width(model: Model, scales: GivenScales, theta: Tensor) -> Tensor:
    return (LINK_VARIANCE + scales.learned_variance(theta) / len(model.layout.predictors)).sqrt()
