"""From the `intercept_prior` argument to the term of an intercept, or of cutpoints."""

from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.families.typical import TypicalCutpoints
from pyro_regression.model.describe import describe, describe_constant, describe_prior
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.scales import DataScales
from pyro_regression.model.terms import (
    AnyDistribution,
    BoundedIntercept,
    Cutpoints,
    Density,
    Intercept,
    LocationScale,
    Term,
)
from pyro_regression.model.terms.cutpoints import OnEachCutpoint
from pyro_regression.priors import Flat, Horseshoe, Laplace, Prior, numbers, require_scalar
from pyro_regression.tensors import moved

FAR = 1e300  # a support that holds this and its negative is the whole line


def intercept_term(scales: DataScales) -> tuple[Term, str]:
    """The term, and its prior in words. A prior that the user writes applies at X = 0."""
    density, anchor, words = _density(scales)
    predictor = scales.predictor
    if _is_bounded(density, anchor):
        bounded = Hyperparameter.of(predictor.site("intercept"), density.distribution({}), scales.level)
        return BoundedIntercept(predictor=predictor, hyperparameters=(bounded,)), words
    return Intercept(density=density, anchor=anchor, **_place(scales)), words


def cutpoints_term(
    scales: DataScales, typical: TypicalCutpoints, labels: tuple[str, ...]
) -> tuple[Cutpoints, list[Hyperparameter], str]:
    """The term, its gaps, and its prior in words. That is `intercept_prior`, on each cutpoint."""
    each, anchor, words = _density(replace(scales, level=-scales.level))
    if _is_bounded(each, anchor):
        raise ValueError(f"The cutpoints' prior must allow every real number, which {words} does not.")
    flat = dist.Exponential(scales.y_sd).mask(False)
    gaps = [
        replace(Hyperparameter.of("cutpoint_gap", flat, gap, str(at)), is_site=False)
        for at, gap in enumerate(typical.values.diff())
    ]
    density = OnEachCutpoint(each, tuple(gap.name for gap in gaps), typical.weights)
    return Cutpoints(density=density, labels=labels, anchor=anchor, **_place(scales)), gaps, f"each {words}, in order"


def _place(scales: DataScales) -> dict[str, Any]:
    return {"predictor": scales.predictor, "centre": scales.means, "level": scales.level, "unit": scales.y_sd[None]}


def _is_bounded(density: Density, like: Tensor) -> bool:
    return not density.distribution({}).support.check(like.new_tensor([-FAR, FAR])).all()


def _density(scales: DataScales) -> tuple[LocationScale | AnyDistribution, Tensor, str]:
    """With the X at which it applies, and in words."""
    prior = scales.spec.intercept
    if isinstance(prior, Distribution):
        require_scalar(prior, "the intercept")
    if isinstance(prior, dist.Laplace):  # so that a MAP knows of its L1 term
        prior = Laplace(prior.loc, prior.scale)

    if isinstance(prior, Distribution):
        return AnyDistribution(moved(prior, scales.means.device)), torch.zeros_like(scales.means), describe(prior)
    if not isinstance(prior, Prior):
        raise TypeError(f"intercept_prior must be one of pr's priors or a Pyro distribution, not {prior!r}.")
    density, words = _location_scale(prior, scales)
    return density, scales.centre if prior.scale is None else torch.zeros_like(scales.means), words


def _location_scale(prior: Prior, scales: DataScales) -> tuple[LocationScale, str]:
    if isinstance(prior, Horseshoe):
        raise ValueError("A horseshoe is a prior for coefficients. For heavy tails on the intercept, use pr.StudentT.")
    if isinstance(prior.scale, Distribution | str):
        raise ValueError("The intercept's prior cannot have a learned scale; give it a number.")
    kind = prior.kind
    loc = scales.level.new_tensor(numbers(prior.loc, "loc"))
    if prior.scale is not None:
        scale = loc.new_tensor(numbers(prior.scale, "scale"))
        if loc.ndim or scale.ndim:
            raise ValueError("intercept_prior takes one number each for loc and scale.")
        return LocationScale(kind, loc, scale), describe_prior(kind, loc, scale)
    if loc.any():
        raise ValueError("intercept_prior has a loc but no scale; give both, or neither for the default.")
    sd = scales.level_sd
    if isinstance(prior, Flat):
        return LocationScale(kind, scales.level, sd), "flat"
    scale = sd * kind.precision**0.5
    return LocationScale(kind, scales.level, scale), describe_constant(kind, scale, scales)
