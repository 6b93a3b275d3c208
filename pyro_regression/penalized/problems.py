"""The MAP over a sequence of penalties, each solve starting from the last (Friedman, Hastie and Tibshirani 2010).

The objective is −log likelihood + penalty · Σ |β| under a Laplace prior, or + penalty / 2 · Σ β² under a
Normal, where β is each coefficient times its column's unit. Gaussian rows have sigma 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.data import Moments, Rows
from pyro_regression.data.moments import ROUNDING
from pyro_regression.families import Family
from pyro_regression.guides import Delta
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import EXACT, Budget, maximize
from pyro_regression.inference.vi.runaway import runs_away
from pyro_regression.inference.vi.start import cold_start
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.linalg.lasso import Lasso
from pyro_regression.linalg.quadratic import Quadratic
from pyro_regression.model import ModelScales, Sites, Specification, build_model
from pyro_regression.priors import Flat, Laplace, Normal

PINNED = 1e-10  # a prior's scale, in standard errors, that holds every coefficient at zero


@dataclass(frozen=True)
class Objective:
    """What a path minimises, at any penalty."""

    family: Family
    kind: type[Laplace | Normal]
    has_intercept: bool
    standardize: bool

    @property
    def is_lasso(self) -> bool:
        return self.kind is Laplace

    def scale_of(self, penalty: Tensor) -> Tensor:
        """The scale of the prior on β that amounts to this penalty."""
        return 1 / penalty if self.is_lasso else penalty.rsqrt()

    def specification(self, scales: Tensor) -> Specification:
        """The model whose MAP this is, with these scales for the coefficients' priors."""
        return Specification(
            family=self.family,
            prior=self.kind(scale=scales),
            intercept_prior=Flat() if self.has_intercept else None,
            fit_intercept=self.has_intercept,
        )


class Problem(Protocol):
    @property
    def units(self) -> Tensor:
        """Per column: its sd if the columns are standardised, or else 1."""

    @property
    def gradient(self) -> Tensor:
        """Of the log likelihood by β, where all are zero."""

    @property
    def hessian_diagonal(self) -> Tensor:
        """Its negated second derivative by each β there."""

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Sites:
        """The sites `intercept` and `coef`, with a row for each of the falling `penalties`."""


@dataclass(frozen=True)
class LeastSquares:
    """Gaussian rows. Their log likelihood is its own quadratic expansion, so each solve is the runner's one step."""

    objective: Objective
    centre: Tensor  # of X and y
    units: Tensor
    gradient: Tensor
    quadratic: Quadratic

    @classmethod
    def of_gram(cls, objective: Objective, gram: Tensor, shift: Tensor) -> Self:
        """From the Gram matrix of the weighted rows of [1, X − shift, y − shift]."""
        count = gram[0, 0]
        drift = gram[0, 1:] / count
        move = drift if objective.has_intercept else -shift
        half = torch.outer(move, count * (move / 2 - drift))
        centred = gram[1:, 1:] + half + half.T
        units, factors = _units(objective, centred.diagonal(), gram.diagonal()[1:], shift + move, count)
        quadratic = Quadratic(centred[:-1, :-1] * factors * factors[:, None])
        return cls(objective, shift + move, units, centred[-1, :-1] * factors, quadratic)

    @classmethod
    def of_rows(cls, objective: Objective, rows: Tensor, shift: Tensor) -> Self:
        """From those rows themselves, where they are few."""
        ones, columns = rows[:, :1], rows[:, 1:]
        count = ones.square().sum()
        move = ones[:, 0] @ columns / count if objective.has_intercept else -shift
        centred = columns - ones * move
        units, factors = _units(objective, centred.square().sum(0), columns.square().sum(0), shift + move, count)
        X = centred[:, :-1] * factors
        quadratic = Quadratic.of(X, torch.zeros_like(factors))
        quadratic.rank = min(quadratic.rank, len(rows) - int(objective.has_intercept))
        return cls(objective, shift + move, units, centred[:, -1] @ X, quadratic)

    @property
    def hessian_diagonal(self) -> Tensor:
        return self.quadratic.diagonal

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Sites:
        with torch.inference_mode():
            is_lasso = self.objective.is_lasso
            beta = self._lasso(penalties, tick) if is_lasso else self.quadratic.ridge(self.gradient, penalties)
        coef = beta / self.units
        return {"intercept": self.centre[-1] - coef @ self.centre[:-1], "coef": coef}

    def _lasso(self, penalties: Tensor, tick: Callable[[], object]) -> Tensor:
        """Between its knots a path is linear in the penalty, so each solve starts from a line through the last two."""
        zeros = torch.zeros_like(self.gradient)
        lasso = Lasso(self.quadratic, self.gradient, zeros, unpenalised=zeros.bool())
        trend, last_penalty = zeros, torch.inf
        solutions: list[Tensor] = []
        for penalty in penalties.tolist():
            last_residual = lasso.residual
            expected = last_residual.add(trend, alpha=penalty - last_penalty) if solutions else None
            solutions.append(lasso.solve(torch.full_like(zeros, penalty), expected))
            trend = (lasso.residual - last_residual) / (penalty - last_penalty)
            last_penalty = penalty
            tick()
        return torch.stack(solutions)


def _units(
    objective: Objective, squares: Tensor, before: Tensor, centre: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """Each column's unit, and what to multiply it by: zero if centring left nothing of the squares `before` it."""
    varies = (squares > (ROUNDING * before).maximum(count * (ROUNDING * centre) ** 2))[:-1]
    units = torch.where(varies & objective.standardize, (squares[:-1] / count).sqrt(), 1)
    return units, torch.where(varies, 1 / units, 0)


@dataclass(frozen=True)
class Generalised:
    """Any family without free parameters: the runner's own steps at each penalty."""

    objective: Objective
    log_joint: LogJoint  # with priors of scale 1 on β
    start: Estimate  # with every β at zero
    units: Tensor
    gradient: Tensor
    hessian_diagonal: Tensor

    @classmethod
    def of(cls, objective: Objective, rows: Rows, moments: Moments) -> Self:
        sds = moments.sds(objective.has_intercept)[:-1]
        units = sds if objective.standardize else torch.ones_like(sds)
        spec = objective.specification(1 / units)
        model = build_model(spec, rows, ModelScales.of(spec, rows, moments), moments.device)
        log_joint = LogJoint.of(model, rows, moments)

        pinned = _widened(log_joint, PINNED * float((units / sds).min()) / moments.count)
        null = maximize(pinned, cold_start(pinned), Goal(Delta, EXACT), Budget())
        if runs_away(null):
            raise ValueError(
                "The rows of a fit, or of one of its folds, have only one class or no events. "
                "Shuffle or stratify the folds, or use fewer."
            )
        likelihood, _, _ = log_joint.expand_parts(null.estimate.loc, None)
        b_per_beta = 1 / (model.coefficients.unit * units)
        gradient = likelihood.gradient[-len(units) :] * b_per_beta
        hessian_diagonal = likelihood.hessian.linear_diagonal()[-len(units) :] * b_per_beta.square()
        start = cold_start(log_joint)._replace(loc=null.estimate.loc)
        return cls(objective, log_joint, start, units, gradient, hessian_diagonal)

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Sites:
        estimate, points, failures = self.start, [], 0
        for scale in self.objective.scale_of(penalties).tolist():
            found = maximize(_widened(self.log_joint, scale), estimate, Goal(Delta, tolerance), Budget())
            estimate = found.estimate
            points.append(estimate.loc)
            if not found.converged:
                failures += 1
            tick()
        if failures:
            warn(
                f"The fit did not converge at {failures} of the penalties; leave out the smallest.", ConvergenceWarning
            )
        return {"intercept": torch.zeros_like(penalties)} | self.log_joint.model.layout.sites(torch.stack(points))


def _widened(log_joint: LogJoint, factor: float) -> LogJoint:
    return replace(log_joint, prior=log_joint.prior.widened(factor))
