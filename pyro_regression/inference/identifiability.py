"""What the data cannot determine: an error under a flat prior, and a warning under a proper one."""

from itertools import compress

import pyro.distributions as dist
import torch

from pyro_regression.alerts import listing, warn
from pyro_regression.data import Moments
from pyro_regression.data.moments import ROUNDING
from pyro_regression.inference.ascent import Ascent
from pyro_regression.inference.target import Target
from pyro_regression.model import Model
from pyro_regression.model.site_priors import LocationScale
from pyro_regression.numerics import EPSILON

_USE_A_PRIOR = "use a proper prior such as the default pr.Normal()"
_PERFECT = "The model fits y exactly, so {}. Is y constant, or is it among the columns?"


def has_flat_prior(model: Model) -> bool:
    return _has_flat_intercept(model) or bool((model.coef_prior.precisions() == 0).any())


def _has_flat_intercept(model: Model) -> bool:
    return isinstance(model.intercept_prior, LocationScale) and bool(model.intercept_prior.precisions() == 0)


def check_design(model: Model, moments: Moments, posterior: bool) -> None:
    """Refuse flat priors on what the rows do not pin down, and warn of columns that only a prior tells apart."""
    flat, flat_intercept = model.coef_prior.precisions() == 0, _has_flat_intercept(model)
    flat_count = int(flat.sum()) + flat_intercept
    if flat.any():
        if flat_count > len(moments.root):
            raise ValueError(
                f"A flat prior cannot determine {flat_count:,} coefficients from {len(moments.root):,} rows; "
                f"{_USE_A_PRIOR}."
            )
        aliased = moments.span(flat_intercept or bool(model.anchor.any()), among=flat).aliased
        if names := list(compress(compress(model.features, flat.tolist()), aliased.tolist())):
            raise ValueError(
                f"{_aliasing(names)}, so a flat prior gives no unique answer. Drop some, or {_USE_A_PRIOR}."
            )
    for name in model.free_parameters:
        if not isinstance(model.hyperpriors[name], dist.MaskedDistribution):
            continue
        if moments.count <= flat_count + posterior:
            raise ValueError(f"There are too few rows to estimate {name} under a flat prior; give it a proper one.")
        if posterior and name in model.family.open_ended:
            warn(f"A flat prior on {name} makes the posterior improper. The draws cover only the region of its mode.")
    if names := list(compress(model.features, _aliased(model, moments).tolist())):
        warn(f"{_aliasing(names)}. Only the prior determines these coefficients.")


def _aliasing(names: list[str]) -> str:
    if len(names) == 1:
        return f"The column {listing(names)} is constant"
    return f"The columns {listing(names)} are constant, duplicates or combinations of each other"


def _aliased(model: Model, moments: Moments) -> torch.Tensor:
    centred = model.has_intercept
    if len(moments.root) > len(model.features):
        return moments.span(centred).aliased
    # Wide columns always depend on each other. Only a constant or a copy is worth a word.
    columns = moments.columns(centred)[:, :-1] / moments.count**0.5
    constant = columns.norm(dim=0) <= ROUNDING * moments.mean[:-1].abs()
    signatures = torch.cat([columns, moments.mean[None, :-1]])
    _, group, sizes = signatures.unique(dim=1, return_inverse=True, return_counts=True)
    return constant | (sizes[group] > 1)


def least_residual(model: Model, moments: Moments) -> float:
    """Zero, unless the columns fit y exactly with rows to spare. Then, the smallest residual worth modelling."""
    if model.family.link != "identity" or "sigma" not in model.free_parameters:
        return 0.0
    span, root_count = moments.span(model.has_intercept), moments.count**0.5
    # The values' own rounding, or what keeps the posterior a thousand roundings of b wide.
    spread, size = (float(moments.spread(centred)[-1]) for centred in (model.has_intercept, False))
    floor = EPSILON * root_count * max(2 * size, 1000 * root_count * spread)
    if span.residual > floor or moments.count < span.rank + model.has_intercept + 0.5:
        return 0.0
    if span.rank + model.has_intercept < len(moments.root) and len(moments.root) > len(model.features) + 1:
        warn(_PERFECT.format("sigma is at rounding level"))
        return floor
    warn(
        "There are enough columns to fit y exactly, so each repeated row or weight above 1 counts as a perfect "
        "fit and pulls sigma to zero. Fix sigma, or scale the weights to average 1."
    )
    return max(floor, 1e-5 * root_count * spread)  # the low-rank algebra has fewer digits to spare


def hold_back_collapse(target: Target, found: Ascent) -> bool:
    """Under a link, a perfect fit shows only as a precision that runs away. Put a floor under the residuals then."""
    model, sites = target.model, target.coordinates.hyperparameters(found.estimate.loc[target.size :])
    if model.family.link == "identity" or target.prior.least_residual or not model.free_parameters:
        return False
    if model.family.information(**model.parameters(sites)) < 1e10:
        return False
    warn(_PERFECT.format(f"{model.free_parameters[0]} is as large as rounding allows"))
    target.prior.least_residual = 1e-4 * target.moments.count**0.5
    return True


def runs_away(target: Target, found: Ascent) -> bool:
    """Whether a fit is on its way to infinity: its steps move the linear predictor, but not the density."""
    last, likelihood = found.last, target.likelihood
    move = likelihood.basis @ (last.next.loc - last.at.loc)[: target.size]
    return bool(move @ likelihood.gram @ move > max(1e4 * last.distance, 1e-3) ** 2)


def require_finite_maximum(target: Target, found: Ascent) -> None:
    if runs_away(target, found):
        step = (found.last.next.loc - found.last.at.loc)[: target.size].abs()
        running = listing(compress(target.model.features, (step > 0.01 * step.max()).tolist()[target.first :]))
        raise ValueError(
            f"The data are separated: the fit improves without end along {running or 'the intercept'}, as when a "
            f"column splits the classes or a level has no events. A flat prior gives no finite answer; {_USE_A_PRIOR}."
        )
