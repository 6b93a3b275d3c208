"""One natural-gradient step, which for a point is a step of Newton's method."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides import Delta, Guide, MeanField, MultivariateNormal, Spread
from pyro_regression.inference.curvature import Curvature
from pyro_regression.inference.lasso import Lasso
from pyro_regression.inference.quadratic import Quadratic
from pyro_regression.inference.target import Target
from pyro_regression.numerics import invert_upper, triangular_root

LONGEST_HYPER_STEP = 2.0  # θ is mostly logarithms, where a quadratic is not to be trusted far


class Estimate(NamedTuple):
    """A guide's parameters, and the curvature that they came from."""

    loc: Tensor
    spread: Spread | None
    curvature: Curvature


class Step(NamedTuple):
    to: Estimate
    length: float  # of the move in the mean, in posterior sds


def take_step(
    target: Target, kind: type[Guide], loc: Tensor, gradient: Tensor, curvature: Curvature, rate: float, hold: bool
) -> Step:
    """Go to the top of the quadratic with this curvature and `rate` times this gradient.

    With `hold`, the mean of θ stays where it is.
    """
    b, theta = loc[: target.size], loc[target.size :]
    slope, hyper_slope = (rate * gradient).split([len(b), len(theta)])
    climb: Callable[[Tensor], Tensor]
    if kind is Delta and (l1 := _Penalised(target, curvature, loc, rate)).penalty.any():
        climb = l1.climb
        held = climb(slope)
        response = l1.response()
    else:

        def climb(slope: Tensor) -> Tensor:
            return b + curvature.solve(slope)

        held, response = climb(slope), curvature.solve(curvature.cross.T).T

    cross, root = curvature.cross, _marginal_root(curvature, response)
    pull = torch.zeros_like(theta) if hold else (hyper_slope - (held - b) @ cross) @ root
    length = float((curvature.squared_length(held - b) + pull @ pull).sqrt())
    if pull.any():
        move = root @ pull
        move *= (LONGEST_HYPER_STEP / move.abs().max()).clamp(max=1)
        held, theta = climb(slope - cross @ move), theta + move
    spread = _full_rank(curvature, response, root) if kind is MultivariateNormal else spread_of(kind, curvature)
    return Step(Estimate(torch.cat([held, theta]), spread, curvature), length)


def spread_of(kind: type[Guide], curvature: Curvature) -> Spread | None:
    """The best spread that a guide of this kind can have at this curvature."""
    if kind is Delta:
        return None
    if kind is MeanField:
        precisions = torch.cat([curvature.linear_diagonal(), curvature.corner.diagonal().abs()])
        return Spread.diagonal(precisions.rsqrt(), len(curvature.diagonal))
    response = curvature.solve(curvature.cross.T).T
    return _full_rank(curvature, response, _marginal_root(curvature, response))


def _full_rank(curvature: Curvature, response: Tensor, root: Tensor) -> Spread:
    return Spread(curvature.scale, torch.cat([-response @ root, root]))


def _marginal_root(curvature: Curvature, response: Tensor) -> Tensor:
    """A square root of θ's covariance with b eliminated, where `response` is P⁻¹ times the cross curvature.

    Far from the optimum the curvature may be negative, and its size then stands in for it.
    """
    marginal = curvature.corner - curvature.cross.T @ response
    triangle, failed = torch.linalg.cholesky_ex(marginal, upper=True)
    if failed and marginal.isfinite().all():
        values, vectors = torch.linalg.eigh(marginal)
        triangle = triangular_root(values.abs().clamp(min=1e-6).sqrt()[:, None] * vectors.T)
    return invert_upper(triangle)


class _Penalised:
    """The quadratic with its L1 terms, in coordinates that have each corner at zero of one entry."""

    def __init__(self, target: Target, curvature: Curvature, loc: Tensor, rate: float) -> None:
        penalty, self.corner = target.prior.penalty(loc[target.size :])
        self.penalty, self.curvature, self.b = rate * penalty, curvature, loc[: target.size]
        # A corner in the reported intercept lies along a combination of b, which then replaces b's first entry.
        self.shear = torch.zeros_like(self.b)
        if target.first and penalty[0] > 0:
            self.shear[1:] = target.intercept_row[0, 1:] / target.intercept_row[0, 0]

    def climb(self, slope: Tensor) -> Tensor:
        start = self._sheared(self.b, 1) - self.corner
        self.lasso = Lasso(self.quadratic, self._dual(slope), start, self.penalty == 0)
        return self._sheared(self.lasso.solve(self.penalty) + self.corner, -1)

    def response(self) -> Tensor:
        """P⁻¹ times the cross curvature, within the entries that the last climb left free to move."""
        return self._sheared(self.lasso.response(self._dual(self.curvature.cross.T).T), -1)

    @cached_property
    def quadratic(self) -> Quadratic:
        return Quadratic.of(self._dual(self.curvature.root), self.curvature.diagonal)

    def _sheared(self, x: Tensor, sign: int) -> Tensor:
        return torch.cat([x[:1] + sign * (self.shear @ x), x[1:]])

    def _dual(self, rows: Tensor) -> Tensor:
        return rows - rows[..., :1] * self.shear
