"""Check a model and guide against the data, and hand them to the right kind of run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pyro_regression.data import Moments, Rows, Source
from pyro_regression.guides import Delta, Guide, MultivariateNormal
from pyro_regression.hardware import row_dtype
from pyro_regression.inference.collapsed.peak import FOR_A_GUIDE, find_shape
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.run import find_peaks, run_collapsed
from pyro_regression.inference.defaults import Built
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.gibbs.run import run_gibbs, suits_gibbs
from pyro_regression.inference.identifiability import check_design, check_groups, has_flat_prior, residual_floor
from pyro_regression.inference.natural import run_natural
from pyro_regression.inference.outcome import Outcome
from pyro_regression.inference.settings import Settings, is_large
from pyro_regression.inference.stochastic import Reference, run_stochastic
from pyro_regression.inference.vi.ascent import MOST_STEPS, Budget
from pyro_regression.inference.vi.modes import find_optima
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.model import Model
from pyro_regression.progress import Progress
from pyro_regression.randomness import generator_from
from pyro_regression.tensors import PIECE_NUMBERS, moved
from pyro_regression.workspace import reserved_heap, workspace


def train(built: Built, guide: Callable[..., Any], rows: Source, moments: Moments, settings: Settings) -> Outcome:
    """Train `guide` in place, on the device of `moments`."""
    model, start = built
    _check_pair(model, guide, settings)
    rows = rows.counted()
    generator = generator_from(settings.seed_or_fresh(), moments.device)

    exact = moved(model, generator.device)

    def make_log_joint() -> LogJoint:
        """Without any group effects. What the rows cannot determine then, they cannot with them either."""
        ungrouped = exact.without_groups()
        check_design(ungrouped, moments, posterior=not isinstance(guide, Delta))
        if start is not None:
            return start.log_joint
        floor = residual_floor(ungrouped, moments)
        return LogJoint.of(
            ungrouped, rows.without_groups(), moments, residual_floor=floor, dtype=row_dtype(model.dtype)
        )

    problem = Problem.of(exact, rows) if model.layout.groups else None
    if problem is not None:
        check_groups(exact, problem.design, posterior=not isinstance(guide, Delta))

    with Progress(settings.progress) as progress:
        progress.stage("Finding the best fit" if isinstance(guide, Delta) else "Fitting a Normal to the posterior")
        if settings.optim is not None:
            assert isinstance(rows, Rows)
            # This comes first, so that what it refuses, such as separated data, is refused before the long run.
            best = None
            if (not is_large(rows) or has_flat_prior(model)) and not model.layout.has_horseshoe:
                log_joint = make_log_joint()
                best = _reference(log_joint) if problem is None else _collapsed_reference(problem, log_joint)
            return run_stochastic(model, guide, rows, best, settings=settings, generator=generator, progress=progress)
        assert isinstance(guide, Guide)
        log_joint = make_log_joint()
        if suits_gibbs(log_joint, problem, settings):
            return run_gibbs(guide, log_joint, problem, settings=settings, generator=generator, progress=progress)
        if problem is not None:
            with workspace(problem.numbers), reserved_heap(problem.numbers):
                return run_collapsed(
                    guide, log_joint, problem, settings=settings, generator=generator, progress=progress
                )
        temporaries = PIECE_NUMBERS if model.family.cost > 1 else 0  # nodes and proposals multiply even a few rows
        with workspace(log_joint.row_count * log_joint.size), reserved_heap(temporaries):
            optima = find_optima(log_joint, type(guide), Budget(settings.num_steps or MOST_STEPS, progress.tick), start)
            return run_natural(guide, optima, settings, generator, progress)


def _reference(log_joint: LogJoint) -> Reference:
    def optimum(kind: type[Guide]) -> Estimate:
        return find_optima(log_joint, kind, Budget())[0].estimate

    return Reference(log_joint.prior, optimum(MultivariateNormal), lambda: optimum(Delta).loc)


def _collapsed_reference(problem: Problem, ungrouped: LogJoint) -> Reference:
    climb = partial(find_shape, tolerances=FOR_A_GUIDE, budget=Budget())
    estimate = find_peaks(problem, ungrouped, climb, Budget())[0].estimate()
    return Reference(problem.prior, estimate, lambda: estimate.loc)


def _check_pair(model: Model, guide: Callable[..., Any], settings: Settings) -> None:
    if not callable(guide):
        raise TypeError(f"guide must be a Pyro guide, such as pr.make_guide(model, 'normal'), not {guide!r}.")
    if isinstance(guide, Guide) and guide.model is not model:
        raise ValueError("This guide was made for another model; call pr.make_guide on this one.")
    if not isinstance(guide, Guide) and settings.optim is None:
        raise ValueError("Natural-gradient steps need a guide from pr.make_guide; for any other, pass optim=.")
    if isinstance(guide, Delta) and settings.correct:
        raise ValueError("A Delta guide has no spread to correct; use the 'multivariate_normal' guide.")
    if isinstance(guide, Delta) and settings.optim is not None and model.layout.groups:
        raise ValueError(
            "With group effects the joint density's maximum is no estimate of their sds. Leave out optim, which "
            "takes those from the marginal likelihood, or use a Normal guide."
        )
    if isinstance(guide, Delta) and settings.optim is not None and model.layout.has_learned_scales:
        raise ValueError(
            "With a learned prior scale the joint density has no maximum for an optimiser to find. Leave out "
            "optim, which takes the scale from the marginal likelihood, or give the prior a fixed scale."
        )
