"""Climb the marginal posterior of θ, and take a Normal guide over (b, θ) from its peak.

θ has the mean θ* and the precision H of the peak. Given θ, b is the working model's Normal at θ*, of precision P, with
a mean that follows θ by the slope K. In the blocks of `Hessian` that is  C = −P K,  G = H + Kᵀ P K.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.guides import Delta
from pyro_regression.guides.effects import given_vector
from pyro_regression.inference.collapsed.marginal import Marginal
from pyro_regression.inference.collapsed.mode import find_mode
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import Quadratics, WorkingModel
from pyro_regression.inference.density.expectation import gradients
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.bfgs import Probe, Search, climb
from pyro_regression.inference.vi.optimum import find_optimum
from pyro_regression.inference.vi.start import LOG_SD_INFORMATION, first_theta
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model import Model

ROUGH_MODE = 1.0  # a rise in the log density from which expectation propagation can take over
DIFFERENCE = 0.3  # posterior sds between the gradients that give H. Less would magnify their noise
LEAST_CURVATURE = 0.1  # of H. Where it is flatter, a Normal says nothing of how far the posterior reaches
ON_THE_PEAK = 25  # times the search's own tolerance: by the true H, it may have stopped this far short
MOST_CLIMBS = 4
CORRELATION_INFORMATION = 1 / 8  # that a pair of values holds about their correlation's entry of θ, beside a log sd's


class Tolerances(NamedTuple):
    """How closely the peak is found."""

    value: float  # the tolerance of the marginal's value
    settled: float  # the squared length of a step, in posterior sds, at which to stop
    refits: bool  # whether each θ gets a working model of its own, also in finding H


FOR_A_POINT = Tolerances(value=1e-7, settled=1e-7, refits=True)
FOR_A_GUIDE = Tolerances(value=1e-4, settled=1e-3, refits=True)
FOR_A_START = Tolerances(value=3e-2, settled=2e-2, refits=False)  # of a sampler that corrects it


class Overflow(ValueError):
    """The density is not finite at a guess."""


class Guess(NamedTuple):
    theta: Tensor
    b: Tensor | None = None  # which matters only where there are several modes given θ


class Peak(NamedTuple):
    marginal: Marginal
    value: float
    gradient: Tensor
    inverse_hessian: Tensor  # H⁻¹
    converged: bool
    losses: list[float]
    slope: Tensor | None = None  # K, once the peak is shaped. Until then H is only what BFGS has seen of it

    @property
    def problem(self) -> Problem:
        return self.marginal.working.problem

    @property
    def b(self) -> Tensor:
        return self.marginal.given(self.marginal.theta[None]).mean_b()[0]

    @property
    def guess(self) -> Guess:
        """That leads back here."""
        return Guess(self.marginal.theta, self.b)

    @property
    def log_mass(self) -> float:
        """By Laplace's method, up to a constant. A peak without a shape has only its height."""
        return self.value if self.slope is None else self.value + float(self.inverse_hessian.logdet()) / 2

    def estimate(self) -> Estimate:
        assert self.slope is not None
        marginal = self.marginal
        conditional = marginal.working.given(marginal.theta[None])
        (b,) = conditional.mean_b()
        precision = conditional.matrix[0, : len(b), : len(b)]
        cross = -precision @ self.slope
        hyper = torch.linalg.inv(self.inverse_hessian) - self.slope.T @ cross
        hessian = Hessian(eye(len(b), b), precision, torch.zeros_like(b), cross, hyper)
        return Estimate(torch.cat([b, marginal.theta]), None, hessian)


def first_guess(model: Model, ungrouped: LogJoint) -> Guess:
    """It also refuses separated data under a flat prior, which no group effects would cure."""
    if ungrouped.prior.has_flat_part and model.family.can_saturate:
        find_optimum(ungrouped, Delta, Budget())
    theta = model.layout.origin[model.layout.size :]
    theta[: len(model.free)] = first_theta(ungrouped)[: len(model.free)]
    return Guess(theta)


def find_peak(
    problem: Problem, guess: Guess, tolerances: Tolerances, budget: Budget, *, with_jacobian: bool = True
) -> Peak:
    """A MAP is the mode in the user's units, and so has no Jacobian."""
    theta, b = guess
    if problem.model.family.least_squares:
        working = WorkingModel.least_squares(problem)
    else:
        working = WorkingModel.of(problem, find_mode(problem, theta, ROUGH_MODE, b).rows)
    if b is not None:
        working = replace(working, priors=tuple(_priors_at(problem, b, theta)))
    start = Peak(Marginal(working, theta), -torch.inf, 0 * theta, _first_inverse_hessian(problem), False, [])
    return _climbed(start, tolerances, budget, with_jacobian)


def find_shape(problem: Problem, guess: Guess, tolerances: Tolerances, budget: Budget) -> Peak:
    """BFGS knows H only along its steps, so it may stop short. It then goes on with the true one."""
    peak = _shaped(find_peak(problem, guess, tolerances, budget), tolerances)
    for _ in range(MOST_CLIMBS):
        squared_step = peak.gradient @ peak.inverse_hessian @ peak.gradient
        if not peak.converged or squared_step < ON_THE_PEAK * tolerances.settled:
            break
        peak = _shaped(_climbed(peak, tolerances, budget, with_jacobian=True), tolerances)
    return peak


def _priors_at(problem: Problem, b: Tensor, theta: Tensor) -> Iterator[Quadratics]:
    """Normals of the priors' own variances, widened until they pull on b no harder than those do."""
    sites = problem.sites(theta[None])
    given = given_vector(problem.model, b[None], sites)
    for prior in problem.standard_priors:
        (t,) = prior.values(given, sites)
        precision = torch.ones_like(t)
        if not prior.is_normal:
            pull = Quadratics.tangent(partial(prior.log_prob, sites=sites), t).slope(t)
            precision = (pull / t).abs().clamp(max=1).nan_to_num(1)
        yield Quadratics(precision[None], 0 * t)


def _climbed(start: Peak, tolerances: Tolerances, budget: Budget, with_jacobian: bool) -> Peak:
    losses = list(start.losses)

    def probe(near: Marginal, move: Tensor) -> Probe[Marginal]:
        marginal = near.moved_to(near.theta + move, tolerances.value)
        (value,), (gradient,), _ = _derivatives(marginal, marginal.theta[None], with_jacobian)
        losses.append(-float(value))
        budget.tick()
        return Probe(marginal, float(value) if gradient.isfinite().all() else torch.nan, gradient)

    search = Search(probe, lambda: len(losses) >= budget.steps, 10 * tolerances.value, tolerances.settled)
    first = probe(start.marginal, torch.zeros_like(start.marginal.theta))
    if not math.isfinite(first.value):
        raise Overflow(
            "The density overflows at the first guess of the groups' sds. Is a fixed sd, or a prior's scale, many "
            "orders of magnitude from the size of the effects? Or does a column hold a far code for 'missing'?"
        )
    top, inverse, converged = climb(search, first, start.inverse_hessian)
    marginal = replace(top.state, keeps_orders=True)
    return Peak(marginal, top.value, top.gradient, inverse, converged and marginal.converged, losses)


def _derivatives(marginal: Marginal, theta: Tensor, with_jacobian: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """For a batch of θ: the values, their gradients, and the means of b."""
    leaf = theta.clone().requires_grad_()
    conditional = marginal.given(leaf)
    values = marginal.log_prob_of(conditional, leaf, with_jacobian)
    with torch.no_grad():
        b = conditional.mean_b()
    return values.detach(), gradients(values.sum(), [leaf])[0], b


def _shaped(peak: Peak, tolerances: Tolerances) -> Peak:
    """With H and K from differences."""
    marginal, b = peak.marginal, peak.b[None]
    if not len(marginal.theta):
        return peak._replace(slope=b.T[:, :0])
    steps = DIFFERENCE * torch.linalg.inv(peak.inverse_hessian).diagonal().rsqrt().clamp(max=1)
    places = marginal.theta + steps.diag()
    if tolerances.refits:
        parts = [_derivatives(marginal.moved_to(each, tolerances.value), each[None]) for each in places]
    else:
        parts = [_derivatives(marginal, piece) for piece in places.split(marginal.batch_size)]
    _, moved_gradients, moved_b = map(torch.cat, zip(*parts, strict=True))

    differences = (peak.gradient - moved_gradients) / steps[:, None]
    values, vectors = torch.linalg.eigh((differences + differences.T).nan_to_num(0, 0, 0) / 2)
    inverse = vectors / values.abs().clamp(min=LEAST_CURVATURE) @ vectors.T
    return peak._replace(inverse_hessian=inverse, slope=(moved_b - b).T / steps)


def _first_inverse_hessian(problem: Problem) -> Tensor:
    """As if each hyperparameter were the log sd of all the values that it applies to."""
    model = problem.model
    counts = dict.fromkeys(model.layout.hyperparameters.names, problem.count)
    counts |= {name: sum(map(len, priors)) for name, priors in problem.prior.learned_scales.items()}
    for term in model.layout.groups:
        counts |= {each.name: term.shape[0] for each in term.hyperparameters}
        counts |= {each.name: term.shape[0] * CORRELATION_INFORMATION for each in term.partial_correlations}
    return (1 / (LOG_SD_INFORMATION * model.layout.unit.new_tensor(list(counts.values())))).diag()
