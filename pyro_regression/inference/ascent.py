"""Repeat natural-gradient steps, damped where need be, until they stop moving."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from pyro_regression.guides import Guide
from pyro_regression.inference.step import Estimate, take_step
from pyro_regression.inference.target import Expansion, Target
from pyro_regression.numerics import EPSILON

EXACT, CLOSE, ROUGH = 1e-6, 5e-3, 0.3  # posterior sds from the optimum at which a run may stop
NEGLIGIBLE = 0.02  # posterior sds: rounding or quadrature error that stalls a step this short does no harm


@dataclass
class Ledger:
    """The steps of a run so far, and the most that it may take."""

    limit: int
    tick: Callable[[], object] = lambda: None
    losses: list[float] = field(default_factory=list)

    @property
    def spent(self) -> bool:
        return len(self.losses) >= self.limit

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        self.tick()


class Visit(NamedTuple):
    """An estimate, what a pass over the rows found there, and where a full step from it leads."""

    at: Estimate
    expansion: Expansion
    value: float
    next: Estimate
    distance: float  # to `next`, in posterior sds for the mean and in proportion for the sds


class Ascent(NamedTuple):
    last: Visit
    converged: bool

    @property
    def estimate(self) -> Estimate:
        """Near the optimum a full step is safe, and worth taking without another pass."""
        return self.last.next if self.converged else self.last.at


def ascend(
    target: Target,
    kind: type[Guide],
    start: Estimate,
    ledger: Ledger,
    tolerance: float,
    hold: bool = False,
    shrinkage: float = 1.0,
) -> Ascent:
    """Climb the ELBO until less than `tolerance` posterior sds remain.

    With `hold`, θ's mean stays put. `shrinkage` is the ratio of one step's length to the last, if that is known.
    """

    def visit(at: Estimate) -> Visit:
        expansion = target.expand(at.loc, at.spread)
        parts = expansion.value, expansion.gradient, expansion.curvature.core, expansion.curvature.corner
        if not math.isfinite(sum(part.sum() for part in parts)):
            return Visit(at, expansion, -math.inf, at, math.inf)
        step = take_step(target, kind, at.loc, expansion.gradient, expansion.curvature, 1.0, hold)
        distance = step.length
        if at.spread is not None and step.to.spread is not None:
            distance += float((step.to.spread.variances() / at.spread.variances()).log().abs().max()) / 2
        return Visit(at, expansion, float(expansion.value), step.to, distance if distance >= 0 else math.inf)

    def damped(here: Visit, rate: float) -> Estimate:
        if rate == 1:
            return here.next
        curvature = here.at.curvature.blend(1 - rate, here.expansion.curvature, rate)
        return take_step(target, kind, here.at.loc, here.expansion.gradient, curvature, rate, hold).to

    here, rate = visit(start), 1.0
    ledger.record(-here.value)
    while here.value > -math.inf:
        # What a full step would leave to go, if steps keep shrinking as the last one did.
        remaining = here.distance * (shrinkage / (1 - shrinkage) if shrinkage < 0.5 else 1)
        if (remaining < tolerance and here.distance < 0.5) or _within_rounding(here):
            return Ascent(here, True)
        if ledger.spent:
            break
        candidate = damped(here, rate)
        there = visit(candidate) if candidate.loc.isfinite().all() else here
        if _improves(there, here):
            shrinkage = there.distance / here.distance if rate == 1 and here.distance < math.inf else 1.0
            overshot = _reverses(here, there)
            here, rate = there, max(rate * 0.7, 0.2) if overshot else min(2 * rate, 1.0)
            ledger.record(-here.value)
        elif rate < 0.2 and here.distance < NEGLIGIBLE:
            return Ascent(here, True)
        elif (rate := rate / 2 if rate > 0.1 else rate / 10) < 1e-12:
            break
    return Ascent(here, False)


def _improves(there: Visit, here: Visit) -> bool:
    """Close to the optimum the ELBO's changes drown in its own error, and the step's length is the better judge."""
    if here.distance < NEGLIGIBLE and there.distance < here.distance:
        return True
    return there.value > here.value + 64 * EPSILON * abs(here.value)


def _reverses(here: Visit, there: Visit) -> bool:
    """Whether the guide's width swings back and forth, as it does where the curvature depends steeply on it."""
    if here.at.spread is None or there.at.spread is None or there.next.spread is None:
        return False
    first, second, third = (spread.log_det() for spread in (here.at.spread, there.at.spread, there.next.spread))
    return bool((third - second) / (second - first) < -0.5)


def _within_rounding(here: Visit) -> bool:
    close = torch.allclose(here.next.loc, here.at.loc, rtol=0, atol=1e-14 * float(here.at.loc.abs().max()))
    return here.at.spread is None and close
