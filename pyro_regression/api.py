"""The calls that users make."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import torch

from pyro_regression.alerts import caller_scope, listing
from pyro_regression.data import Data, Moments, Rows, read_rows
from pyro_regression.data.inputs import Missing
from pyro_regression.data.tables import as_table
from pyro_regression.families import Family, as_family
from pyro_regression.guides import GUIDES, Guide, make_guide
from pyro_regression.hardware import CPU, choose_device, choose_dtype, has_room, workspace
from pyro_regression.inference import Settings, train
from pyro_regression.model import InterceptPrior, Model, PriorSpec, build_model
from pyro_regression.results import Fit, Sample

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula


def fit(
    X: Data,
    y: Data = None,
    *,
    family: str | Family = "gaussian",
    prior: PriorSpec = None,
    intercept_prior: InterceptPrior = None,
    fit_intercept: bool = True,
    guide: str = "auto",
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    missing: Missing = "raise",
    draws: int = 4000,
    seed: int | None = None,
    device: str | torch.device = "auto",
    dtype: Any = torch.float64,
    progress: bool = True,
) -> Fit:
    """Regress `y` on the columns of `X`, or fit a formula as in `fit("y ~ x", frame)`, and return the posterior.

    This is `make_model`, `make_guide` and `run_svi` in one call. With `guide="auto"` the full-rank guide
    is trained, checked, and corrected where it is not the posterior. "delta" gives the MAP, and "normal"
    and "multivariate_normal" give that guide's own answer.
    """
    if not isinstance(guide, str) or guide not in ("auto", *GUIDES):
        raise ValueError(f"There is no guide {guide!r}; choose from {listing(['auto', *GUIDES])}.")
    family, dtype = as_family(family), choose_dtype(dtype)
    settings = Settings(correct=guide == "auto", draws=draws, seed=seed, progress=progress)
    per_row = {"weights": weights, "offset": offset, "trials": trials}
    formula = _formula(X, y, fit_intercept, per_row)
    with _reading(formula, X, y, missing, per_row) as rows:
        family.check(rows)
        settings.check_size(rows)
        placed, moments = _scan(rows, device)
        model = build_model(rows, moments, family, prior, intercept_prior, fit_intercept, formula, dtype)
        pair = model, make_guide(model, "multivariate_normal" if guide == "auto" else guide)
        return _run(*pair, rows, placed, moments, settings)


def make_model(
    X: Data,
    y: Data = None,
    *,
    family: str | Family = "gaussian",
    prior: PriorSpec = None,
    intercept_prior: InterceptPrior = None,
    fit_intercept: bool = True,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    missing: Missing = "raise",
    dtype: Any = torch.float64,
) -> Model:
    """A plain Pyro model, `model(X, y=None, *, weights=None, offset=None, trials=None)`.

    The data set its shapes and the scales of its default priors, and are not kept. It lives on X's device.
    """
    family, dtype = as_family(family), choose_dtype(dtype)
    per_row = {"weights": weights, "offset": offset, "trials": trials}
    formula = _formula(X, y, fit_intercept, per_row)
    with _reading(formula, X, y, missing, per_row) as rows:
        family.check(rows)
        moments = Moments.of(rows, rows.table.device)
        return build_model(rows, moments, family, prior, intercept_prior, fit_intercept, formula, dtype)


def run_svi(
    model: Model,
    guide: Callable[..., Any],
    X: Data,
    y: Data = None,
    *,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    missing: Missing = "raise",
    correct: bool = False,
    optim: "pyro.optim.PyroOptim | None" = None,
    num_steps: int | None = None,
    batch_size: int | None = None,
    draws: int = 4000,
    seed: int | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> Fit:
    """Train `guide` in place, and return the fit.

    By default this takes natural-gradient steps until they stop moving, and at most `num_steps`. With
    `correct`, a guide that is not the posterior is then corrected by HMC. With `optim`, it runs
    `num_steps` of Pyro's own stochastic SVI on minibatches of `batch_size`, and any Pyro guide will do.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must come from pr.make_model, but is {model!r}.")
    settings = Settings(correct, draws, seed, progress, optim, num_steps, batch_size)
    if not isinstance(guide, Guide):  # it is tied to the model where that is
        if device != "auto" and choose_device(device, model.device, 0) != model.device:
            raise ValueError(
                f"Your own guide trains where its model is, on {model.device}; make the model from X on {device}."
            )
        device = model.device
    formula = model.formula if isinstance(X, str) or y is None else None
    if isinstance(X, str) and (formula is None or formula.text != X):
        raise ValueError(f"The model was not made from the formula {X!r}; call pr.make_model with it first.")
    with _reading(formula, X, y, missing, {"weights": weights, "offset": offset, "trials": trials}) as rows:
        model.family.check(rows)
        model.check(rows)
        settings.check_size(rows)
        return _run(model, guide, rows, *_scan(rows, device), settings)


def _formula(X: Data, y: Data, fit_intercept: bool, per_row: dict[str, Data]) -> "Formula | None":
    if not isinstance(X, str):
        return None
    from pyro_regression.data.formula import Formula  # formulaic is slow to import

    return Formula.of(X, y, fit_intercept, caller_scope(), **per_row)


@contextmanager
def _reading(formula: "Formula | None", X: Data, y: Data, missing: Missing, per_row: dict[str, Data]) -> Iterator[Rows]:
    """The checked rows, under the settings of torch that work on them needs."""
    with workspace(0):
        if formula is None:
            rows = read_rows(as_table(X), y, missing, **per_row)
        else:
            rows = formula.training_rows(y if isinstance(X, str) else X, missing, **per_row)
        with workspace(len(rows) * len(rows.names)):
            yield rows


def _scan(rows: Rows, device: str | torch.device) -> tuple[Rows, Moments]:
    """The rows as the runner should read them, and their moments on its device."""
    numbers = len(rows) * len(rows.names)
    device = choose_device(device, rows.table.device, numbers)
    placed = rows.resident(device) if has_room(device, numbers) else rows
    return placed, Moments.of(placed, device)


def _run(
    model: Model, guide: Callable[..., Any], rows: Rows, placed: Rows, moments: Moments, settings: Settings
) -> Fit:
    draws, estimates, losses, diagnostics = train(model, guide, placed, moments, settings)
    sites, means = ({name: site.cpu().numpy() for name, site in group.items()} for group in (draws, estimates))
    sample = Sample(len(rows), rows.dropped, rows.labels)
    seed = settings.generator(CPU).initial_seed() ^ 2  # not the stream that made the posterior's draws
    return Fit(model, guide, np.array(losses), diagnostics, sites, means, sample, seed, rows)
