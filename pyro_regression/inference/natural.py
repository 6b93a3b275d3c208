"""The default run, once the guide is at its optimum: on request a check and a correction, and then the draws."""

from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.alerts import warn
from pyro_regression.guides import Guide, MeanField, MultivariateNormal
from pyro_regression.inference.mcmc.correction import CHAINS, FEWEST_DRAWS, Effort, sample, target_of
from pyro_regression.inference.mcmc.importance import resample
from pyro_regression.inference.mcmc.mixture import correct_modes
from pyro_regression.inference.mcmc.split import split_rows
from pyro_regression.inference.outcome import (
    Diagnostics,
    Method,
    Outcome,
    corrected,
    guide_draws,
    resampled,
    warn_unconverged,
)
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.check import ACCEPTABLE, Reported, guide_error, narrowing
from pyro_regression.inference.vi.modes import ONE_MODE_ONLY, OTHER_MODE
from pyro_regression.progress import Progress
from pyro_regression.tensors import PIECE_NUMBERS
from pyro_regression.workspace import workspace

MANY_ROWS = 1000
MOST_RESAMPLED = 40  # coordinates. In more, the weights are seldom even enough


def run_natural(
    guide: Guide, optima: list[Optimum], settings: Settings, generator: torch.Generator, progress: Progress
) -> Outcome:
    """From the guide's optimum at each mode that counts, the best first."""
    found, *others = optima
    log_joint, losses = found.log_joint, found.losses
    loc, factor, hessian = found.estimate
    guide.load(loc, factor)
    method: Method = "point" if factor is None else "guide"
    report = Diagnostics(guide.name, method, found.converged, len(losses), str(loc.device))

    if settings.correct and factor is not None:
        if found.converged and isinstance(guide, MultivariateNormal) and not others:
            report = replace(report, guide_error=guide_error(log_joint, loc, factor, generator))
        if report.guide_error is None or report.guide_error > ACCEPTABLE:
            return _corrected(optima, report, settings.draws, generator, progress)
    elif not found.converged:
        warn_unconverged(report)
    elif others and others[0].last.value > found.last.value - OTHER_MODE:
        warn(ONE_MODE_ONLY)
    elif factor is not None and (isinstance(guide, MeanField) or log_joint.prior.learned_scales):
        variances = Reported.of(log_joint.model).variances(factor)
        report = replace(report, narrowing=narrowing(log_joint.prior, variances, hessian))
    return Outcome(*guide_draws(log_joint.model.layout, loc, factor, settings.draws, generator), losses, report)


def _corrected(
    optima: list[Optimum], report: Diagnostics, count: int, generator: torch.Generator, progress: Progress
) -> Outcome:
    found, *others = optima
    losses = found.losses
    if others:
        progress.stage(f"{len(optima)} modes, so sampling each")
        return corrected(correct_modes(optima, count, generator, progress), count, losses, report)
    log_joint = found.log_joint
    split = split_rows(found, generator)
    target = target_of(log_joint, found.estimate.as_kind(MultivariateNormal), split, generator)
    log_joint = log_joint if split is None else split.wide

    # Weighing proposals takes no gradients, which are most of the work where the rows are costly or many.
    is_costly = log_joint.model.family.cost > 1 or log_joint.row_count >= MANY_ROWS
    if is_costly and target.size <= MOST_RESAMPLED and not log_joint.prior.learned_scales:
        numbers = log_joint.row_count * len(log_joint.model.layout.predictors)  # for one proposal
        size = max(PIECE_NUMBERS // numbers, CHAINS)

        progress.stage("Not quite Normal, so weighing draws")

        def log_prob(x: Tensor) -> Tensor:
            progress.tick()
            return torch.cat([target.log_prob(piece) for piece in x.split(size)])

        with workspace(min(size, FEWEST_DRAWS) * numbers):
            draws = resample(log_prob, target.size, target.size, max(count, FEWEST_DRAWS), generator)
        if draws is not None:
            return resampled(target.sites(draws.x), draws.ess, count, losses, report)
    progress.stage("Not quite Normal, so sampling")
    return corrected(sample(target, Effort(count), generator, progress), count, losses, report)
