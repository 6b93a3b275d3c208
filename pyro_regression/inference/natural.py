"""The default run, once the guide is at its optimum: on request a check and a correction, and then the draws."""

from dataclasses import replace

import torch
from tqdm import tqdm

from pyro_regression.alerts import warn
from pyro_regression.guides import Guide, MeanField, MultivariateNormal
from pyro_regression.inference.mcmc.correction import correct
from pyro_regression.inference.mcmc.mixture import correct_modes
from pyro_regression.inference.outcome import Diagnostics, Method, Outcome, corrected, guide_draws, warn_unconverged
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.vi.ascent import Optimum
from pyro_regression.inference.vi.check import ACCEPTABLE, Reported, guide_error, narrowing

OTHER_MODE = 3.0  # a mode within this much of the best ELBO holds a twentieth of the mass or more


def run_natural(
    guide: Guide, optima: list[Optimum], settings: Settings, generator: torch.Generator, bar: tqdm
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
            bar.set_description_str("HMC", refresh=False)
            if others:
                chains = correct_modes(optima, settings.draws, generator, bar.update)
            else:
                full_rank = found.estimate.as_kind(MultivariateNormal)
                chains = correct(log_joint, full_rank, settings.draws, generator, bar.update)
            return corrected(chains, settings.draws, losses, report)
    elif not found.converged:
        warn_unconverged(report)
    elif others and others[0].last.value > found.last.value - OTHER_MODE:
        warn("The posterior has several modes, and this guide covers only the largest. Use guide='auto'.")
    elif factor is not None and (isinstance(guide, MeanField) or log_joint.prior.learned_scales):
        variances = Reported.of(log_joint.model).variances(factor)
        report = replace(report, narrowing=narrowing(log_joint.prior, variances, hessian))
    return Outcome(*guide_draws(log_joint.model.layout, loc, factor, settings.draws, generator), losses, report)
