"""One natural-gradient step on the ELBO.

Let g and H be the means, under the guide Normal(m, H₀⁻¹), of the log joint's gradient and negated Hessian. A step of
rate ρ in the guide's natural parameters is

    H₁ = (1 − ρ) H₀ + ρ H,      m₁ = m + ρ H₁⁻¹ g,      new guide = Normal(m₁, H₁⁻¹).

This is variational Newton (Opper and Archambeau 2009; Khan and Lin 2017). At a point it is Newton's method, and a
mean-field guide keeps only the diagonal of H₁ for its variances. The solve goes by blocks, with H₁ = [[P, C], [Cᵀ, G]]:

    Δθ = (G − Cᵀ P⁻¹ C)⁻¹ (g_θ − Cᵀ P⁻¹ g_b),      Δb = P⁻¹ (g_b − C Δθ).
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pyro_regression.guides import Delta, Guide
from pyro_regression.inference.density.log_joint import Expansion, LogJoint
from pyro_regression.inference.vi.proximal import ProximalSolver
from pyro_regression.linalg.factors import JointFactor
from pyro_regression.linalg.hessian import Hessian

LONGEST_THETA_STEP = 2.0  # θ is mostly logarithms, where a quadratic is not to be trusted far


class Estimate(NamedTuple):
    """A guide's mean and covariance factor, which is None for a point, and the Hessian that they came from."""

    loc: Tensor
    factor: JointFactor | None
    hessian: Hessian

    def as_kind(self, kind: type[Guide]) -> "Estimate":
        return self._replace(factor=kind.best_factor(self.hessian))


@dataclass(frozen=True)
class Goal:
    """What a run of steps looks for."""

    kind: type[Guide]
    tolerance: float  # the distance from the optimum, in posterior sds, at which it may stop
    fix_theta: bool = False  # whether the mean of θ stays where it is
    # In an exponential tail, as with a far row, steps are short in sds but the optimum is many of them away. They then
    # shrink only slowly. So a loose tolerance may ask for steps that shrink fast too.
    must_contract: bool = False


class Step(NamedTuple):
    to: Estimate
    length: float  # of the move in the mean, in posterior sds


class Solver(Protocol):
    def best_b(self, gradient: Tensor) -> Tensor:
        """The top of the quadratic in b with this gradient."""

    def theta_factor(self) -> Tensor:
        """The factor of (G − Cᵀ P⁻¹ C)⁻¹."""


@dataclass(frozen=True)
class NewtonSolver:
    hessian: Hessian
    b: Tensor

    def best_b(self, gradient: Tensor) -> Tensor:
        return self.b + self.hessian.factor.solve(gradient)

    def theta_factor(self) -> Tensor:
        return self.hessian.inverse.hyper


def natural_step(log_joint: LogJoint, goal: Goal, start: Estimate, expansion: Expansion, rate: float) -> Step:
    """`expansion` holds g and H, and `start` m and H₀."""
    hessian = expansion.hessian if rate == 1 else start.hessian.towards(expansion.hessian, rate)
    b, theta = start.loc.tensor_split([log_joint.size])
    b_gradient, theta_gradient = (rate * expansion.gradient).tensor_split([log_joint.size])
    solver: Solver = NewtonSolver(hessian, b)
    if goal.kind is Delta and log_joint.prior.has_l1_terms:
        solver = ProximalSolver(hessian, b, log_joint.prior.l1_terms(theta), rate)

    new_b = solver.best_b(b_gradient)
    squared_length = hessian.squared_length(new_b - b)
    if len(theta) and not goal.fix_theta:
        theta_factor = solver.theta_factor()
        whitened = (theta_gradient - (new_b - b) @ hessian.cross) @ theta_factor
        squared_length = squared_length + whitened @ whitened
        move = theta_factor @ whitened
        move *= (LONGEST_THETA_STEP / move.abs().max()).clamp(max=1)
        theta = theta + move
        new_b = solver.best_b(b_gradient - hessian.cross @ move)
    estimate = Estimate(torch.cat([new_b, theta]), goal.kind.best_factor(hessian), hessian)
    return Step(estimate, float(squared_length.sqrt()))
