"""Check a model and guide against the data, and hand them to the right kind of run."""

from collections.abc import Callable
from typing import Any

from pyro_regression.data import Moments, Rows, Source
from pyro_regression.guides import Delta, Guide
from pyro_regression.hardware import progress_bar, row_precision
from pyro_regression.inference.identifiability import check_design, has_flat_prior, least_residual
from pyro_regression.inference.natural import run_natural
from pyro_regression.inference.outcome import Outcome
from pyro_regression.inference.settings import Settings, is_large
from pyro_regression.inference.stochastic import run_stochastic
from pyro_regression.inference.target import Target
from pyro_regression.model import Model
from pyro_regression.numerics import moved
from pyro_regression.randomness import generator_from
from pyro_regression.workspace import workspace


def train(model: Model, guide: Callable[..., Any], rows: Source, moments: Moments, settings: Settings) -> Outcome:
    """Train `guide` in place, on the device of `moments`."""
    _check_pair(model, guide, settings)
    rows, generator = rows.counted(), generator_from(settings.seed_or_fresh(), moments.root.device)

    def make_target() -> Target:
        exact = moved(model, generator.device)
        check_design(exact, moments, posterior=not isinstance(guide, Delta))
        return Target(exact, rows, moments, least_residual(exact, moments), row_precision(model.dtype))

    with progress_bar(settings.progress, "SVI") as bar:
        if settings.optim is not None:
            assert isinstance(rows, Rows)
            target = None if is_large(rows) and not has_flat_prior(model) else make_target()
            return run_stochastic(model, guide, rows, target, settings, generator, bar)
        assert isinstance(guide, Guide)
        target = make_target()
        with workspace(len(target.likelihood) * target.size):
            return run_natural(guide, target, settings, generator, bar)


def _check_pair(model: Model, guide: Callable[..., Any], settings: Settings) -> None:
    if not callable(guide):
        raise TypeError(f"guide must be a Pyro guide, such as pr.make_guide(model, 'normal'), not {guide!r}.")
    if isinstance(guide, Guide) and guide.model is not model:
        raise ValueError("This guide was made for another model; call pr.make_guide on this one.")
    if not isinstance(guide, Guide) and settings.optim is None:
        raise ValueError("Natural-gradient steps need a guide from pr.make_guide; for any other, pass optim=.")
    if isinstance(guide, Delta) and settings.correct:
        raise ValueError("A Delta guide has no spread to correct; use the 'multivariate_normal' guide.")
    if isinstance(guide, Delta) and settings.optim is not None and model.learns_scale:
        raise ValueError(
            "With a learned prior scale the joint density has no maximum for an optimiser to find. Leave out "
            "optim, which takes the scale from the marginal likelihood, or give the prior a fixed scale."
        )
