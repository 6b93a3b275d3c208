"""What a model expects before it has seen any response."""

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from pyro_regression.data import Data
from pyro_regression.data.structure import Groups
from pyro_regression.hardware import CPU
from pyro_regression.inference import Settings
from pyro_regression.model import Model
from pyro_regression.model.terms import Parameter
from pyro_regression.randomness import Seeded, derived_seed
from pyro_regression.results.prediction import Kind, Predictor, drawn_sites
from pyro_regression.tensors import moved
from pyro_regression.workspace import workspace


def prior_predictive(
    model: Model,
    new: Data,
    kind: Kind = "response",
    *,
    draws: int = 1000,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    groups: Groups = "fitted",
    seed: int | None = None,
) -> np.ndarray:
    """An array (draw, row) of what the model expects for these rows before it has seen any response."""
    if not isinstance(model, Model):
        raise TypeError("prior_predictive takes a model, from pr.make_model or as fit.model.")
    rows = model.new_rows(new, groups, weights=weights, offset=offset, trials=trials)
    model = moved(model, CPU)
    seed = derived_seed(Settings(draws=draws, seed=seed).seed_or_fresh(), model.digest())
    _require_proper(model)

    def sample(parameter: Parameter, distribution: dist.Distribution) -> Tensor:
        return distribution.expand((draws, len(parameter.labels) or 1)).sample()

    with workspace(0), Seeded(seed):
        sites = drawn_sites(model, sample, draws)
    return Predictor(model, sites, seed).labelled_draws(rows, kind, seed)


def _require_proper(model: Model) -> None:
    flat = [term.reported[0].name for term in model.layout.terms if term.has_flat_prior]
    flat += [each.name for each in model.layout.hyperparameters if each.is_flat and each.is_site]
    if flat:
        raise ValueError(f"The prior on {', '.join(flat)} is flat, and cannot be drawn from. Give it a proper prior.")
