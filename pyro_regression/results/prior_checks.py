"""What a model expects before it has seen any response."""

import numpy as np
from torch import Tensor

from pyro_regression.data import Data
from pyro_regression.hardware import CPU
from pyro_regression.inference import Settings
from pyro_regression.model import Model
from pyro_regression.numerics import moved
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.prediction import Kind, Predictor


def prior_predictive(
    model: Model,
    new: Data,
    kind: Kind = "response",
    *,
    draws: int = 1000,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    seed: int | None = None,
) -> np.ndarray:
    """An array (draw, row) of what the model expects for these rows before it has seen any response."""
    if not isinstance(model, Model):
        raise TypeError("prior_predictive takes a model, from pr.make_model or as fit.model.")
    model, rows = moved(model, CPU), model.new_rows(new, weights=weights, offset=offset, trials=trials)
    seed = derived_seed(Settings(draws=draws, seed=seed).seed_or_fresh(), model.digest())
    with Seeded(seed):
        predictor = Predictor(model, _prior_sites(model, draws))
    return predictor.draws(rows, kind, seed)


def _prior_sites(model: Model, count: int) -> dict[str, Tensor]:
    """Draws from the priors, as the model makes them."""
    if flat := [site for site, words in model.description.items() if words == "flat"]:
        raise ValueError(f"The prior on {', '.join(flat)} is flat, and cannot be drawn from. Give it a proper prior.")
    sites = {name: prior.sample((count, 1)) for name, prior in model.hyperpriors.items()}
    sites["coef"] = (
        model.coef_prior.distribution(sites.get("prior_scale")).expand((count, len(model.features))).sample()
    )
    if model.intercept_prior is not None:
        prior = model.intercept_prior.distribution(shift=-sites["coef"] @ model.anchor)
        sites["intercept"] = prior.expand((count,)).sample()
    return {name: values if name == "coef" else values.reshape(count) for name, values in sites.items()}
