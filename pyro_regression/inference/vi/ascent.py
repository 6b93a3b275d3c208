"""Repeat natural-gradient steps, damped where need be, until they stop moving.

`init` and `step` follow BlackJAX: the state is immutable, and a step returns the next one. A step is accepted if it
raises the ELBO or, when it is already tiny, if the next would be shorter. Otherwise it is tried at a lower rate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from pyro_regression.guides import Delta
from pyro_regression.inference.density.likelihood import Accuracy
from pyro_regression.inference.density.log_joint import Expansion, LogJoint
from pyro_regression.inference.vi.step import Estimate, Goal, natural_step
from pyro_regression.tensors import EPSILON

# Tolerances, in posterior sds from the optimum.
EXACT = 1e-6  # for a MAP, whose digits users compare with other libraries'
CLOSE = 5e-3  # for a guide: a third of the Monte Carlo error of its draws
NEAR = 0.1  # for the mode that a guide starts from, and that default priors are held against
ROUGH = 0.3  # for a start on the way to that
NEGLIGIBLE = 0.02  # rounding or quadrature error that stalls a step this short does no harm
QUADRATIC = 0.5  # within this, the expansion is trusted for one last step without a look at its result

NEAR_THE_MODE = Goal(Delta, NEAR, must_contract=True)

MOST_STEPS = 1000  # unless the user says otherwise
FAST_CONTRACTION = 0.5  # steps that shrink by more than this are taken to go on shrinking
SURE_CONTRACTION = 0.3  # half of what they do in an exponential tail
STALLED_RATE = 0.2  # a negligible step that fails even at this rate is at the noise of the objective
SWING, SWING_DAMPING = -0.5, 0.7  # a reversal of the guide's width by this ratio multiplies the rate by that
HALVING_ENDS, LEAST_RATE = 0.1, 1e-12  # a rejected rate is halved down to the first, and then cut tenfold
VALUE_ROUNDING, LOC_ROUNDING = 64 * EPSILON, 1e-14  # relative


class Budget(NamedTuple):
    steps: int = MOST_STEPS
    tick: Callable[[], object] = lambda: None  # is called after each

    def of(self, steps: int) -> "Budget":
        return self._replace(steps=steps)


class Evaluation(NamedTuple):
    """An estimate, what a pass over the rows found there, and where a full step from it leads."""

    estimate: Estimate
    expansion: Expansion
    accuracy: Accuracy  # that the estimate calls for
    value: float
    full_step: Estimate
    distance: float  # to `full_step`, in posterior sds for the mean and in proportion for the sds


class State(NamedTuple):
    log_joint: LogJoint  # at the accuracy that `current` calls for
    current: Evaluation
    rate: float
    contraction: float  # the ratio of the last full step's length to the one before, or 1 if that is not known


class Optimum(NamedTuple):
    log_joint: LogJoint
    last: Evaluation
    converged: bool
    losses: list[float]  # at each step
    contraction: float  # of the last

    @property
    def estimate(self) -> Estimate:
        """Near the optimum a full step is safe, and worth taking without another pass."""
        return self.last.full_step if self.converged else self.last.estimate


def maximize(log_joint: LogJoint, start: Estimate, goal: Goal, budget: Budget, contraction: float = 1.0) -> Optimum:
    state = init(log_joint, start, goal, contraction)
    losses = [-state.current.value]
    budget.tick()
    converged = _has_converged(state, goal)
    while not converged and len(losses) < budget.steps and state.rate >= LEAST_RATE and state.current.value > -math.inf:
        tried_rate = state.rate
        state, is_accepted = step(state, goal)
        if is_accepted:
            losses.append(-state.current.value)
            budget.tick()
            converged = _has_converged(state, goal)
        else:
            converged = tried_rate < STALLED_RATE and state.current.distance < NEGLIGIBLE
    return Optimum(state.log_joint, state.current, converged, losses, state.contraction)


def init(log_joint: LogJoint, start: Estimate, goal: Goal, contraction: float = 1.0) -> State:
    return _accurate(State(log_joint, _evaluate(log_joint, start, goal), 1.0, contraction), goal)


def step(state: State, goal: Goal) -> tuple[State, bool]:
    """Try a step at the state's rate. Also returns whether it was accepted."""
    log_joint, here, rate, _ = state
    candidate = here.full_step if rate == 1 else natural_step(log_joint, goal, here.estimate, here.expansion, rate).to
    there = _evaluate(log_joint, candidate, goal) if candidate.loc.isfinite().all() else here
    if not _improves(there, here):
        return state._replace(rate=rate * (0.5 if rate > HALVING_ENDS else HALVING_ENDS)), False

    contraction = there.distance / here.distance if rate == 1 and 0 < here.distance < math.inf else 1.0
    rate = max(rate * SWING_DAMPING, STALLED_RATE) if _swings(here, there) else min(2 * rate, 1.0)
    return _accurate(State(log_joint, there, rate, contraction), goal), True


def _evaluate(log_joint: LogJoint, estimate: Estimate, goal: Goal) -> Evaluation:
    expansion, accuracy = log_joint.expand(estimate.loc, estimate.factor)
    if not expansion.is_finite():
        return Evaluation(estimate, expansion, accuracy, -math.inf, estimate, math.inf)
    full_step, distance = natural_step(log_joint, goal, estimate, expansion, 1.0)
    if estimate.factor is not None and full_step.factor is not None:
        distance += float((full_step.factor.variances() / estimate.factor.variances()).log().abs().max()) / 2
    distance = math.inf if math.isnan(distance) else distance
    return Evaluation(estimate, expansion, accuracy, float(expansion.value), full_step, distance)


def _accurate(state: State, goal: Goal) -> State:
    """Evaluate again if the estimate calls for more accuracy. So a step always compares values of one objective."""
    while state.current.accuracy != state.log_joint.likelihood.accuracy:
        log_joint = state.log_joint.with_accuracy(state.current.accuracy)
        state = state._replace(log_joint=log_joint, current=_evaluate(log_joint, state.current.estimate, goal))
    return state


def _has_converged(state: State, goal: Goal) -> bool:
    here, contraction = state.current, state.contraction
    if here.value == -math.inf:
        return False
    remaining = here.distance
    if goal.must_contract:
        if contraction > SURE_CONTRACTION and remaining > EXACT:
            return False
    elif contraction < FAST_CONTRACTION:  # the sum of the steps that would follow the next
        remaining *= contraction / (1 - contraction)
    if remaining < goal.tolerance and here.distance < QUADRATIC:
        return True
    loc = here.estimate.loc
    return here.estimate.factor is None and bool(
        (here.full_step.loc - loc).abs().max() <= LOC_ROUNDING * loc.abs().max()
    )


def _improves(there: Evaluation, here: Evaluation) -> bool:
    """Close to the optimum the ELBO's changes drown in its own error, and the step's length tells more."""
    is_close = here.distance < (NEGLIGIBLE if here.estimate.factor is None else NEAR)
    if is_close and there.distance < here.distance:
        return True
    return there.value > here.value + VALUE_ROUNDING * abs(here.value)


def _swings(here: Evaluation, there: Evaluation) -> bool:
    """Whether the guide's width goes back and forth, as it does where the Hessian depends steeply on it."""
    factors = [here.estimate.factor, there.estimate.factor, there.full_step.factor]
    log_dets = [factor.log_det() for factor in factors if factor is not None]
    if not log_dets:
        return False
    before, now, after = log_dets
    return bool((after - now) / (now - before) < SWING)
