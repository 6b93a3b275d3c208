"""From the `intercept_prior` argument to the intercept's term."""

import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from pyro_regression.model.describe import describe, describe_constant, describe_prior
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.scales import DataScales
from pyro_regression.model.specification import Specification
from pyro_regression.model.terms import AnyDistribution, BoundedIntercept, Density, Intercept, LocationScale, Term
from pyro_regression.priors import Flat, Laplace, Normal, Prior, numbers, require_scalar
from pyro_regression.tensors import moved

FAR = 1e300  # a support that holds this and its negative is the whole line


def intercept_term(spec: Specification, scales: DataScales) -> tuple[Term, str]:
    """The term, and its prior in words. A prior that the user writes applies at X = 0."""
    prior = spec.intercept_prior
    if prior is None:
        prior = Flat() if isinstance(spec.prior, Flat) else Normal()
    if isinstance(prior, Distribution):
        require_scalar(prior, "the intercept")
    if isinstance(prior, dist.Laplace):  # so that a MAP knows of its L1 term
        prior = Laplace(prior.loc, prior.scale)

    density: Density
    anchor = torch.zeros_like(scales.means)
    if isinstance(prior, Distribution):
        words = describe(prior)
        distribution = moved(prior, anchor.device)
        if not distribution.support.check(anchor.new_tensor([-FAR, FAR])).all():
            bounded = Hyperparameter.of("intercept", distribution, scales.level)
            return BoundedIntercept(hyperparameters=(bounded,)), words
        density = AnyDistribution(distribution)
    else:
        density, words = _location_scale(prior, scales)
        anchor = scales.centre if prior.scale is None else anchor
    unit = scales.y_sd[None]
    return Intercept(density=density, anchor=anchor, centre=scales.means, level=scales.level, unit=unit), words


def _location_scale(prior: Prior, scales: DataScales) -> tuple[LocationScale, str]:
    if not isinstance(prior, Prior):
        raise TypeError(f"intercept_prior must be one of pr's priors or a Pyro distribution, not {prior!r}.")
    if isinstance(prior.scale, Distribution | str):
        raise ValueError("The intercept's prior cannot have a learned scale; give it a number.")
    kind = type(prior)
    loc = scales.level.new_tensor(numbers(prior.loc, "loc"))
    if prior.scale is not None:
        scale = loc.new_tensor(numbers(prior.scale, "scale"))
        if loc.ndim or scale.ndim:
            raise ValueError("intercept_prior takes one number each for loc and scale.")
        return LocationScale(kind, loc, scale), describe_prior(kind, loc, scale)
    if loc.any():
        raise ValueError("intercept_prior has a loc but no scale; give both, or neither for the default.")
    sd = scales.level_sd
    if kind is Flat:
        return LocationScale(kind, scales.level, sd), "flat"
    scale = sd * kind.precision**0.5
    return LocationScale(kind, scales.level, scale), describe_constant(kind, scale, scales)
