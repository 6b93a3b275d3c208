"""Maximise the ELBO where θ and the width of b depend so strongly on each other that plain steps would crawl.

The profile  F(μ) = max ELBO over guides whose θ has the mean μ  is climbed by BFGS.
Natural-gradient steps do the inner maximum, and by the envelope theorem ∇F is the ELBO's gradient by μ there.
"""

import torch
from torch import Tensor

from pyro_regression.guides import Guide
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import CLOSE, Budget, Optimum, maximize
from pyro_regression.inference.vi.bfgs import Probe, Search, climb
from pyro_regression.inference.vi.start import LOG_SD_INFORMATION
from pyro_regression.inference.vi.step import Estimate, Goal

INNER_TOLERANCE = CLOSE / 5  # BFGS takes differences of gradients, which need more digits than the guide itself
VALUE_NOISE = 1e-3  # a fall in the profile that the inner tolerance can account for


def maximize_profile(log_joint: LogJoint, start: Estimate, kind: type[Guide], budget: Budget) -> Optimum:
    goal, size = Goal(kind, INNER_TOLERANCE, fix_theta=True), log_joint.size
    losses: list[float] = []

    def profile(log_joint: LogJoint, estimate: Estimate, move: Tensor) -> Probe[Optimum]:
        loc = estimate.loc + torch.cat([move.new_zeros(size), move])
        found = maximize(log_joint, estimate._replace(loc=loc), goal, budget.of(budget.steps - len(losses)))
        losses.extend(found.losses)
        return Probe(found, found.last.value, found.last.expansion.gradient[size:])

    search = Search[Optimum](
        probe=lambda near, move: profile(near.log_joint, near.estimate, move),
        is_spent=lambda: len(losses) >= budget.steps,
        value_noise=VALUE_NOISE,
    )
    first = profile(log_joint, start, torch.zeros_like(start.loc[size:]))
    top, _, converged = climb(search, first, _first_inverse_hessian(log_joint))
    return top.state._replace(converged=converged and top.state.converged, losses=losses)


def _first_inverse_hessian(log_joint: LogJoint) -> Tensor:
    """As if each hyperparameter were the log sd of as many values as the data can tell it about."""
    sizes = {name: sum(map(len, priors)) for name, priors in log_joint.prior.learned_scales.items()}
    counts = [min(sizes.get(name, log_joint.size), log_joint.moments.count) for name in log_joint.hyperparameters.names]
    return (1 / (LOG_SD_INFORMATION * log_joint.hessian_basis.new_tensor(counts))).diag()
