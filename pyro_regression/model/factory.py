"""Build a model, with defaults scaled to the data."""

from typing import TYPE_CHECKING, TypeAlias

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.data import Moments, Source
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS, Link
from pyro_regression.model.coef_prior import WIDTH, PriorSpec, coef_prior
from pyro_regression.model.coordinates import Coordinates, unconstraining
from pyro_regression.model.describe import describe, describe_prior
from pyro_regression.model.regression import Model
from pyro_regression.model.site_priors import AnyDistribution, LocationScale
from pyro_regression.numerics import moved
from pyro_regression.priors import Flat, Laplace, Normal, Prior, numbers, require_scalar

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula

InterceptPrior: TypeAlias = Prior | Distribution | None


def build_model(
    rows: Source,
    moments: Moments,
    family: Family,
    prior: PriorSpec,
    intercept_prior: InterceptPrior,
    fit_intercept: bool,
    formula: "Formula | None",
    dtype: torch.dtype,
) -> Model:
    fit_intercept = fit_intercept if formula is None else formula.has_intercept
    if not fit_intercept and intercept_prior is not None:
        raise ValueError("intercept_prior was given for a model without an intercept; drop one of the two.")
    if not fit_intercept and not rows.names:
        raise ValueError("There is nothing to fit: X has no columns and the model has no intercept.")
    spread = moments.spread(centred=fit_intercept)
    y_scale = spread[-1] if family.link == "identity" else spread.new_ones(())
    means, level = moments.mean[:-1], _level(rows.counted(), moments, family) * fit_intercept

    coef = coef_prior(prior, rows.table, moments, fit_intercept, y_scale)
    fixed, hyperpriors, description = _family_parameters(family, y_scale)
    description = coef.description | description
    guess = family.guess(y_scale)
    if coef.hyperprior is not None:
        hyperpriors["prior_scale"] = coef.hyperprior
        effects = (coef.prior.scale * spread[:-1])[coef.prior.learned]
        guess["prior_scale"] = y_scale / effects.norm()

    intercept: LocationScale | AnyDistribution | None = None
    anchor = torch.zeros_like(means)
    if isinstance(intercept_prior, Distribution):
        require_scalar(intercept_prior, "the intercept")
    if isinstance(intercept_prior, dist.Laplace):  # so that a MAP knows of its corner
        intercept_prior = Laplace(intercept_prior.loc, intercept_prior.scale)
    if isinstance(intercept_prior, Distribution):
        description = {"intercept": describe(intercept_prior)} | description
        if intercept_prior.support is not None and all(
            intercept_prior.support.check(level.new_tensor([-1e300, 1e300]))
        ):
            intercept = AnyDistribution(intercept_prior)
        else:
            hyperpriors["intercept"], guess["intercept"] = intercept_prior, level
    elif fit_intercept:
        spec = (prior if isinstance(prior, Flat) else Normal()) if intercept_prior is None else intercept_prior
        intercept, words = _intercept_prior(spec, level, y_scale)
        anchor = means if spec.scale is None else anchor
        description = {"intercept": words} | description

    hyperpriors = moved(hyperpriors, spread.device)
    maps = {name: unconstraining(hyperprior) for name, hyperprior in hyperpriors.items()}
    start = [maps[name].inv(guess.get(name, torch.ones_like(y_scale))).nan_to_num(0, 0, 0) for name in maps]
    linear = intercept is not None
    coordinates = Coordinates(
        has_intercept=linear,
        level=level * linear,
        centre=means * linear,
        unit=y_scale / torch.cat([spread.new_ones(int(linear)), spread[:-1]]),
        transforms=maps,
        start=torch.stack(start) if start else spread[:0],
    )
    model = Model(
        family=family,
        features=rows.names,
        named=rows.table.named,
        formula=formula,
        coef_prior=coef.prior,
        intercept_prior=moved(intercept, spread.device),
        anchor=anchor,
        hyperpriors=hyperpriors,
        fixed=fixed,
        coordinates=coordinates,
        row_count=len(rows),
        has_offset="offset" in rows.given,
        description=description,
    )
    return moved(model, rows.table.device, dtype)


def _level(rows: Source, moments: Moments, family: Family) -> Tensor:
    """The link of the mean response, less what the offsets account for."""
    link, count, mean = LINKS[family.link], moments.count, moments.mean[-1]
    if family.link == "identity":
        return mean
    if rows.given.isdisjoint({"offset", "trials"}):
        return _link_of_share(link, mean * count, mean.new_tensor(count))

    sums = mean.new_zeros(3)
    with rows.summing(sums):
        for block in rows.blocks(mean.device, sparse=True):
            assert block.y is not None
            trials = torch.ones_like(block.y) if block.trials is None else block.trials
            offset = torch.zeros_like(block.y) if block.offset is None else block.offset
            terms = torch.stack([block.y, trials, trials * link.inverse(offset)])
            sums += terms.sum(1) if block.weights is None else terms @ block.weights
    observed, exposure, from_offsets = sums
    level = _link_of_share(link, observed, exposure) - link.function(from_offsets / exposure)
    if not level.isfinite():
        raise ValueError(
            f"The offset overflows the {family.link} link. It is added to the linear predictor: "
            "for an exposure, pass its logarithm."
        )
    return level


def _link_of_share(link: Link, total: Tensor, count: Tensor) -> Tensor:
    level = link.function(total / count)
    return level if level.isfinite() else link.function((total + 0.5) / (count + 1))  # no events, or nothing else


def _family_parameters(
    family: Family, y_scale: Tensor
) -> tuple[dict[str, Tensor], dict[str, dist.Distribution], dict[str, str]]:
    """The fixed values, the priors of the rest, and both in words."""
    fixed, priors, description = {}, {}, {}
    for name, default in family.default_priors(y_scale).items():
        given = getattr(family, name)
        if isinstance(given, Flat):
            priors[name], description[name] = default.mask(False), "flat"
        elif isinstance(given, Distribution | None):
            priors[name] = default if given is None else given
            description[name] = describe(priors[name])
        else:
            fixed[name], description[name] = y_scale.new_tensor(float(given)), f"fixed at {float(given):g}"
    return fixed, priors, description


def _intercept_prior(spec: Prior, level: Tensor, y_scale: Tensor) -> tuple[LocationScale, str]:
    if not isinstance(spec, Prior):
        raise TypeError(f"intercept_prior must be one of pr's priors or a Pyro distribution, not {spec!r}.")
    if isinstance(spec.scale, Distribution | str):
        raise ValueError("The intercept's prior cannot have a learned scale; give it a number.")
    kind, loc = type(spec), level.new_tensor(numbers(spec.loc, "loc"))
    if spec.scale is not None:
        scale = level.new_tensor(numbers(spec.scale, "scale"))
        if loc.ndim or scale.ndim:
            raise ValueError("intercept_prior takes one number each for loc and scale.")
        words = describe_prior(kind, loc, scale)
    elif loc.any():
        raise ValueError("intercept_prior has a loc but no scale; give both, or neither for the default.")
    else:
        loc, scale = level, WIDTH * y_scale * (kind.precision or 1) ** 0.5
        words = describe_prior(kind, loc, scale) + ", at the columns' means" if kind.precision else "flat"
    everything = torch.ones_like(level, dtype=torch.bool)
    return LocationScale({kind: everything}, loc, scale, ~everything), words
