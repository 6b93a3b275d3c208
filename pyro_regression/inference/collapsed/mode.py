"""The mode of b and the effects given θ, by Newton's method: lme4's penalised iteratively reweighted least squares.

Each step goes to the mode of the working model whose quadratics touch the log densities at the present point, and is
halved until the density rises. L1 terms are kept as they are, as in `proximal`.
"""

import math
from functools import partial
from typing import NamedTuple

from torch import Tensor

from pyro_regression.guides.effects import given_vector
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import Conditional, Quadratics, WorkingModel
from pyro_regression.inference.vi.ascent import VALUE_ROUNDING
from pyro_regression.inference.vi.proximal import ProximalSolver
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.hessian import Hessian

MOST_STEPS, MOST_HALVINGS = 200, 60


class Point(NamedTuple):
    """A batch of one."""

    b: Tensor
    effects: list[Tensor]

    def towards(self, other: "Point", rate: float) -> "Point":
        pairs = zip(self.effects, other.effects, strict=True)
        return Point(self.b.lerp(other.b, rate), [own.lerp(theirs, rate) for own, theirs in pairs])


class Mode(NamedTuple):
    point: Point
    value: float  # of the log joint
    rows: Quadratics  # from the last step
    converged: bool


def find_mode(problem: Problem, theta: Tensor, tolerance: float, b: Tensor | None = None) -> Mode:
    """From `b` or from zero. It stops once a step raises the log density by less than `tolerance`."""
    theta = theta[None]

    def value_at(point: Point) -> float:
        return float(problem.log_joint(point.b, theta, point.effects, with_jacobian=False))

    no_effects = [theta.new_zeros(1, *shape) for shape in problem.design.structure.shapes]
    here = Point(theta.new_zeros(1, problem.size) if b is None else b[None], no_effects)
    value = value_at(here)
    for _ in range(MOST_STEPS):
        working = _tangent(problem, here, theta)
        conditional = working.given(theta)
        b = _proximal_b(problem, conditional, here.b, theta) if problem.prior.has_l1_terms else conditional.mean_b()
        full_step = Point(b, conditional.mean_effects(b))
        for halvings in range(MOST_HALVINGS):
            there = here.towards(full_step, 0.5**halvings)
            if (new_value := value_at(there)) >= value - VALUE_ROUNDING * abs(value):
                break
        else:  # the step points uphill, so only rounding can hide every rise
            return Mode(here, value, working.rows, math.isfinite(new_value))
        if new_value - value < tolerance * 0.5**halvings:
            return Mode(there, new_value, working.rows, True)
        here, value = there, new_value
    return Mode(here, value, working.rows, False)


def _tangent(problem: Problem, point: Point, theta: Tensor) -> WorkingModel:
    sites = problem.sites(theta)
    given = given_vector(problem.model, point.b, sites)
    (e,) = problem.design.times(given[:, :-1], point.effects)
    rows = Quadratics.tangent(lambda e: problem.row_log_probs(e, sites), e).over(problem.model.information(sites))
    priors = []
    for prior in problem.standard_priors:
        (t,) = prior.values(given, sites)
        if prior.prior.density.has_l1_term:  # it is kept apart
            priors.append(Quadratics(0 * t[None], 0 * t))
        else:
            priors.append(Quadratics.tangent(partial(prior.log_prob, sites=sites), t))
    return WorkingModel.of(problem, rows, priors)


def _proximal_b(problem: Problem, conditional: Conditional, b: Tensor, theta: Tensor) -> Tensor:
    size = problem.size
    (matrix,) = conditional.matrix
    hessian = Hessian(
        basis=eye(size, b),
        core=matrix[:size, :size],
        diagonal=b.new_zeros(size),
        cross=b.new_zeros(size, 0),
        hyper=b.new_zeros(0, 0),
    )
    solver = ProximalSolver(hessian, b[0], problem.prior.l1_terms(theta[0]), rate=1.0)
    return solver.best_b(-matrix[:size] @ conditional.given_vector(b)[0])[None]
