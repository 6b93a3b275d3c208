"""Fit the same model, with the same priors, to some of its rows."""

from dataclasses import replace

from pyro_regression.alerts import AliasingWarning, silenced
from pyro_regression.data import Rows
from pyro_regression.guides import GUIDES, MultivariateNormal, make_guide
from pyro_regression.hardware import CPU
from pyro_regression.inference import Built, Settings, train
from pyro_regression.inference.mcmc.correction import FEWEST_DRAWS
from pyro_regression.inference.placement import Placed, working_on
from pyro_regression.randomness import derived_seed
from pyro_regression.results.prediction import Predictor
from pyro_regression.results.result import Result
from pyro_regression.tensors import moved


def refitted(fit: Result, rows: Rows, without: str) -> Predictor:
    """By the method that `fit` was made with. `without` says what `rows` lack, for the seed and for messages."""
    report = fit.diagnostics
    is_guides_own = report.method == "guide" and report.guide_error is None and report.guide in GUIDES
    kind = "delta" if fit.is_point else report.guide if is_guides_own else MultivariateNormal.name
    seed = derived_seed(fit.seed, without)
    settings = Settings(correct=not (fit.is_point or is_guides_own), draws=FEWEST_DRAWS, seed=seed, progress=False)

    # A rare level's rows may all be missing. That its coefficient is then the prior's is part of the score.
    with working_on(rows), silenced(AliasingWarning):
        placed = Placed.of(rows, "cpu" if report.device == "cpu" else "auto", fit.model.family, fit.model.dtype)
        try:
            outcome = train(Built(fit.model), make_guide(fit.model, kind), placed.distinct, placed.moments, settings)
        except ValueError as error:
            raise ValueError(f"The model cannot be fitted without {without}. {error}") from error
    return replace(fit, sites={name: x.numpy() for name, x in moved(outcome.draws, CPU).items()}).predictor
