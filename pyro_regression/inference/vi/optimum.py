"""Find a guide's optimum from a cold start."""

from dataclasses import replace

from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import CLOSE, EXACT, ROUGH, Budget, Optimum, maximize
from pyro_regression.inference.vi.profile import maximize_profile
from pyro_regression.inference.vi.runaway import floor_against_collapse, require_finite_maximum
from pyro_regression.inference.vi.start import cold_start, smoothed, with_b_roughly_right
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.inference.vi.warm_start import warm_start


def find_optimum(log_joint: LogJoint, kind: type[Guide], budget: Budget) -> Optimum:
    """The maximum of the ELBO over guides of this kind."""
    if _is_coupled(log_joint, kind):
        return _by_profile(log_joint, kind, budget)

    warm = warm_start(log_joint, budget)
    needs_exact_mode = kind is Delta or _may_have_no_maximum(log_joint)
    if warm is not None and not needs_exact_mode:
        return maximize(log_joint, warm.estimate.as_kind(kind), Goal(kind, CLOSE), budget, warm.contraction)

    start = with_b_roughly_right(log_joint, cold_start(log_joint), budget) if warm is None else warm.estimate
    mode = _find_mode(log_joint, start, EXACT if needs_exact_mode else ROUGH, budget)
    if kind is Delta:
        return mode
    start = smoothed(mode.log_joint, mode.estimate).as_kind(kind)
    return maximize(mode.log_joint, start, Goal(kind, CLOSE), budget, 1.0 if warm is None else warm.contraction)


def _find_mode(log_joint: LogJoint, start: Estimate, tolerance: float, budget: Budget) -> Optimum:
    mode = maximize(log_joint, start, Goal(Delta, tolerance), budget)
    if floor := floor_against_collapse(mode):
        floored = replace(log_joint, prior=replace(log_joint.prior, residual_floor=floor))
        return _find_mode(floored, start, tolerance, budget)
    if _may_have_no_maximum(log_joint):
        require_finite_maximum(mode)
    return mode


def _by_profile(log_joint: LogJoint, kind: type[Guide], budget: Budget) -> Optimum:
    """The joint density may have no maximum here, so a point takes its θ from the full-rank guide."""
    start, given_theta = cold_start(log_joint), Goal(Delta, EXACT, fix_theta=True)
    if _may_have_no_maximum(log_joint):
        require_finite_maximum(maximize(log_joint, start, given_theta, budget))
    if kind is not Delta:
        return maximize_profile(log_joint, start.as_kind(kind), kind, budget)
    guide = maximize_profile(log_joint, start.as_kind(MultivariateNormal), MultivariateNormal, budget)
    point = maximize(guide.log_joint, guide.estimate.as_kind(Delta), given_theta, budget)
    return point._replace(converged=point.converged and guide.converged)


def _is_coupled(log_joint: LogJoint, kind: type[Guide]) -> bool:
    """Whether θ and the width of b depend strongly on each other: under a learned scale, or with few rows to spare."""
    size, count = log_joint.size, log_joint.moments.count
    is_crowded = size >= count if kind is Delta else size > count / 2
    return bool(log_joint.prior.learned_scales) or (is_crowded and len(log_joint.model.free) > 0)


def _may_have_no_maximum(log_joint: LogJoint) -> bool:
    return log_joint.prior.has_flat_part and log_joint.model.family.link != "identity"
