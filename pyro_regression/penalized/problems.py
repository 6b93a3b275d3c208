"""The MAP over a sequence of penalties, each solve starting from the last (Friedman, Hastie and Tibshirani 2010).

The objective is −log likelihood + penalty · Σ (r · |β| + (1 − r) · β² / 2), where β is each penalised coefficient times
its column's unit. The share r is 1 for the LASSO, 0 for Ridge, and between those for the elastic net (Zou and Hastie
2005). Gaussian rows have sigma 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.data import Moments, Rows
from pyro_regression.families import Family
from pyro_regression.guides import Delta
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import EXACT, Budget, maximize
from pyro_regression.inference.vi.runaway import runs_away
from pyro_regression.inference.vi.start import cold_start
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.model import ModelScales, Sites, Specification, build_model
from pyro_regression.priors import ElasticNet, Flat, Laplace, Normal, Prior

PINNED = 1e-10  # a prior's scale, in standard errors, that holds every coefficient at zero


@dataclass(frozen=True)
class Objective:
    """What a path minimises, at any penalty."""

    family: Family
    l1_ratio: float  # r
    has_intercept: bool
    standardize: bool
    unpenalized: tuple[str, ...] = ()  # columns or terms
    unpenalized_columns: tuple[int, ...] = ()

    def is_penalized(self, like: Tensor) -> Tensor:
        """Per column."""
        mask = torch.ones_like(like, dtype=torch.bool)
        mask[list(self.unpenalized_columns)] = False
        return mask

    def scale_of(self, penalty: Any) -> Any:
        """The scale of the prior on β that amounts to this penalty."""
        return 1 / (self.l1_ratio * penalty) if self.l1_ratio else penalty**-0.5

    def prior(self, penalty: float, units: Tensor) -> Prior:
        """On the penalised coefficients."""
        scale = self.scale_of(penalty)
        scales = scale / units[self.is_penalized(units)]
        if 0 < self.l1_ratio < 1:
            return ElasticNet(scale=scales, ridge=(1 - self.l1_ratio) * penalty * scale**2)
        return Laplace(scale=scales) if self.l1_ratio else Normal(scale=scales)

    def specification(self, penalty: float, units: Tensor) -> Specification:
        """The model whose MAP this is."""
        return Specification(
            family=self.family,
            prior=dict.fromkeys(self.unpenalized, Flat()) | {...: self.prior(penalty, units)},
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
class Generalised:
    """Any family without free parameters: the runner's own steps at each penalty."""

    objective: Objective
    log_joint: LogJoint  # at the penalty 1
    start: Estimate  # with every β at zero
    units: Tensor
    gradient: Tensor
    hessian_diagonal: Tensor

    @classmethod
    def of(cls, objective: Objective, rows: Rows, moments: Moments) -> Self:
        sds = moments.sds(objective.has_intercept)[:-1]
        units = sds if objective.standardize else torch.ones_like(sds)
        spec = objective.specification(1.0, units)
        model = build_model(spec, rows, ModelScales.of(spec, rows, moments), moments.device)
        log_joint = LogJoint.of(model, rows, moments)

        pinned = replace(log_joint, prior=log_joint.prior.widened(PINNED * float((units / sds).min()) / moments.count))
        null = maximize(pinned, cold_start(pinned), Goal(Delta, EXACT), Budget())
        if runs_away(null):
            raise ValueError(
                "The rows of a fit, or of one of its folds, have only one class or no events, or the unpenalised "
                "columns separate them. Shuffle or stratify the folds, or use fewer."
            )
        likelihood, _, _ = log_joint.expand_parts(null.estimate.loc, None)
        b_per_beta = objective.is_penalized(units) / (model.coefficients.unit * units)
        gradient = likelihood.gradient[-len(units) :] * b_per_beta
        hessian_diagonal = likelihood.hessian.linear_diagonal()[-len(units) :] * b_per_beta.square()
        start = cold_start(log_joint)._replace(loc=null.estimate.loc)
        return cls(objective, log_joint, start, units, gradient, hessian_diagonal)

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Sites:
        estimate, points, failures = self.start, [], 0
        for penalty in penalties.tolist():
            found = maximize(self._at(penalty), estimate, Goal(Delta, tolerance), Budget())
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

    def _at(self, penalty: float) -> LogJoint:
        objective, prior = self.objective, self.log_joint.prior
        own = objective.prior(penalty, self.units)
        on_entries = [
            each
            if each.density.is_flat
            else replace(each, density=replace(each.density, kind=own.kind, scale=own.scale))
            for each in prior.on_entries
        ]
        return replace(self.log_joint, prior=replace(prior, on_entries=tuple(on_entries)))
