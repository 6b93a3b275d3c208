"""Distribution functions, for the distributions that torch leaves without one, and the logarithms of tails."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor, distributions
from torch.special import log_ndtr

LINEAR_BELOW = -40.0  # a log hazard under which P(Y ≤ y) is the hazard itself, in double precision
CERTAIN_ABOVE = 6.0  # and one over which it is 1


@singledispatch
def cdf(distribution: distributions.Distribution, y: Tensor) -> Tensor:
    """P(Y ≤ y) on the CPU, for `y` no lower than the support. Raises NotImplementedError where it is not known."""
    return distribution.cdf(y)


@cdf.register
def _(distribution: distributions.Bernoulli, y: Tensor) -> Tensor:
    return torch.where(y < 1, (-distribution.logits).sigmoid(), 1)


@cdf.register
def _(distribution: distributions.Binomial, y: Tensor) -> Tensor:
    failures = distribution.total_count - y
    return torch.where(failures > 0, _special("betainc")(failures, y + 1, (-distribution.logits).sigmoid()), 1)


@cdf.register
def _(distribution: distributions.Poisson, y: Tensor) -> Tensor:
    return _special("pdtr")(y, distribution.rate)


@cdf.register
def _(distribution: distributions.NegativeBinomial, y: Tensor) -> Tensor:
    return _special("betainc")(distribution.total_count, y + 1, (-distribution.logits).sigmoid())


@cdf.register
def _(distribution: distributions.Beta, y: Tensor) -> Tensor:
    return _special("betainc")(distribution.concentration1, distribution.concentration0, y)


@cdf.register
def _(distribution: distributions.StudentT, y: Tensor) -> Tensor:
    return _special("stdtr")(distribution.df, (y - distribution.loc) / distribution.scale)


@singledispatch
def log_tail(distribution: distributions.Distribution, y: Tensor, side: Tensor) -> Tensor:
    """As `Family.log_tail`. Unlike the log of a `cdf`, it keeps its digits and two derivatives far out."""
    raise NotImplementedError


@log_tail.register
def _(distribution: distributions.Normal, y: Tensor, side: Tensor) -> Tensor:
    return log_ndtr(side * (distribution.loc - y) / distribution.scale)


@log_tail.register
def _(distribution: distributions.LogNormal, y: Tensor, side: Tensor) -> Tensor:
    return log_tail(distribution.base_dist, y.log(), side)


@log_tail.register
def _(distribution: distributions.Weibull, y: Tensor, side: Tensor) -> Tensor:
    return log_tail_of_hazard(distribution.concentration * (y.log() - distribution.scale.log()), side)


@log_tail.register
def _(distribution: distributions.Exponential, y: Tensor, side: Tensor) -> Tensor:
    return log_tail_of_hazard(distribution.rate.log() + y.log(), side)


def log_tail_of_hazard(log_hazard: Tensor, side: Tensor) -> Tensor:
    """From the log of the cumulative hazard H, for which P(Y ≥ y) = exp(−H)."""
    is_above = side > 0
    inside = log_hazard.clamp(LINEAR_BELOW, CERTAIN_ABOVE)
    below = (-(-inside.exp()).expm1()).log() + (log_hazard - LINEAR_BELOW).clamp(max=0)
    return torch.where(is_above, -log_hazard.where(is_above, 0).exp(), below)


def _special(name: str) -> Callable[..., Tensor]:
    """A function of `scipy.special`, on tensors."""
    from scipy import special  # slow to import, so only where it is used

    return lambda *tensors: torch.from_numpy(np.asarray(getattr(special, name)(*(x.numpy() for x in tensors))))
