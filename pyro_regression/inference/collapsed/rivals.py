"""Look for other peaks of a model with group effects, from the starts that `vi/modes` takes without them.

- Where heavy-tailed rows may follow a few far ones or not, from fits that ignore those and that put them first.
- Where a prior conflicts with the rows, from fits under far narrower and far wider priors. Here a group's sd can
  take up the misfit too, so that holds for every family.

Each is tried only if a test on the first peak's working model calls for it, so other models pay next to nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from pyro_regression.data.bulk import bulks, far_rows_first
from pyro_regression.inference.collapsed.mode import find_mode
from pyro_regression.inference.collapsed.peak import FOR_A_START, ROUGH_MODE, Guess, Overflow, Peak, find_peak
from pyro_regression.inference.collapsed.prior_tilts import PriorNodes
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import WorkingModel
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.modes import COVERED, NEAR_THE_BEST, STEPS_FROM_ELSEWHERE, SURPRISING, TEMPERING
from pyro_regression.inference.vi.start import with_heavy_tails


def peaks_that_count(
    first: Peak, climb: Callable[[Guess], Peak], ungrouped: LogJoint, cold: Guess, budget: Budget
) -> list[Peak]:
    """The best first. `climb` found the `first` from the `cold` guess, and `ungrouped` knows the far rows."""
    budget = budget.of(min(budget.steps, STEPS_FROM_ELSEWHERE))
    found = [first]
    for guess in _guesses(first, ungrouped, cold, budget):
        with suppress(Overflow):  # a start that the far rows rule out
            if (rival := climb(guess)).converged:
                found.append(rival)

    best, *others = sorted(found, key=lambda each: each.log_mass, reverse=True)
    peaks = [best]
    for other in others:
        is_new = not any(_covers(each, other) for each in peaks)
        if is_new and other.converged and other.log_mass > best.log_mass - NEAR_THE_BEST:
            peaks.append(other)
    return peaks


def _guesses(first: Peak, ungrouped: LogJoint, cold: Guess, budget: Budget) -> Iterator[Guess]:
    problem, model = first.problem, first.problem.model
    for relative in _relatives(first, ungrouped):
        with suppress(Overflow):
            theta, b = find_peak(relative, cold, FOR_A_START, budget).guess
            yield Guess(with_heavy_tails(model, theta), b)
    if not model.family.log_concave and (far := far_rows_first(ungrouped.rows, ungrouped.moments)) is not None:
        relative = Problem.of(model, far.applied_to(problem.source))
        yield Guess(cold.theta, find_mode(relative, cold.theta, ROUGH_MODE).point.b[0])


def _relatives(first: Peak, ungrouped: LogJoint) -> Iterator[Problem]:
    """Related problems, each of which favours one kind of peak."""
    problem = first.problem
    if not problem.model.family.log_concave:
        for bulk in bulks(ungrouped.rows, ungrouped.moments):
            part = Problem.of(problem.model, bulk.rows.applied_to(problem.source))
            if _disagrees(part, first):
                yield part
    if _conflict(first) > SURPRISING:
        yield from (replace(problem, prior=problem.prior.widened(ratio)) for ratio in (1 / TEMPERING, TEMPERING))


def _disagrees(part: Problem, first: Peak) -> bool:
    """Whether the working model, with the rows weighted as in `part`, moves b further than chance allows."""
    working, theta = first.marginal.working, first.marginal.theta
    assert part.rows.weights is not None
    weights = first.problem.rows.weights
    rows = working.rows.over((1 if weights is None else weights) / part.rows.weights)
    conditional = WorkingModel.of(part, rows, working.priors).given(theta[None])
    (change,) = conditional.mean_b() - first.b
    return bool(change @ conditional.matrix[0, : part.size, : part.size] @ change > part.size + SURPRISING)


def _conflict(peak: Peak) -> float:
    """Σ (z² − 1) over the values of the fixed priors, where that is positive (Box 1980).

    z is the distance between a value's prior and the rows' own estimate of it, in their joint sd.
    """
    working, priors = peak.marginal.working, peak.problem.standard_priors
    fixed = [at for at, each in enumerate(priors) if each.prior.density.learned is None]
    quadratics = [each.over(TEMPERING**2) if at in fixed else each for at, each in enumerate(working.priors)]
    by_the_rows = replace(working, priors=tuple(quadratics))
    conditional = by_the_rows.given(peak.marginal.theta[None])
    estimates = [PriorNodes.of(at, by_the_rows, conditional) for at in fixed]
    return sum(float((each.mean**2 / (1 + each.sd**2) - 1).clamp(min=0).sum()) for each in estimates)


def _covers(peak: Peak, other: Peak) -> bool:
    """Whether the other lies well within this peak's own spread, in θ and in b given that."""
    theta = other.marginal.theta
    of_theta = theta - peak.marginal.theta
    conditional, size = peak.marginal.given(theta[None]), peak.problem.size
    (of_b,) = conditional.mean_b() - other.b
    squares = of_theta @ torch.linalg.solve(peak.inverse_hessian, of_theta)
    return bool(squares + of_b @ conditional.matrix[0, :size, :size] @ of_b < COVERED**2)
