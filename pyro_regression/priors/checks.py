"""Check what a user has written for a parameter or its prior."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution


def numbers(values: Any, what: str) -> np.ndarray:
    """A number or a vector of them, as an array."""
    try:
        return np.array(values.tolist() if isinstance(values, Tensor) else values, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be a number or a vector of numbers, not {values!r}.") from error


def require_scalar(prior: Distribution, what: str) -> None:
    if not callable(prior) or isinstance(prior, dist.ImproperUniform):
        raise TypeError(f"The prior on {what} must be a proper distribution from pyro.distributions, or pr.Flat().")
    if prior.batch_shape or prior.event_shape or prior.support is None or prior.support.is_discrete:
        raise ValueError(f"The prior on {what} must be a continuous distribution of one number, not {prior}.")


def require_positive_support(prior: Distribution, what: str) -> None:
    require_scalar(prior, what)
    if getattr(prior.support, "lower_bound", -1) < 0:
        raise ValueError(f"The prior on {what} must allow only positive values, but its support is {prior.support}.")


def require_positive_number(value: object, what: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{what} must be a positive number, not {value!r}.")


def require_scale(value: object, what: str) -> None:
    """Numbers fix it, a distribution is its prior, and None asks for the default."""
    if isinstance(value, Distribution):
        require_positive_support(value, what)
    elif value is not None:
        values = numbers(value, what)
        if not ((values > 0) & np.isfinite(values)).all():
            raise ValueError(f"{what} must be positive and finite, not {value}.")
