"""Distribution functions, for the distributions that torch leaves without one."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor, distributions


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


def _special(name: str) -> Callable[..., Tensor]:
    """A function of `scipy.special`, on tensors."""
    from scipy import special  # slow to import, so only where it is used

    return lambda *tensors: torch.from_numpy(np.asarray(getattr(special, name)(*(x.numpy() for x in tensors))))
