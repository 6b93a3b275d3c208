"""The default run: natural-gradient steps, and on request a check and a correction."""

from dataclasses import replace

import torch
from tqdm import tqdm

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.guides import Guide, MeanField, MultivariateNormal
from pyro_regression.inference.ascent import Ledger
from pyro_regression.inference.correction import Correction, correct
from pyro_regression.inference.judge import ACCEPTABLE, guide_error, narrowing
from pyro_regression.inference.optimum import MOST_STEPS, find_optimum
from pyro_regression.inference.outcome import Diagnostics, Outcome, guide_draws, in_chains
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.step import spread_of
from pyro_regression.inference.target import Target


def run_natural(guide: Guide, target: Target, settings: Settings, generator: torch.Generator, bar: tqdm) -> Outcome:
    ledger = Ledger(settings.num_steps or MOST_STEPS, bar.update)
    found = find_optimum(target, type(guide), ledger)
    loc, spread, curvature = found.estimate
    guide.load(loc, spread)
    steps = len(ledger.losses)
    report = Diagnostics(guide.name, "point" if spread is None else "guide", found.converged, steps, str(loc.device))
    full = spread_of(MultivariateNormal, curvature) if isinstance(guide, MeanField) else spread

    if settings.correct and full is not None:
        if found.converged and full is spread:
            report = replace(report, guide_error=guide_error(target, loc, full, generator))
        if report.guide_error is None or report.guide_error > ACCEPTABLE:
            bar.set_description_str("HMC", refresh=False)
            chains = correct(target, found.estimate._replace(spread=full), settings.draws, generator, bar.update)
            return _corrected(chains, settings.draws, ledger.losses, report)
    elif not found.converged:
        warn(
            f"The fit did not converge in {steps} steps, and its numbers are not to be trusted. "
            "Raise num_steps if you set it; otherwise try tighter priors.",
            ConvergenceWarning,
        )
    elif spread is not None and (full is not spread or target.model.learns_scale):
        report = replace(
            report, narrowing=narrowing(target, target.variances(spread), found.estimate._replace(spread=full))
        )
    return Outcome(*guide_draws(target.coordinates, loc, spread, settings.draws, generator), ledger.losses, report)


def _corrected(chains: Correction, count: int, losses: list[float], report: Diagnostics) -> Outcome:
    if not chains.trusted:
        warn(
            f"The posterior is not trustworthy after {chains.passes:,} passes over the rows: R-hat {chains.r_hat:.3f}, "
            f"effective sample size {chains.ess:,.0f}, {chains.divergences} divergences. Try tighter priors, a Normal "
            "prior or a fixed scale, or run Pyro's NUTS on the model.",
            ConvergenceWarning,
        )
    report = replace(
        report,
        method="hmc",
        converged=chains.trusted,
        r_hat=chains.r_hat,
        ess=chains.ess,
        divergences=chains.divergences,
        passes=chains.passes,
    )
    draws = {name: in_chains(site.flatten(0, 1)[:count], site.shape[1]) for name, site in chains.sites.items()}
    return Outcome(draws, {name: site.mean((0, 1)) for name, site in chains.sites.items()}, losses, report)
