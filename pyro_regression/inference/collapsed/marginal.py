"""The marginal posterior of θ, with the working model fitted by expectation propagation.

The quadratics are moved until their `tilts` change no mean and no variance. With Z(θ) the working model's integral,

    log p(y | θ) ≈ log Z(θ) + Σ log mass of each tilt.

That is stationary in the quadratics, so its gradient by θ can hold them still. Where a level has few rows it is far
closer than Laplace's method (Hall, Johnstone, Ormerod, Wand and Yu 2020).

A row's covariance is the derivative of the log determinant by its weight, so autograd finds them all.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.prior_tilts import PriorNodes
from pyro_regression.inference.collapsed.tilts import RowNodes
from pyro_regression.inference.collapsed.working import Conditional, Quadratics, WorkingModel
from pyro_regression.inference.density.expectation import gradients
from pyro_regression.tensors import PIECE_NUMBERS, total

MOST_SWEEPS = 100
SLOW = 0.8  # the share of the mismatch that a sweep may leave
DAMPING, LEAST_RATE = 0.6, 0.1  # a slower sweep multiplies the rate by the first


@dataclass(frozen=True, eq=False)
class Marginal:
    """The working model at one θ."""

    working: WorkingModel
    theta: Tensor
    log_mass: Tensor | float = 0.0  # of the tilts, without those that depend on θ
    nodes: RowNodes | None = None  # unless the rows are Gaussian
    prior_nodes: tuple[PriorNodes, ...] = ()  # of the priors whose tilts depend on θ
    keeps_orders: bool = False  # of the quadrature as it moves, so that its values can be compared closely
    converged: bool = True

    def given(self, theta: Tensor) -> Conditional:
        """At a batch of θ. The family's parameters move only the tilt, whose nodes belong to the present ones."""
        if self.nodes is None:
            return self.working.given(theta)
        count = len(self.working.problem.model.free)
        return self.working.given(torch.cat([self.theta[:count].expand(len(theta), -1), theta[:, count:]], dim=1))

    def log_prob(self, theta: Tensor) -> Tensor:
        """At a batch of θ, with the quadratics as they are. It is right to first order about this one."""
        return self.log_prob_of(self.given(theta), theta)

    def log_prob_of(self, conditional: Conditional, theta: Tensor, with_jacobian: bool = True) -> Tensor:
        problem = self.working.problem
        sites = problem.sites(theta)
        value = conditional.log_normaliser + problem.log_hyperprior(theta, sites, with_jacobian) + self.log_mass
        if self.nodes is not None and len(problem.model.free):
            value = value + self.nodes.log_mass(problem, sites)
        return total([value, *(each.log_mass(self.working, sites) for each in self.prior_nodes)])

    @property
    def batch_size(self) -> int:
        """The θ to take at once."""
        problem = self.working.problem
        numbers = problem.design.structure.numbers
        if self.nodes is not None and len(problem.model.free):
            numbers += self.nodes.numbers
        return max(PIECE_NUMBERS // numbers, 1)

    def moved_to(self, theta: Tensor, tolerance: float) -> "Marginal":
        """Fitted again, until the value is right to about `tolerance`."""
        working, problem = self.working, self.working.problem
        if problem.model.family.least_squares and problem.has_normal_priors:
            return Marginal(working, theta)
        marginal, rows, priors = self, working.rows, working.priors
        rate, last_mismatch = 1.0, torch.inf
        for _ in range(MOST_SWEEPS):
            marginal, new_rows, new_priors, mismatch = _sweep(marginal, rows, priors, theta)
            if not mismatch > tolerance:
                return marginal
            if mismatch > SLOW * last_mismatch:
                rate = max(rate * DAMPING, LEAST_RATE)
            last_mismatch = mismatch
            rows = rows.towards(new_rows, rate)
            priors = tuple(own.towards(new, rate) for own, new in zip(priors, new_priors, strict=True))
        return replace(marginal, converged=False)


class _Sweep(NamedTuple):
    marginal: Marginal  # of the quadratics that it began with
    rows: Quadratics
    priors: list[Quadratics]
    mismatch: float


def _sweep(last: Marginal, rows: Quadratics, priors: tuple[Quadratics, ...], theta: Tensor) -> _Sweep:
    """Match all the quadratics at once."""
    problem = last.working.problem
    log_mass = mismatch = theta.new_zeros(())
    if problem.model.family.least_squares:
        working, nodes = replace(last.working, priors=priors), None
        conditional = working.given(theta[None])
    else:
        working, nodes, conditional = _with_nodes(last, rows, priors, theta)
        of_rows, rows, mismatch = nodes.tilt(problem, conditional.sites)
        log_mass = log_mass if len(problem.model.free) else of_rows

    matched, kept = list(priors), []
    for at, prior in enumerate(problem.standard_priors):
        if not prior.is_normal:
            prior_nodes = PriorNodes.of(at, working, conditional)
            tilt = prior_nodes.tilt(working, conditional.sites)
            matched[at] = tilt.matched
            mismatch = mismatch + tilt.mismatch
            if prior.reads_the_family:
                kept.append(prior_nodes)
            else:
                log_mass = log_mass + tilt.log_mass
    marginal = Marginal(working, theta, log_mass, nodes, tuple(kept), last.keeps_orders)
    return _Sweep(marginal, rows, matched, float(mismatch))


def _with_nodes(
    last: Marginal, rows: Quadratics, priors: tuple[Quadratics, ...], theta: Tensor
) -> tuple[WorkingModel, RowNodes, Conditional]:
    precision = rows.precision.detach().requires_grad_()
    working = WorkingModel.of(last.working.problem, rows._replace(precision=precision), priors)
    conditional = working.given(theta[None])
    log_det = conditional.of_effects.factor.log_det() + conditional.of_b.log_det
    (by_precision,) = gradients(log_det.sum(), [precision])
    with torch.no_grad():
        covariances = (by_precision + by_precision.transpose(0, 1)) / conditional.of_effects.information
        nodes = RowNodes.of(conditional, covariances, working)
    if last.nodes is not None and last.keeps_orders:
        nodes = nodes._replace(orders=last.nodes.orders)
    elif last.nodes is not None and last.theta is theta:  # orders that went up and down would never let it settle
        nodes = nodes._replace(orders=tuple(map(max, nodes.orders, last.nodes.orders)))
    return working.detached(), nodes, conditional
