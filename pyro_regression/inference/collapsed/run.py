"""The default run for a model with group effects: climb to the peak, set the guide, and draw.

The checked posterior is exact where the rows and a factorisation can be afforded for every draw, and is otherwise
emulated.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.guides import Delta, Guide
from pyro_regression.guides.effects import as_sites, standardised
from pyro_regression.inference.collapsed.emulation import emulate
from pyro_regression.inference.collapsed.exact import Part, draw_exactly
from pyro_regression.inference.collapsed.guided import CHEAP, elbo, with_effects
from pyro_regression.inference.collapsed.mode import find_mode
from pyro_regression.inference.collapsed.peak import (
    FOR_A_GUIDE,
    FOR_A_POINT,
    FOR_A_START,
    Guess,
    Peak,
    find_peak,
    find_shape,
    first_guess,
)
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.rivals import peaks_that_count
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.identifiability import PERFECT_FIT
from pyro_regression.inference.mcmc.correction import Effort
from pyro_regression.inference.mcmc.mixture import Responsibilities, efforts_for
from pyro_regression.inference.outcome import (
    Diagnostics,
    Method,
    Outcome,
    all_in_chains,
    guide_draws,
    mixed,
    warn_unconverged,
)
from pyro_regression.inference.settings import Settings
from pyro_regression.inference.vi.ascent import MOST_STEPS, Budget
from pyro_regression.inference.vi.check import Reported, narrowing
from pyro_regression.inference.vi.modes import ONE_MODE_ONLY, OTHER_MODE
from pyro_regression.progress import Progress

# Costs are those of the density at one point, in entry-wise operations.
SWEEP_COST = 40  # of fitting the working model, as a multiple of that of the density
EXACT_COST = 1.5e5  # up to which a family other than the Gaussian is resampled
CHAIN_COST = 3e4  # up to which HMC comes before emulation, where resampling fails
LAST_RESORT = 3e6  # up to which exact draws replace those of a poor emulator

# Exact draws hold every effect in every proposal, so these many are the most for a first choice and for a last resort.
FEW_EFFECTS, MOST_EXACT_EFFECTS = 4000, 20_000

SHORT_LEVEL = 20  # rows, on average
ACCEPTABLE = 0.05  # an emulator's error
MODE_TOLERANCE = 1e-10
PERFECT = 100  # times their floor: residuals that are only rounding errors
PERFECT_FLOOR = 1e-10  # which then replaces it, so that the density is smooth
TOO_INTRICATE = (
    "The sds and correlations of the groups depend on each other in ways that a model this large cannot follow, so "
    "the posterior may be off by {:.0%} of an sd. Drop a correlation with ||, or a term with few levels."
)
SHORT_LEVELS = (
    f"This model has several linear predictors and under {SHORT_LEVEL} rows a level, and is too large for exact draws. "
    "Its posterior sds can be a quarter too small. A smaller sample of the levels would be drawn exactly."
)


def run_collapsed(
    guide: Guide,
    ungrouped: LogJoint,
    problem: Problem,
    *,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> Outcome:
    budget = Budget(settings.num_steps or MOST_STEPS, progress.tick)
    if isinstance(guide, Delta):
        climb = partial(find_peak, tolerances=FOR_A_POINT, budget=budget, with_jacobian=False)
        return _point(guide, find_peaks(problem, ungrouped, climb, budget)[0])
    tolerances = FOR_A_START if settings.correct and _is_small(problem) else FOR_A_GUIDE
    peaks = find_peaks(problem, ungrouped, partial(find_shape, tolerances=tolerances, budget=budget), budget)

    best, *others = peaks
    estimate = best.estimate().as_kind(type(guide))
    assert estimate.factor is not None
    guide.load(estimate.loc, estimate.factor)
    guide.load_effects(best.marginal.working.gram)
    grams = guide.grams(problem.model)
    losses = [*best.losses, -elbo(best.problem, grams, estimate.loc, estimate.factor, generator)]
    report = Diagnostics(guide.name, "guide", best.converged, len(best.losses), str(generator.device))
    if settings.correct:
        so_far = Outcome({}, {}, losses, report)
        parts = [_checked(part, so_far, generator, progress) for part in _parts(peaks, settings.draws)]
        return mixed(parts, [each.log_mass for each in peaks], generator) if others else parts[0]

    warn_unconverged(report)
    if others and others[0].log_mass > best.log_mass - OTHER_MODE:
        warn(ONE_MODE_ONLY)
    variances = Reported.of(problem.model).variances(estimate.factor)
    report = replace(report, narrowing=narrowing(problem.prior, variances, estimate.hessian))
    draws, means = guide_draws(problem.model.layout, estimate.loc, estimate.factor, settings.draws, generator)
    return Outcome(*with_effects(problem.model, grams, draws, means, generator), losses, report)


def find_peaks(
    problem: Problem, ungrouped: LogJoint, climb: Callable[[Problem, Guess], Peak], budget: Budget
) -> list[Peak]:
    """Those that count, the best first."""
    guess = first_guess(problem.model, ungrouped)
    first = climb(problem, guess)
    if (floored := _floored_if_perfect(first)) is not None:
        return [climb(floored, guess)]
    return peaks_that_count(first, partial(climb, problem), ungrouped, guess, budget)


def _parts(peaks: list[Peak], draws: int) -> list[Part]:
    if len(peaks) == 1:
        return [Part(peaks[0], Effort(draws))]
    log_masses = [peak.log_mass for peak in peaks]
    shares = Responsibilities.of([peak.estimate() for peak in peaks], log_masses)
    efforts = efforts_for(log_masses, draws)
    return [Part(peak, efforts[at], partial(shares.log_share, at)) for at, peak in enumerate(peaks)]


def _checked(part: Part, so_far: Outcome, generator: torch.Generator, progress: Progress) -> Outcome:
    peak, problem, count = part.peak, part.peak.problem, part.effort.draws
    cost, is_gaussian = problem.cost, problem.model.family.least_squares
    if _is_small(problem):
        with_chains = cost <= CHAIN_COST or _misleads_ep(problem)
        if exact := draw_exactly(part, so_far, generator, progress, with_chains=with_chains):
            return exact
        peak = find_shape(problem, peak.guess, FOR_A_GUIDE, Budget())

    found = emulate(peak, cost if is_gaussian else SWEEP_COST * cost, count, generator, progress)
    is_good = peak.converged and found.error <= ACCEPTABLE
    needs_exact = not is_good and is_affordable(problem)
    part = part._replace(peak=peak)
    if needs_exact and (exact := draw_exactly(part, so_far, generator, progress, with_chains=True)):
        return exact
    method: Method = "marginal" if is_gaussian else "ep"
    report = replace(so_far.diagnostics, method=method, converged=peak.converged, guide_error=found.error)
    warn_unconverged(report)
    if found.error > ACCEPTABLE:
        warn(TOO_INTRICATE.format(found.error), ConvergenceWarning)
    elif _misleads_ep(problem):
        warn(SHORT_LEVELS)
    return Outcome(all_in_chains(found.draws), found.means, so_far.losses, replace(report, converged=is_good))


def _is_small(problem: Problem) -> bool:
    is_cheap = problem.cost <= (CHEAP if problem.model.family.least_squares else EXACT_COST)
    has_few_effects = problem.design.structure.size <= FEW_EFFECTS
    return (is_cheap and has_few_effects) or (_misleads_ep(problem) and is_affordable(problem))


def is_affordable(problem: Problem) -> bool:
    return problem.cost <= LAST_RESORT and problem.design.structure.size <= MOST_EXACT_EFFECTS


def _misleads_ep(problem: Problem) -> bool:
    """Short levels tie a row's linear predictors together in ways that its tilts, and a Normal b, miss."""
    is_short = len(problem.design) < SHORT_LEVEL * problem.design.factors[0].levels
    return is_short and len(problem.model.layout.predictors) > 1


def _point(guide: Guide, peak: Peak) -> Outcome:
    """θ from its marginal posterior, and the mode given that."""
    problem, theta = peak.problem, peak.marginal.theta
    mode = find_mode(problem, theta, MODE_TOLERANCE, peak.b)
    (b,), effects = mode.point
    loc, sites = torch.cat([b, theta]), problem.sites(theta)
    parts = zip(problem.order, problem.terms, effects, strict=True)
    standard = {at: standardised(term, own, sites)[0].T for at, term, own in parts}
    guide.load(loc, None)
    guide.load_effects([standard[at] for at in sorted(standard)])

    estimates = problem.model.layout.sites(loc) | {name: x[0] for name, x in as_sites(problem.terms, effects).items()}
    report = Diagnostics(guide.name, "point", peak.converged and mode.converged, len(peak.losses), str(loc.device))
    warn_unconverged(report)
    draws = {name: x[None, None] for name, x in estimates.items()}
    return Outcome(draws, estimates, [*peak.losses, -mode.value], report)


def _floored_if_perfect(peak: Peak) -> Problem | None:
    """Where y is fitted exactly, it warns, and gives the problem to fit in place of this one."""
    working = peak.marginal.working
    problem, y_square = working.problem, working.gram.matrix.tail[-1, -1]
    if not (problem.model.family.least_squares and len(problem.model.free)):
        return None
    variance = 1 / problem.model.information(problem.sites(peak.marginal.theta))
    if problem.count * variance > PERFECT * problem.residual_floor * y_square:
        return None
    warn(PERFECT_FIT.format("sigma is at rounding level") + " Or does it vary only between the groups?")
    return replace(problem, residual_floor=PERFECT_FLOOR)
