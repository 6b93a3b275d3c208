"""The marginal posterior of θ, with the working model fitted by expectation propagation (Minka 2001).

Let q be the working model's Normal given θ, and δᵢ the error of its i-th quadratic. Each quadratic is moved until
tilting q by exp δᵢ changes neither the mean nor the variance of the value that it applies to. Then

    log p(y | θ) ≈ log Z(θ) + Σᵢ log E_q exp δᵢ.

That is stationary in the quadratics, so its gradient by θ can hold them still. Where a level has few rows it is far
closer than Laplace's method (Hall, Johnstone, Ormerod, Wand and Yu 2020).

A row's variance under q is the derivative of the log determinant by its weight, so autograd finds them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.working import Conditional, Working, WorkingModel
from pyro_regression.inference.density.expectation import LEAST_VARIANCE, gradients
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_quadrature, quadrature_order
from pyro_regression.tensors import PIECE_NUMBERS, total

MOST_SWEEPS = 100
FEWEST_NODES = 3  # that can tell a variance
NARROWEST = 0.1  # the least share of its variance that a tilt is taken to leave, since nodes cannot resolve less
DAMPING, LEAST_RATE = 0.6, 0.1  # a sweep that does not halve the mismatch multiplies the rate by the first
SLOW = 0.8


class Nodes(NamedTuple):
    """A quadrature rule for each of some Normal values."""

    mean: Tensor
    sd: Tensor
    order: int

    def tilted(self, errors: Callable[[Tensor], Tensor]) -> Tensor:
        """The log weights (node, batch, value) after a tilt."""
        noise, weights = normal_quadrature(self.order, self.mean.device)
        return errors(self.mean.addcmul(self.sd, noise[:, None, None])) + weights.log()[:, None, None]


class Tilt(NamedTuple):
    log_mass: Tensor  # Σᵢ log E_q exp δᵢ
    matched: Working
    mismatch: Tensor  # about the sum of the KL divergences that the change in the quadratics makes

    @classmethod
    def of(cls, working: Working, nodes: Nodes, errors: Callable[[Tensor], Tensor]) -> Self:
        """`working` is in the units of the log density."""
        log_weights = nodes.tilted(errors)[:, 0].nan_to_num_(-torch.inf, neginf=-torch.inf)
        peak = log_weights.amax(0)
        noise, _ = normal_quadrature(nodes.order, peak.device)
        mass, first, second = torch.vander(noise, 3, increasing=True).T @ log_weights.sub_(peak).exp_()
        shift = first / mass
        narrowing = (second / mass - shift.square()).clamp(min=NARROWEST).reciprocal()

        variance = nodes.sd.square()
        old_slope = working.linear - working.precision * nodes.mean
        slope = old_slope + shift * narrowing / nodes.sd
        matched = Working.with_slope(nodes.mean, slope, working.precision + (narrowing - 1) / variance)
        mismatch = shift.square().sum() / 2 + ((matched.precision - working.precision) * variance).square().sum() / 4
        return cls((peak + mass.log()).sum(), matched, mismatch)


@dataclass(frozen=True, eq=False)
class Marginal:
    """The working model at one θ."""

    working: WorkingModel
    theta: Tensor
    log_tilt: Tensor | float = 0.0  # Σᵢ log E_q exp δᵢ, without the rows' part where that depends on θ
    row_nodes: Nodes | None = None  # which is then found from these
    converged: bool = True

    def log_prob(self, theta: Tensor, with_jacobian: bool = True) -> Tensor:
        """At a batch of θ, with the quadratics as they are. It is right to first order about this one."""
        return self.log_prob_of(self.working.given(theta), theta, with_jacobian)

    def log_prob_of(self, conditional: Conditional, theta: Tensor, with_jacobian: bool = True) -> Tensor:
        working, sites = self.working, conditional.sites
        value = conditional.log_normaliser + working.problem.log_hyperprior(theta, sites, with_jacobian) + self.log_tilt
        if self.row_nodes is None:
            return value
        return value + self.row_nodes.tilted(partial(working.row_errors, sites=sites)).logsumexp(0).sum(1)

    @property
    def batch_size(self) -> int:
        """The θ to take at once."""
        numbers = self.working.problem.design.structure.numbers
        if self.row_nodes is not None:
            numbers += self.row_nodes.order * len(self.row_nodes.mean)
        return max(PIECE_NUMBERS // numbers, 1)

    def moved_to(self, theta: Tensor, tolerance: float) -> "Marginal":
        """Fitted again, until the value is right to about `tolerance`."""
        working, problem = self.working, self.working.problem
        if problem.model.family.least_squares and all(each.is_normal for each in problem.standard_priors):
            return Marginal(working, theta)
        rows, priors, rate = working.rows, working.priors, 1.0
        last_mismatch = torch.inf
        for _ in range(MOST_SWEEPS):
            found = _sweep(working, rows, priors, theta)
            if not found.mismatch > tolerance:
                return found.marginal
            if found.mismatch > SLOW * last_mismatch:
                rate = max(rate * DAMPING, LEAST_RATE)
            last_mismatch = found.mismatch
            rows = rows.towards(found.rows, rate)
            priors = tuple(own.towards(new, rate) for own, new in zip(priors, found.priors, strict=True))
        return replace(found.marginal, converged=False)


class _Sweep(NamedTuple):
    marginal: Marginal  # of the quadratics that it began with
    rows: Working
    priors: list[Working]
    mismatch: float


def _sweep(last: WorkingModel, rows: Working, priors: tuple[Working, ...], theta: Tensor) -> _Sweep:
    """Match all the quadratics at once."""
    problem = last.problem
    is_exact = problem.model.family.least_squares
    if is_exact:
        working = WorkingModel(problem, rows, priors, last.gram)
        conditional, tilts, row_nodes = working.given(theta[None]), [], None
    else:
        working, conditional, row_nodes = _row_marginals(last, rows, priors, theta)
        information = problem.model.information(conditional.sites)
        tilt = Tilt.of(rows.over(1 / information), row_nodes, partial(working.row_errors, sites=conditional.sites))
        rows, tilts = tilt.matched.over(information), [tilt]
        if len(problem.model.free):
            tilts = [tilt._replace(log_mass=0 * tilt.log_mass)]
        else:
            row_nodes = None

    matched = list(priors)
    for at, prior in enumerate(problem.standard_priors):
        if not prior.is_normal:
            tilts.append(Tilt.of(priors[at], _prior_nodes(at, working, conditional), partial(working.prior_errors, at)))
            matched[at] = tilts[-1].matched
    marginal = Marginal(working, theta, total([each.log_mass for each in tilts]), row_nodes)
    return _Sweep(marginal, rows, matched, float(total([each.mismatch for each in tilts])))


def _row_marginals(
    last: WorkingModel, rows: Working, priors: tuple[Working, ...], theta: Tensor
) -> tuple[WorkingModel, Conditional, Nodes]:
    problem = last.problem
    precision = rows.precision.detach().requires_grad_()
    working = WorkingModel.of(problem, rows._replace(precision=precision), priors)
    conditional = working.given(theta[None])
    log_det = conditional.of_effects.factor.log_det() + conditional.of_b.log_det
    (by_precision,) = gradients(log_det.sum(), [precision])
    with torch.no_grad():
        sd = (2 * by_precision / conditional.of_effects.information).clamp(min=LEAST_VARIANCE).sqrt()
        b = conditional.mean_b()
        (mean,) = problem.design.times(conditional.given(b)[:, :-1], conditional.mean_effects(b))
        widest = sd.max() / conditional.of_effects.noise_sd if problem.model.family.link == "identity" else sd.max()
    return working.detached(), conditional, Nodes(mean, sd, max(quadrature_order(float(widest)), FEWEST_NODES))


@torch.no_grad()
def _prior_nodes(at: int, working: WorkingModel, conditional: Conditional) -> Nodes:
    prior, sites = working.problem.standard_priors[at], conditional.sites
    b = conditional.mean_b()
    (mean,) = prior.values(conditional.given(b), sites)
    one_sd_out = prior.values(
        conditional.given(conditional.b(torch.eye(b.shape[1], dtype=b.dtype, device=b.device))), sites
    )
    return Nodes(mean, (one_sd_out - mean).norm(dim=0), HIGHEST_ORDER)
