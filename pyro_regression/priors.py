"""Priors on coefficients and on group effects: what users write, and the formulas behind each kind."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Group:
    """The prior of a grouping factor's effects, which are Normal with mean zero.

    `sd` is a number, a distribution, `Flat()`, or None for a default scaled to the data; or a list of those with one
    for each column. `lkj` is the LKJ prior's shape: 1 is uniform over correlation matrices, and more favours zero.
    """

    sd: Any = None
    lkj: float = 2.0

    def __post_init__(self) -> None:
        if isinstance(self.sd, np.ndarray | Tensor):
            object.__setattr__(self, "sd", self.sd.tolist())
        for sd in self.sd if isinstance(self.sd, list | tuple) else [self.sd]:
            require_positive_parameter(sd, "Group's sd")
        if not isinstance(self.lkj, Real) or not 0 < float(self.lkj) < math.inf:
            raise ValueError(f"Group's lkj must be a positive number, not {self.lkj!r}.")


class PartialCorrelation(dist.TorchDistribution):
    """2 · Beta(concentration, concentration) − 1."""

    arg_constraints: ClassVar[dict[str, Any]] = {"concentration": constraints.positive}
    support = constraints.interval(-1.0, 1.0)
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = concentration
        super().__init__(concentration.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "PartialCorrelation":
        return PartialCorrelation(self.concentration.expand(batch_shape))

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return 2 * dist.Beta(self.concentration, self.concentration).rsample(torch.Size(sample_shape)) - 1

    def log_prob(self, value: Tensor) -> Tensor:
        at_zero = (self.concentration + 0.5).lgamma() - self.concentration.lgamma() - math.log(math.pi) / 2
        return at_zero + (self.concentration - 1) * (-value.square()).log1p()

    @property
    def mean(self) -> Tensor:
        return torch.zeros_like(self.concentration)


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


def require_positive_parameter(value: object, what: str, allows_formula: bool = False) -> None:
    """A number fixes it, a distribution or `Flat` is its prior, a formula models it, and None asks for the default."""
    if isinstance(value, Distribution):
        require_positive_support(value, what)
    elif isinstance(value, Real | Tensor):
        if not 0 < float(value) < math.inf:
            raise ValueError(f"{what} must be positive and finite, not {value}.")
    elif not isinstance(value, Flat | None) and not (allows_formula and isinstance(value, str) and "~" in value):
        formula = ", a formula such as '~ x'" if allows_formula else ""
        raise TypeError(f"{what} must be a number, a Pyro distribution{formula} or pr.Flat(), not {value!r}.")


def require_probability_parameter(value: object, what: str) -> None:
    if isinstance(value, Real | Tensor) and not 0 < float(value) < 1:
        raise ValueError(f"{what} is a probability, and must lie strictly between 0 and 1, not {value}.")
    require_positive_parameter(value, what, allows_formula=True)
    if isinstance(value, Distribution) and getattr(value.support, "upper_bound", math.inf) > 1:
        raise ValueError(f"The prior on {what} must allow only probabilities, but its support is {value.support}.")
