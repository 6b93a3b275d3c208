"""Look for other modes, where the posterior need not be log-concave.

- Heavy-tailed rows can follow a few far rows or ignore them. So start also from fits to the bulk of the rows,
  and from one in which the far rows have their way.
- A tight prior with a free sigma can win, with the rows' misfit put down to noise, or lose. So start also from a fit
  under a far tighter prior, or a far wider one, where `conflict` finds that it may matter.
- A prior with heavy tails can hold a coefficient or let it go. So start from both of those too.

Any other model pays nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.data.bulk import bulks, far_rows_first
from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import NEAR_THE_MODE, ROUGH, Budget, Optimum, maximize
from pyro_regression.inference.vi.conflict import may_have_mode_by_the_prior, may_have_mode_by_the_rows
from pyro_regression.inference.vi.optimum import Start, find_optimum, from_mode, is_coupled
from pyro_regression.inference.vi.profile import maximize_profile
from pyro_regression.inference.vi.start import cold_start, smoothed, with_b_roughly_right, with_heavy_tails
from pyro_regression.inference.vi.step import Estimate, Goal
from pyro_regression.inference.vi.warm_start import sample_share
from pyro_regression.model.terms import AnyDistribution
from pyro_regression.tensors import total

NEAR_THE_BEST = 9.0  # in the ELBO. A mode with a ten-thousandth of the mass, a hundred sds away, doubles the variance
HOPELESS = 12.0  # the same in Laplace's approximation, which is rougher
SAME_MODE = 1.0  # posterior sds
COVERED = 2.0  # of a guide's own sds
SCAN_NUMBERS, FEWEST_ON_A_LINE, MOST_ON_A_LINE = 2**20, 16, 1000  # a line's points × rows, and bounds on its points
STEPS_FROM_ELSEWHERE = 200
TEMPERING = 1e3  # times wider, and narrower, that the priors are made for a start
SURPRISING = 5.0  # in a χ² statistic, beyond its degrees of freedom
OTHER_MODE = 3.0  # a mode within this much of the best ELBO holds a twentieth of the mass or more
ONE_MODE_ONLY = "The posterior has several modes, and this guide covers only the largest. Use guide='auto'."


def find_optima(log_joint: LogJoint, kind: type[Guide], budget: Budget, start: Start | None = None) -> list[Optimum]:
    """Those that count, the best first. A MAP has only the best."""
    first = find_optimum(log_joint, kind, budget, start)
    log_joint = first.log_joint
    budget = budget.of(min(budget.steps, STEPS_FROM_ELSEWHERE))
    relatives, starts = list(_relatives(first)), list(_by_the_far_rows(log_joint, budget))
    if not relatives and not starts:
        return [first]
    if is_coupled(log_joint, kind) and kind is Delta:  # it takes θ from a guide, so the guides' ELBOs must choose
        best, *_ = find_optima(log_joint, MultivariateNormal, budget)
        return [from_mode(best.log_joint, Delta, budget, best.estimate)]
    if is_coupled(log_joint, kind):  # the joint density may have no mode, so the guides go on from each other
        starts += [_by_profile(each, budget) for each in relatives]
        others = [from_mode(log_joint, kind, budget, each) for each in starts]
    else:
        starts += [_by_point(each, budget) for each in relatives]
        modes = _point_modes(first, starts, budget)
        others = [_guide_at(mode, kind, budget) for mode in modes if not _is_covered(mode, first)]

    optima: list[Optimum] = []
    for each in sorted([first, *others], key=lambda each: each.last.value, reverse=True):
        if not optima or (each.last.value > optima[0].last.value - NEAR_THE_BEST and not _is_among(each, optima)):
            optima.append(each)
    return optima[:1] if kind is Delta else optima


def _relatives(first: Optimum) -> Iterator[LogJoint]:
    """Related densities, each of which favours one kind of mode."""
    log_joint = first.log_joint
    model, prior = log_joint.model, log_joint.prior
    if not model.family.log_concave and (found := bulks(log_joint.rows, log_joint.moments)):
        for bulk in found:
            part = LogJoint.of(model, bulk.rows, log_joint.moments, residual_floor=prior.residual_floor)
            if _disagrees(part, first):
                yield part
        if sample_share(log_joint) is not None:  # the first run began from a sample, which may lack the far rows
            yield log_joint
    has_rows_to_spare = 2 * log_joint.size < min(log_joint.moments.count, len(log_joint.rows))
    has_parameters = any(each.is_site for each in model.free) or bool(model.family.formulas)
    can_give_way = has_parameters or any(isinstance(each.density, AnyDistribution) for each in prior.on_rows)
    if has_rows_to_spare and model.layout.has_heavy_tails and not prior.learned_scales:
        yield from (replace(log_joint, prior=prior.widened(ratio)) for ratio in (1 / TEMPERING, TEMPERING))
    elif has_rows_to_spare and can_give_way and not prior.learned_scales:
        if may_have_mode_by_the_prior(first):
            yield replace(log_joint, prior=prior.widened(1 / TEMPERING))
        if may_have_mode_by_the_rows(first):
            yield replace(log_joint, prior=prior.widened(TEMPERING))


def _by_the_far_rows(log_joint: LogJoint, budget: Budget) -> Iterator[Estimate]:
    """θ is held, since so few rows can be fitted exactly."""
    model, moments = log_joint.model, log_joint.moments
    if not model.family.log_concave and (far := far_rows_first(log_joint.rows, moments)) is not None:
        relative = LogJoint.of(model, far, moments, residual_floor=log_joint.prior.residual_floor)
        yield maximize(relative, cold_start(relative), Goal(Delta, ROUGH, fix_theta=True), budget).estimate


def _disagrees(part: LogJoint, first: Optimum) -> bool:
    """Whether some of the rows would move b further than chance allows: by a score test, with one pass over them."""
    expansion, _ = part.expand(first.estimate.loc, None)
    if not expansion.is_finite():
        return False
    hessian = smoothed(part, Estimate(first.estimate.loc, None, expansion.hessian)).hessian
    return bool(hessian.factor.transpose_times(expansion.gradient[: part.size]).square().sum() > part.size + SURPRISING)


def _point_modes(first: Optimum, starts: list[Estimate], budget: Budget) -> list[Optimum]:
    """The first run's, those that the starts lead to, and any between the best and another."""
    log_joint = first.log_joint
    modes: list[Optimum] = []

    def climb(loc: Tensor) -> None:
        mode = maximize(log_joint, cold_start(log_joint)._replace(loc=loc), NEAR_THE_MODE, budget)
        if mode.converged and not _is_among(mode, modes):
            modes.append(mode)
            modes.sort(key=lambda each: each.last.value, reverse=True)

    climb(first.estimate.loc)
    for start in starts:
        climb(start.loc)
    for other in modes[1:]:
        for peak in _peaks_between(modes[0], other):
            climb(peak)
    masses = [_laplace_log_mass(mode) for mode in modes]
    return [mode for mode, mass in zip(modes, masses, strict=True) if not mass < max(masses) - HOPELESS]


def _laplace_log_mass(mode: Optimum) -> float:
    """Up to a constant."""
    hyperparameters, theta = mode.log_joint.hyperparameters, mode.estimate.loc[mode.log_joint.size :]
    log_jacobians = hyperparameters.log_jacobians(theta, hyperparameters.constrain(theta))
    if mode.log_joint.prior.is_interior:  # its value has them already
        log_jacobians = []
    log_det = smoothed(mode.log_joint, mode.estimate).hessian.inverse.log_det()
    return mode.last.value + float(total([log_det, *log_jacobians]))


def _peaks_between(best: Optimum, other: Optimum) -> Tensor:
    """The local maxima of the density on the line between two modes. Each row that the fit passes may make one."""
    log_joint = best.log_joint
    count = min(max(SCAN_NUMBERS // log_joint.row_count, FEWEST_ON_A_LINE), MOST_ON_A_LINE)
    shares = torch.linspace(0, 1, count, dtype=torch.float64, device=best.estimate.loc.device)
    points = best.estimate.loc.lerp(other.estimate.loc, shares[:, None])
    values = log_joint.log_prob(*points.tensor_split([log_joint.size], dim=1)).detach()
    inner = values[1:-1]
    return points[1:-1][(inner > values[:-2]) & (inner > values[2:]) & (inner > values[0] - NEAR_THE_BEST)]


def _guide_at(mode: Optimum, kind: type[Guide], budget: Budget) -> Optimum:
    """A shallow mode cannot hold a guide, which drifts off to a deeper one. It then keeps Laplace's approximation."""
    log_joint = mode.log_joint
    found = from_mode(log_joint, kind, budget, mode.estimate)
    if kind is Delta or (found.converged and _is_covered(mode, found)):
        return found
    laplace = smoothed(log_joint, mode.estimate).as_kind(kind)
    return maximize(log_joint, laplace, Goal(kind, 0.0), budget.of(1))


def _by_point(relative: LogJoint, budget: Budget) -> Estimate:
    start = with_b_roughly_right(relative, cold_start(relative), budget)
    found = maximize(relative, start, Goal(Delta, ROUGH), budget).estimate
    return found._replace(loc=with_heavy_tails(relative.model, found.loc))


def _by_profile(relative: LogJoint, budget: Budget) -> Estimate:
    start = cold_start(relative).as_kind(MultivariateNormal)
    found = maximize_profile(relative, start, MultivariateNormal, budget).estimate
    return found._replace(loc=with_heavy_tails(relative.model, found.loc))


def _is_covered(mode: Optimum, guide: Optimum) -> bool:
    """Whether a point lies well within a guide, as a ripple does. A MAP covers only itself."""
    return _is_among(mode, [guide]) if guide.estimate.factor is None else _distance(guide, mode) < COVERED


def _is_among(mode: Optimum, others: list[Optimum]) -> bool:
    return any(max(_distance(mode, other), _distance(other, mode)) < SAME_MODE for other in others)


def _distance(mode: Optimum, other: Optimum) -> float:
    """Between their b, in the sds of the first."""
    change = (mode.estimate.loc - other.estimate.loc)[: mode.log_joint.size]
    return float(mode.estimate.hessian.squared_length(change)) ** 0.5
