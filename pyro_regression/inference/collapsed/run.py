"""The default run for a model with group effects: climb to the peak, set the guide, and draw.

The checked posterior is exact where the rows and a factorisation can be afforded for every draw, and is otherwise
emulated.
"""

from dataclasses import replace

import torch
from torch import Tensor
from tqdm import tqdm

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.guides import Delta, Guide
from pyro_regression.guides.effects import as_sites, standardised
from pyro_regression.inference.collapsed.emulation import emulate
from pyro_regression.inference.collapsed.exact import draw_exactly
from pyro_regression.inference.collapsed.guided import CHEAP, elbo, with_effects
from pyro_regression.inference.collapsed.mode import find_mode
from pyro_regression.inference.collapsed.peak import FOR_A_GUIDE, FOR_A_POINT, FOR_A_START, Peak, find_peak, find_shape
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import RESIDUAL_FLOOR
from pyro_regression.inference.identifiability import PERFECT_FIT
from pyro_regression.inference.outcome import Diagnostics, Outcome, all_in_chains, guide_draws, warn_unconverged
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.check import Reported, narrowing

# In entry-wise operations. A row's log likelihood costs about this many, and a sweep over it this many times more.
ROW_COST, SWEEP_COST = 5, 40
EXACT_COST = 1.5e5  # for each point, up to which a family other than the Gaussian is drawn exactly
LAST_RESORT = 3e6  # and up to which any is, if the emulator's error is over:
ACCEPTABLE = 0.05
MOST_EXACT_EFFECTS = 20_000  # since exact draws keep them all
TOO_INTRICATE = (
    "The sds and correlations of the groups depend on each other in ways that a model this large cannot follow, so "
    "the posterior may be off by {:.0%} of an sd. Drop a correlation with ||, or a term with few levels."
)
MODE_TOLERANCE = 1e-10
PERFECT = 100  # times the floor under the residuals


def run_collapsed(
    guide: Guide, problem: Problem, theta: Tensor, settings: Settings, generator: torch.Generator, bar: tqdm
) -> Outcome:
    """From a guess of θ."""
    budget = Budget(settings.num_steps or Budget().steps, bar.update)
    if isinstance(guide, Delta):
        return _point(guide, problem, theta, budget)
    is_gaussian = problem.model.family.least_squares
    cost = problem.design.structure.cost + (0 if is_gaussian else ROW_COST * len(problem.design))
    is_exact = settings.correct and cost <= (CHEAP if is_gaussian else EXACT_COST)

    shaped = find_shape(problem, theta, FOR_A_START if is_exact else FOR_A_GUIDE, budget)
    peak, estimate = _checked_for_a_perfect_fit(shaped.peak), shaped.estimate().as_kind(type(guide))
    assert estimate.factor is not None
    guide.load(estimate.loc, estimate.factor)
    guide.load_effects(peak.marginal.working.gram)
    grams = guide.grams(problem.model)
    losses = [*peak.losses, -elbo(problem, grams, estimate.loc, estimate.factor, generator)]
    report = Diagnostics(guide.name, "guide", peak.converged, len(peak.losses), str(theta.device))

    if not settings.correct:
        warn_unconverged(report)
        variances = Reported.of(problem.model).variances(estimate.factor)
        report = replace(report, narrowing=narrowing(problem.prior, variances, estimate.hessian))
        draws, means = guide_draws(problem.model.layout, estimate.loc, estimate.factor, settings.draws, generator)
        return Outcome(*with_effects(problem.model, grams, draws, means, generator), losses, report)

    bar.set_description_str("Draws", refresh=False)
    if not is_exact:
        found = emulate(peak, cost if is_gaussian else SWEEP_COST * cost, settings.draws, generator, bar.update)
        is_good = peak.converged and found.error <= ACCEPTABLE
        if is_good or cost > LAST_RESORT or problem.design.structure.size > MOST_EXACT_EFFECTS:
            report = replace(report, method="marginal" if is_gaussian else "ep", guide_error=found.error)
            warn_unconverged(report)
            if found.error > ACCEPTABLE:
                warn(TOO_INTRICATE.format(found.error), ConvergenceWarning)
            return Outcome(all_in_chains(found.draws), found.means, losses, replace(report, converged=is_good))
    return draw_exactly(peak, settings.draws, Outcome({}, {}, losses, report), generator, bar)


def _point(guide: Guide, problem: Problem, theta: Tensor, budget: Budget) -> Outcome:
    """θ from its marginal posterior, and the mode given that."""
    peak = _checked_for_a_perfect_fit(find_peak(problem, theta, FOR_A_POINT, budget, with_jacobian=False))
    theta = peak.marginal.theta
    mode = find_mode(problem, theta, MODE_TOLERANCE)
    (b,), effects = mode.point
    loc, sites = torch.cat([b, theta]), problem.sites(theta)
    parts = zip(problem.order, problem.terms, effects, strict=True)
    standard = {at: standardised(term, own, sites)[0].T for at, term, own in parts}
    guide.load(loc, None)
    guide.load_effects([standard[at] for at in sorted(standard)])

    estimates = problem.model.layout.sites(loc) | {name: x[0] for name, x in as_sites(problem.terms, effects).items()}
    report = Diagnostics(guide.name, "point", peak.converged and mode.converged, len(peak.losses), str(loc.device))
    warn_unconverged(report)
    return Outcome(
        {name: x[None, None] for name, x in estimates.items()}, estimates, [*peak.losses, -mode.value], report
    )


def _checked_for_a_perfect_fit(peak: Peak) -> Peak:
    """Its sigma is then found from rounding errors, and no closer peak is to be had."""
    working = peak.marginal.working
    problem, y_square = working.problem, working.gram.matrix.tail[-1, -1]
    if not (problem.model.family.least_squares and len(problem.model.free)):
        return peak
    variance = 1 / problem.model.information(problem.sites(peak.marginal.theta))
    if problem.count * variance > PERFECT * RESIDUAL_FLOOR * y_square:
        return peak
    warn(PERFECT_FIT.format("sigma is at rounding level") + " Or does it vary only between the groups?")
    return peak._replace(converged=True)
