"""Draw from the exact posterior: by importance resampling where that works, and otherwise by HMC."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.emulator import Emulator
from pyro_regression.inference.collapsed.marginal import Marginal
from pyro_regression.inference.collapsed.peak import Peak
from pyro_regression.inference.collapsed.skew import Skew
from pyro_regression.inference.collapsed.target import Collapsed
from pyro_regression.inference.mcmc.correction import CHAINS, CHAINS_IF_TINY, FEWEST_DRAWS, Effort, Target, sample
from pyro_regression.inference.mcmc.importance import Resampled, resample
from pyro_regression.inference.mcmc.mixture import log_integral
from pyro_regression.inference.mcmc.signed_root import SignedRootMap, Slices
from pyro_regression.inference.outcome import Outcome, corrected, resampled
from pyro_regression.model import Sites
from pyro_regression.progress import Progress
from pyro_regression.tensors import in_pieces

FEW_NUMBERS = 1500  # in a pass for one chain, up to which more chains cost little more
REFINEMENTS = 2  # of θ's map, where its slices were not enough
FIRST_STEPS = 2  # in a trajectory


class Part(NamedTuple):
    """The posterior about one peak, which is all of it unless there are several."""

    peak: Peak
    effort: Effort
    log_share: Callable[[Tensor, Tensor], Tensor] | None = None  # of (b, θ), as in `mcmc/mixture`


def draw_exactly(
    part: Part, so_far: Outcome, generator: torch.Generator, progress: Progress, *, with_chains: bool
) -> Outcome | None:
    """None, where it would take chains and those are not allowed."""
    progress.stage("Weighing draws of the group effects and their sds")
    peak, marginal, count = part.peak, part.peak.marginal, part.effort.draws
    slices = Slices.of(partial(_in_batches, marginal), marginal.theta, peak.value, peak.inverse_hessian)
    density = Collapsed(marginal.working, SignedRootMap.of(slices), Skew.of(marginal), log_share=part.log_share)
    density = density.with_response(generator)
    found = _resampled(density, max(count, FEWEST_DRAWS), generator, progress)
    if found is None and len(marginal.theta):
        of_theta = _rough_log_prob(marginal, slices)
        for _ in range(REFINEMENTS):
            density = replace(density, theta_map=density.theta_map.refined(of_theta, generator))
        density = density.with_response(generator)
        found = _resampled(density, max(count, FEWEST_DRAWS), generator, progress)

    def sites(x: Tensor) -> Sites:
        numbers = marginal.working.problem.design.structure.numbers
        return in_pieces(partial(density.sites, generator=generator), x, numbers)

    def with_mass(outcome: Outcome, x: Tensor) -> Outcome:
        if part.log_share is None:
            return outcome
        log_mass = log_integral(density.log_prob, x, generator) + density.theta_map.factor.logdet()
        return outcome._replace(log_mass=float(log_mass))

    if found is not None:
        return with_mass(resampled(sites(found.x), found.ess, count, so_far.losses, so_far.diagnostics), found.x)
    if not with_chains:
        return None
    progress.stage("Skewed group effects, so sampling")
    size, chains = sum(density.sizes), CHAINS_IF_TINY if density.numbers <= FEW_NUMBERS else CHAINS
    target = Target(density.log_prob, size, sites, chains, FIRST_STEPS, is_partial=size < sum(density.whole_sizes))
    correction = sample(target, part.effort, generator, progress)
    return with_mass(corrected(correction, count, so_far.losses, so_far.diagnostics), correction.x.flatten(0, 1))


def _resampled(density: Collapsed, count: int, generator: torch.Generator, progress: Progress) -> Resampled | None:
    def log_prob(x: Tensor) -> Tensor:
        progress.tick()
        return torch.cat([density.log_prob(piece) for piece in x.split(density.batch_size)])

    return resample(log_prob, sum(density.sizes), density.sizes[0], count, generator)


def _rough_log_prob(marginal: Marginal, slices: Slices) -> Callable[[Tensor], Tensor]:
    """The family's parameters would need every row's quadrature for every θ, so they follow their slices instead."""
    model = marginal.working.problem.model
    if marginal.nodes is None or not len(model.free):
        return partial(_in_batches, marginal)
    emulator, untilted = Emulator.of(slices, model.layout), replace(marginal, nodes=None, prior_nodes=())
    is_of_family = torch.arange(len(slices.peak), device=slices.peak.device) < len(model.free)

    def log_prob(theta: Tensor) -> Tensor:
        of_family = emulator(theta.where(is_of_family, slices.peak))
        return of_family + _in_batches(untilted, slices.peak.where(is_of_family, theta))

    return log_prob


def _in_batches(marginal: Marginal, theta: Tensor) -> Tensor:
    return torch.cat([marginal.log_prob(piece) for piece in theta.split(marginal.batch_size)])
