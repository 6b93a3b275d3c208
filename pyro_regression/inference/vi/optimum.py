"""Find a guide's optimum: first a rough mode, and from there the guide."""

from dataclasses import replace
from typing import NamedTuple

from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import CLOSE, EXACT, NEAR_THE_MODE, ROUGH, Budget, Optimum, maximize
from pyro_regression.inference.vi.profile import maximize_profile
from pyro_regression.inference.vi.runaway import floor_against_collapse, require_finite_maximum
from pyro_regression.inference.vi.start import cold_start, smoothed, with_b_roughly_right
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.inference.vi.warm_start import warm_start


class Start(NamedTuple):
    """A point near the mode."""

    log_joint: LogJoint
    estimate: Estimate
    mode: Optimum  # that it came from, which on tall data is a sample's
    contraction: float = 1.0  # of the last steps, if that is known


def first_start(log_joint: LogJoint, budget: Budget) -> Start:
    if (warm := warm_start(log_joint, budget)) is not None:
        return Start(log_joint, *warm)
    estimate = with_b_roughly_right(log_joint, cold_start(log_joint), budget)
    mode = maximize(
        log_joint, estimate, NEAR_THE_MODE if log_joint.model.family.can_saturate else Goal(Delta, ROUGH), budget
    )
    return Start(mode.log_joint, mode.estimate, mode)


def find_optimum(log_joint: LogJoint, kind: type[Guide], budget: Budget, start: Start | None = None) -> Optimum:
    """The maximum of the ELBO over guides of this kind. `start` is what `first_start` has found, if it has run."""
    if is_coupled(log_joint, kind):
        return _by_profile(log_joint, kind, budget, cold_start(log_joint))
    start = start or first_start(log_joint, budget)
    if floor := floor_against_collapse(start.mode):
        return find_optimum(replace(log_joint, prior=replace(log_joint.prior, residual_floor=floor)), kind, budget)
    if kind is not Delta or start.mode.log_joint is not start.log_joint.for_a_map():
        return from_mode(start.log_joint, kind, budget, start.estimate, start.contraction)
    # The steps so far were on the same objective, so they count.
    losses = start.mode.losses
    if start.mode.last.distance < EXACT and not _may_have_no_maximum(start.log_joint):  # as for Gaussian rows
        return start.mode
    if len(losses) >= budget.steps:
        return start.mode._replace(converged=False)
    found = from_mode(start.log_joint, kind, budget.of(budget.steps - len(losses)), start.estimate)
    return found._replace(losses=losses + found.losses)


def from_mode(
    log_joint: LogJoint, kind: type[Guide], budget: Budget, near: Estimate, contraction: float = 1.0
) -> Optimum:
    """The optimum that lies by the point `near`."""
    if is_coupled(log_joint, kind):
        return _by_profile(log_joint, kind, budget, smoothed(log_joint, near))
    if kind is Delta or _may_have_no_maximum(log_joint):
        mode = maximize(log_joint.for_a_map() if kind is Delta else log_joint, near, Goal(Delta, EXACT), budget)
        if _may_have_no_maximum(log_joint):
            require_finite_maximum(mode)
        if kind is Delta:
            return mode
        log_joint, near = mode.log_joint, mode.estimate
    return maximize(log_joint, smoothed(log_joint, near).as_kind(kind), Goal(kind, CLOSE), budget, contraction)


def is_coupled(log_joint: LogJoint, kind: type[Guide]) -> bool:
    """Whether θ and the width of b depend strongly on each other: under a learned scale, or with few rows to spare."""
    size, count = log_joint.size, log_joint.moments.count
    is_crowded = size >= count if kind is Delta else size > count / 2
    return bool(log_joint.prior.learned_scales) or (is_crowded and len(log_joint.model.free) > 0)


def _by_profile(log_joint: LogJoint, kind: type[Guide], budget: Budget, start: Estimate) -> Optimum:
    """The joint density may have no maximum here, so a point takes its θ from the full-rank guide."""
    given_theta = Goal(Delta, EXACT, fix_theta=True)
    if _may_have_no_maximum(log_joint):
        require_finite_maximum(maximize(log_joint, start, given_theta, budget))
    if log_joint.model.family.can_saturate:  # a point gets out of an exponential tail, and a guide may not
        point = maximize(log_joint, start.as_kind(Delta), replace(NEAR_THE_MODE, fix_theta=True), budget)
        start = smoothed(log_joint, point.estimate)
    if kind is not Delta:
        return maximize_profile(log_joint, start.as_kind(kind), kind, budget)
    guide = maximize_profile(log_joint, start.as_kind(MultivariateNormal), MultivariateNormal, budget)
    if not guide.converged:
        return guide._replace(last=guide.last._replace(estimate=guide.estimate.as_kind(Delta)))
    return maximize(guide.log_joint.for_a_map(), guide.estimate.as_kind(Delta), given_theta, budget)


def _may_have_no_maximum(log_joint: LogJoint) -> bool:
    return log_joint.prior.has_flat_part and log_joint.model.family.can_saturate
