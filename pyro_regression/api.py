"""The calls that users make."""

from collections.abc import Callable
from typing import Any

import pyro
import torch

from pyro_regression.alerts import listing
from pyro_regression.data import Data, Moments
from pyro_regression.data.inputs import Missing
from pyro_regression.families import Family, as_family
from pyro_regression.guides import GUIDES, Guide
from pyro_regression.hardware import CPU, choose_device, choose_dtype
from pyro_regression.inference import Built, Settings, default_model
from pyro_regression.inference.placement import Placed, working_on
from pyro_regression.model import GroupPrior, InterceptPrior, Model, PriorSpec, Specification
from pyro_regression.model.regression import require_model
from pyro_regression.pipeline import Inputs, as_fit, fit_rows, on_every_rank, run, shared
from pyro_regression.randomness import derived_seed
from pyro_regression.results import Fit
from pyro_regression.results.samples import supplied
from pyro_regression.tensors import moved
from pyro_regression.workspace import workspace


def fit(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    prior: PriorSpec = None,
    intercept_prior: InterceptPrior = None,
    group_prior: GroupPrior = None,
    fit_intercept: bool = True,
    guide: str = "auto",
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    censored: Data = None,
    missing: Missing = "raise",
    draws: int = 4000,
    seed: int | None = None,
    device: str | torch.device = "auto",
    dtype: Any = torch.float64,
    progress: bool = True,
    distributed: bool = False,
) -> Fit:
    """Regress `y` on the columns of `X`, or fit a formula as in `fit("y ~ x", frame)`, and return the posterior.

    This is `make_model`, `make_guide` and `run_svi` in one call. With `guide="auto"` the full-rank guide
    is trained, checked, and corrected where it is not the posterior. "delta" gives the MAP, and "normal"
    and "multivariate_normal" give that guide's own answer.
    """
    with on_every_rank(distributed, device):
        inputs = Inputs.of(X, y, data, missing, weights=weights, offset=offset, trials=trials, censored=censored)
        if not isinstance(guide, str) or guide not in ("auto", *GUIDES):
            raise ValueError(f"There is no guide {guide!r}; choose from {listing(['auto', *GUIDES])}.")
        family = as_family(family, link)
        spec = Specification(
            family=family,
            prior=prior,
            intercept_prior=intercept_prior,
            group_prior=group_prior,
            fit_intercept=fit_intercept,
            formula=inputs.formula(family, fit_intercept),
            dtype=choose_dtype(dtype),
        )
        settings = Settings(correct=guide == "auto", draws=draws, seed=seed, progress=progress)
        choose_device(device, CPU, 0)  # refuses a wrong one before the rows are read
        own = inputs.source(spec.formula, spec.family, settings, may_be_empty=distributed)
    rows, settings = shared(own, distributed, settings, spec, guide)
    spec = spec.for_rows(rows)
    settings.check_size(rows, spec.family)
    return fit_rows(spec, rows, "multivariate_normal" if guide == "auto" else guide, settings, device)


def make_model(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    prior: PriorSpec = None,
    intercept_prior: InterceptPrior = None,
    group_prior: GroupPrior = None,
    fit_intercept: bool = True,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    censored: Data = None,
    missing: Missing = "raise",
    dtype: Any = torch.float64,
    distributed: bool = False,
) -> Model:
    """A plain Pyro model, `model(X, y=None, *, weights=None, offset=None, trials=None, censored=None)`.

    The data set its shapes and the scales of its default priors, and are not kept. It lives on X's device.
    """
    with on_every_rank(distributed):
        inputs = Inputs.of(X, y, data, missing, weights=weights, offset=offset, trials=trials, censored=censored)
        family = as_family(family, link)
        spec = Specification(
            family=family,
            prior=prior,
            intercept_prior=intercept_prior,
            group_prior=group_prior,
            fit_intercept=fit_intercept,
            formula=inputs.formula(family, fit_intercept),
            dtype=choose_dtype(dtype),
        )
        own = inputs.source(spec.formula, spec.family, Settings(), may_be_empty=distributed)
    rows, settings = shared(own, distributed, Settings(), spec)
    spec = spec.for_rows(rows)
    settings.check_size(rows, spec.family)
    with working_on(rows):
        device = rows.table.device
        return default_model(spec, rows, Moments.of(rows.without_groups(), device), device).model


def run_svi(
    model: Model,
    guide: Callable[..., Any],
    X: Data = None,
    y: Data = None,
    *,
    data: Data = None,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    censored: Data = None,
    missing: Missing = "raise",
    correct: bool = False,
    optim: "pyro.optim.PyroOptim | None" = None,
    num_steps: int | None = None,
    batch_size: int | None = None,
    draws: int = 4000,
    seed: int | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
    distributed: bool = False,
) -> Fit:
    """Train `guide` in place, and return the fit.

    By default this takes natural-gradient steps until they stop moving, and at most `num_steps`. With
    `correct`, a guide that is not the posterior is then corrected by HMC. With `optim`, it runs
    `num_steps` of Pyro's own stochastic SVI on minibatches of `batch_size`, and any Pyro guide will do.
    """
    with on_every_rank(distributed, device):
        require_model(model)
        X = _text_unless_given(model, X)
        inputs = Inputs.of(X, y, data, missing, weights=weights, offset=offset, trials=trials, censored=censored)
        settings = Settings(
            correct=correct,
            draws=draws,
            seed=seed,
            progress=progress,
            optim=optim,
            num_steps=num_steps,
            batch_size=batch_size,
        )
        wanted = choose_device(device, model.device, 0)
        if not isinstance(guide, Guide):
            device = model.device
            if wanted != device:
                raise ValueError(
                    f"Your own guide trains on its model's device, {device}; make the model from X on {wanted}."
                )
        own = inputs.source(inputs.formula_of(model), model.family, settings, may_be_empty=distributed)
    rows, settings = shared(own, distributed, settings, model, type(guide))
    model.check(rows)
    settings.check_size(rows, model.family)
    with working_on(rows):
        if optim is not None:  # its steps read the rows themselves
            device = choose_device(device, rows.table.device, rows.entries)
        return run(Built(model), guide, Placed.of(rows, device, model.family, model.dtype), settings)


def from_samples(
    model: Model,
    samples: Any,
    X: Data = None,
    y: Data = None,
    *,
    data: Data = None,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    censored: Data = None,
    missing: Missing = "raise",
) -> Fit:
    """A fit from your own draws of `model`: a `pyro.infer.MCMC` that has run, or a dict of samples by site.

    The data are given as to `run_svi`. Without them, the fit has no training rows.
    """
    require_model(model)
    per_row = {"weights": weights, "offset": offset, "trials": trials, "censored": censored}
    rows, weight = None, 0.0
    if any(given is not None for given in (X, y, data, *per_row.values())):
        inputs = Inputs.of(_text_unless_given(model, X), y, data, missing, **per_row)
        rows = inputs.rows(inputs.formula_of(model), model.family, Settings())
        model.check(rows)
        weight = float(rows.vectors["weights"].sum()) if "weights" in rows.vectors else 0.0
    with workspace(0):
        outcome = supplied(moved(model, CPU), samples)
        seed = derived_seed(0, [float(values.sum()) for values in outcome.estimates.values()])
        return as_fit(model, None, outcome, rows, weight, seed)


def _text_unless_given(model: Model, X: Data) -> Data:
    """A model's formula need not be written again."""
    if X is not None:
        return X
    if model.formula is None or model.formula.is_of_a_matrix:
        raise TypeError("The model was not made from a formula, so pass X and y.")
    return model.formula.text
