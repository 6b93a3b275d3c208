"""The working model: each row's log likelihood, and each log prior on b, replaced by a quadratic.

    log p(yᵢ | e, θ) ≈ ρ(θ) · eᵀ (linearᵢ − ½ precisionᵢ e),       log p(t) ≈ t (linear − ½ precision t) − ½ log 2π.

These are the working weights and responses of a GLM's fit, and ρ is the family's information. The rows then matter only
through one Gram matrix. Given θ, b and the effects are jointly Normal, and their integral Z(θ) is in closed form. For
Gaussian rows under Normal priors nothing has been replaced, and Z is the marginal likelihood: REML's, if b's are flat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.guides.effects import EffectsGivenTheta, EffectsGram, given_vector
from pyro_regression.inference.collapsed.problem import LOG_ROOT_2PI, Problem
from pyro_regression.inference.density.expectation import gradients
from pyro_regression.linalg import stacks
from pyro_regression.linalg.blocked import DenseStep
from pyro_regression.model import Sites
from pyro_regression.tensors import total

LEAST_PRECISION = 1e-10  # as a share of the mean, for where a log density is linear, or convex


class Quadratics(NamedTuple):
    """A quadratic for each of some vectors (…, entry, i)."""

    precision: Tensor  # (entry, entry, i)
    linear: Tensor  # (entry, i)

    @classmethod
    def with_slope(cls, x: Tensor, slope: Tensor, precision: Tensor) -> Self:
        """At x. A negative precision counts as none, and one between two entries only as far as is then possible."""
        diagonal = stacks.diagonal(precision)
        least = LEAST_PRECISION * diagonal.abs().nanmean(1, keepdim=True) + stacks.LEAST_PIVOT
        precision = stacks.positive_definite(stacks.with_diagonal(precision, diagonal.maximum(least)))
        return cls(precision, slope + stacks.times(precision, x))

    @classmethod
    def tangent(cls, log_prob: Callable[[Tensor], Tensor], x: Tensor) -> Self:
        """With the first two derivatives of `log_prob` at x."""
        return cls.mean_tangent(lambda points: log_prob(points[0]), x[None])

    @classmethod
    def mean_tangent(cls, log_prob: Callable[[Tensor], Tensor], points: Tensor) -> Self:
        """With their means over some points (point, entry, i)."""
        leaf = points.detach().requires_grad_()
        (slope,) = gradients(log_prob(leaf).sum(), [leaf], again=True)
        curvature = torch.stack([gradients(entry.sum(), [leaf])[0].mean(0) for entry in stacks.entries(slope)])
        return cls.with_slope(points.mean(0), slope.detach().mean(0), -curvature)

    @classmethod
    def of_numbers(cls, precision: Tensor, linear: Tensor) -> Self:
        return cls(precision[None, None], linear[None])

    def take(self, chosen: slice | Tensor) -> Self:
        return type(self)(self.precision[..., chosen], self.linear[..., chosen])

    def slope(self, x: Tensor) -> Tensor:
        return self.linear - stacks.times(self.precision, x)

    def log_prob(self, x: Tensor) -> Tensor:
        return stacks.dot(x, self.linear.add(stacks.times(self.precision, x), alpha=-0.5))

    def over(self, information: Tensor | float) -> Self:
        return type(self)(self.precision / information, self.linear / information)

    def towards(self, other: Self, rate: float) -> Self:
        return type(self)(self.precision.lerp(other.precision, rate), self.linear.lerp(other.linear, rate))


@dataclass(frozen=True, eq=False)
class WorkingModel:
    problem: Problem
    rows: Quadratics
    priors: tuple[Quadratics, ...]  # for each of the problem's `standard_priors`
    gram: EffectsGram

    @classmethod
    def of(cls, problem: Problem, rows: Quadratics, priors: Sequence[Quadratics] | None = None) -> Self:
        """Without `priors`, each is a Normal of its own variance."""
        if priors is None:
            ones = [torch.ones_like(each.sd) for each in problem.standard_priors]
            priors = [Quadratics.of_numbers(each, 0 * each) for each in ones]
        y_square: Tensor | float = 0.0
        if problem.model.family.least_squares:
            y_square = (1 + problem.residual_floor) * (rows.linear.square() / rows.precision).sum()
        return cls(problem, rows, tuple(priors), EffectsGram(problem.order, problem.design.gram(*rows, y_square)))

    @classmethod
    def least_squares(cls, problem: Problem) -> Self:
        y, weights = problem.rows.y, problem.rows.weights
        assert y is not None
        weights = torch.ones_like(y) if weights is None else weights
        return cls.of(problem, Quadratics.of_numbers(weights, weights * (y - problem.base[0])))

    def detached(self) -> Self:
        matrix = self.gram.matrix
        matrix = replace(matrix, own=matrix.own.detach(), strips=matrix.strips.detach(), tail=matrix.tail.detach())
        rows = Quadratics(self.rows.precision.detach(), self.rows.linear)
        return replace(self, rows=rows, gram=replace(self.gram, matrix=matrix))

    def given(self, theta: Tensor) -> "Conditional":
        """For a batch of θ."""
        problem, model = self.problem, self.problem.model
        sites = problem.sites(theta)
        effects = self.gram.given(model, sites, len(theta))
        fixed, learned = self._prior_matrices
        matrix = effects.remainder + fixed
        summands = [effects.log_shrinkage]
        for name, (square, linear, count) in learned.items():
            inverse = sites[name].reciprocal()[:, None, None]
            matrix = matrix + inverse * linear.addcmul(inverse, square)
            summands.append(-count * sites[name].log())

        of_b = DenseStep.of(matrix, problem.size)
        rest = given_vector(model, theta[:, :0], sites)
        squares = of_b.remainder[:, 0, 0]
        if rest.shape[1] > 1:
            squares = torch.einsum("bi,bij,bj->b", rest, of_b.remainder, rest)
        summands.append(self._log_constant - of_b.log_det - squares / 2)
        if model.family.least_squares:
            zero = theta.new_zeros(())
            summands.append(problem.count * model.family.distribution(zero, **model.parameters(sites)).log_prob(zero))
        return Conditional(sites, effects, matrix, of_b, rest, total(summands))

    def row_errors(self, e: Tensor, sites: Sites) -> Tensor:
        """Each row's log likelihood less its quadratic, for e (batch, predictor, row)."""
        information, quadratics = self.problem.model.information(sites), self.rows.log_prob(e)
        by_draw = information.reshape(-1, 1) if isinstance(information, Tensor) else information
        return self.problem.row_log_probs(e, sites) - quadratics * by_draw

    def prior_errors(self, at: int, t: Tensor, sites: Sites) -> Tensor:
        """The same for the values of one prior."""
        return self.problem.standard_priors[at].log_prob(t, sites) - self.priors[at].log_prob(t) + LOG_ROOT_2PI

    @cached_property
    def _prior_matrices(self) -> tuple[Tensor, dict[str, tuple[Tensor, Tensor, int]]]:
        """The priors as −½ vᵀ Q v, for v = (b, shifts, −1). A learned scale s has Q = square / s² + linear / s."""
        zeros = self.gram.matrix.tail.new_zeros([len(self.problem.design.dense) + 1] * 2)
        by_scale: dict[str | None, tuple[Tensor, Tensor, int]] = {None: (zeros, zeros, 0)}
        for prior, quadratics in zip(self.problem.standard_priors, self.priors, strict=True):
            scale = prior.prior.density.learned
            square, linear, count = by_scale.get(scale, (zeros, zeros, 0))
            last_row = torch.cat([zeros[:-1], quadratics.linear @ prior.matrix])
            square = square.addmm(prior.matrix.T * quadratics.precision[0], prior.matrix)
            by_scale[scale] = square, linear + last_row + last_row.T, count + len(prior.matrix)
        square, linear, _ = by_scale[None]
        return square + linear, {scale: parts for scale, parts in by_scale.items() if scale is not None}

    @cached_property
    def _log_constant(self) -> Tensor:
        problem = self.problem
        of_priors = [-(each.sd.log() + LOG_ROOT_2PI).sum() for each in problem.standard_priors]
        return total([problem.model.layout.unit.log().sum() + problem.size * LOG_ROOT_2PI, *of_priors])


class Conditional(NamedTuple):
    """The working model's Normal of b and the effects, for a batch of θ. Draws come one for each θ, or many for one."""

    sites: Sites
    of_effects: EffectsGivenTheta  # given b too
    matrix: Tensor  # of the quadratic in (b, shifts, −1) that is left when they are integrated out
    of_b: DenseStep
    rest: Tensor  # (shifts, −1)
    log_normaliser: Tensor  # log Z

    def b(self, noise: Tensor) -> Tensor:
        return self.of_b.solve(noise, self.rest.expand(len(noise), -1))

    def given_vector(self, b: Tensor) -> Tensor:
        """(b, shifts, −1)."""
        return torch.cat([b, self.rest.expand(len(b), -1)], dim=1)

    def mean_b(self) -> Tensor:
        return self.b(torch.zeros_like(self.of_b.triangle.diagonal(dim1=1, dim2=2)))

    def mean_effects(self, b: Tensor) -> list[Tensor]:
        return self.of_effects.effects(b.new_zeros(len(b), self.of_effects.factor.structure.size), self.given_vector(b))
