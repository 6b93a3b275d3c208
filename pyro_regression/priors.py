"""Priors on coefficients: what users write, and the formulas behind each kind."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution


class Prior:
    """A kind of location–scale prior. Its formulas take the location and the scale as tensors."""

    loc: Any = 0.0
    scale: Any = None
    l1_weight: ClassVar[float] = 0.0  # of |x − loc| in the negative log density, at scale 1
    precision: ClassVar[float]  # one over the variance, at scale 1

    @staticmethod
    def distribution(loc: Tensor, scale: Tensor) -> dist.Distribution:
        raise NotImplementedError

    @classmethod
    def expected_log_prob(cls, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """The mean of the log density under Normal(mean, variance)."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Proper(Prior):
    loc: Any = 0.0
    scale: Any = None

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        if len(positional) == 1 and not keywords:
            name = cls.__name__
            raise TypeError(f"{name} with one bare number is ambiguous: write {name}(scale=…) or {name}(loc=…).")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not np.isfinite(numbers(self.loc, f"{name}'s loc")).all():
            raise ValueError(f"{name}'s loc must be finite, not {self.loc}.")
        if isinstance(self.scale, Distribution):
            require_positive_support(self.scale, f"{name}'s scale")
        elif isinstance(self.scale, str):
            if self.scale != "learn":
                raise ValueError(f"{name}'s scale must be a number, a distribution or 'learn', not {self.scale!r}.")
        elif self.scale is not None:
            scale = numbers(self.scale, f"{name}'s scale")
            if not ((scale > 0) & np.isfinite(scale)).all():
                raise ValueError(f"{name}'s scale must be positive and finite, not {self.scale}.")


class Normal(_Proper):
    """A Normal prior, whose MAP is Ridge regression.

    `loc` and `scale` are in the coefficients' own units, and may be vectors. A `scale` of None is set
    from the data, a distribution is the prior of a learned scale, and "learn" learns it under a default.
    """

    precision = 1.0

    @staticmethod
    def distribution(loc: Tensor, scale: Tensor) -> dist.Distribution:
        return dist.Normal(loc, scale)

    @classmethod
    def expected_log_prob(cls, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return cls.distribution(loc, scale).log_prob(mean) - variance / (2 * scale**2)


class Laplace(_Proper):
    """A Laplace prior, whose MAP is the LASSO. The arguments are those of `Normal`."""

    l1_weight = 1.0
    precision = 0.5

    @staticmethod
    def distribution(loc: Tensor, scale: Tensor) -> dist.Distribution:
        return dist.Laplace(loc, scale)

    @classmethod
    def expected_log_prob(cls, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        # The mean of |x − loc| is that of a folded Normal.
        width = (2 * variance).sqrt()
        z = (mean - loc) / width
        distance = width * (z * z.erf() + (-z * z).exp() / math.sqrt(math.pi))
        return cls.distribution(loc, scale).log_prob(loc) - distance / scale


@dataclass(frozen=True)
class Flat(Prior):
    """The improper uniform prior, whose MAP is maximum likelihood."""

    precision = 0.0

    @staticmethod
    def distribution(loc: Tensor, scale: Tensor) -> dist.Distribution:
        # Pyro's ImproperUniform cannot be sampled, and NUTS and autoguides start from a sample.
        return dist.Normal(loc, scale).mask(False)

    @classmethod
    def expected_log_prob(cls, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return torch.zeros_like(mean)


class HalfStudentT(dist.FoldedDistribution):
    """Folds a Student-t about zero. The same density as Pyro's, in a tenth of the operations."""

    def log_prob(self, value: Tensor) -> Tensor:
        at_zero, power, width = self._constants
        return at_zero.addcmul(power, (value / width).square().log1p())

    @cached_property
    def _constants(self) -> tuple[Tensor, Tensor, Tensor]:
        student = self.base_dist
        at_zero = student.log_prob(torch.zeros_like(student.loc)) + math.log(2)
        return at_zero, (student.df + 1) / -2, student.scale * student.df.sqrt()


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
