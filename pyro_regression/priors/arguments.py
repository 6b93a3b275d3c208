"""Priors on coefficients and on group effects, as users write them."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.priors.checks import numbers, require_positive_number, require_positive_support, require_scale
from pyro_regression.priors.kinds import FLAT, HORSESHOE, LAPLACE, NORMAL, ElasticNetKind, Kind, StudentTKind


class Prior:
    """A location, a scale and a kind."""

    loc: Any = 0.0
    scale: Any = None

    @property
    def kind(self) -> Kind:
        raise NotImplementedError

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not np.isfinite(numbers(self.loc, f"{name}'s loc")).all():
            raise ValueError(f"{name}'s loc must be finite, not {self.loc}.")
        if not isinstance(self.scale, str):
            require_scale(self.scale, f"{name}'s scale")
        elif self.scale != "learn":
            raise ValueError(f"{name}'s scale must be a number, a distribution or 'learn', not {self.scale!r}.")


@dataclass(frozen=True, eq=False)
class _LocAndScale(Prior):
    loc: Any = 0.0
    scale: Any = None

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        if len(positional) == 1 and not keywords:
            name = cls.__name__
            raise TypeError(f"{name} with one bare number is ambiguous: write {name}(scale=…) or {name}(loc=…).")
        return super().__new__(cls)


class Normal(_LocAndScale):
    """A Normal prior, whose MAP is Ridge regression.

    `loc` and `scale` are in the coefficients' own units, and may be vectors. A `scale` of None is set
    from the data, a distribution is the prior of a learned scale, and "learn" learns it under a default.
    """

    kind = NORMAL


class Laplace(_LocAndScale):
    """A Laplace prior, whose MAP is the LASSO. The arguments are those of `Normal`."""

    kind = LAPLACE


@dataclass(frozen=True, eq=False)
class StudentT(Prior):
    """A Student-t prior with `df` degrees of freedom. The other arguments are those of `Normal`."""

    df: float
    loc: Any = 0.0
    scale: Any = None

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        if len(positional) == 2 and not keywords:
            raise TypeError("StudentT with one bare number after df is ambiguous: write scale=… or loc=….")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        require_positive_number(self.df, "StudentT's df")
        super().__post_init__()

    @property
    def kind(self) -> Kind:
        return StudentTKind(float(self.df))


@dataclass(frozen=True, eq=False)
class Horseshoe(Prior):
    """The regularised horseshoe, for when most coefficients are about zero and a few are not.

    `scale` is how small most are, and `slab` the sd of the Normal that holds the others. A number or a vector fixes
    either, and a distribution is its prior. Left out, they act on standardised columns: the slab is the default
    Normal prior, and the scale is learned under a prior that expects `expected` coefficients to matter.
    """

    scale: Any = None
    slab: Any = None
    expected: float | None = None

    kind = HORSESHOE

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.slab, str):
            raise ValueError("Horseshoe's slab must be a number, or to learn it a distribution such as a Gamma.")
        require_scale(self.slab, "Horseshoe's slab")
        if self.expected is not None:
            require_positive_number(self.expected, "Horseshoe's expected")
            if not isinstance(self.scale, str | None):
                raise ValueError("Horseshoe's expected only sets the default prior of its scale; give one of the two.")


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNet(Prior):
    """What a path with an `l1_ratio` fits: a Laplace prior of this scale, times a Normal of the sd scale / √ridge."""

    ridge: float
    scale: Any = None

    @property
    def kind(self) -> Kind:
        return ElasticNetKind(self.ridge)


@dataclass(frozen=True)
class Flat(Prior):
    """The improper uniform prior, whose MAP is maximum likelihood."""

    kind = FLAT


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
        require_positive_number(self.lkj, "Group's lkj")


def from_pyro(prior: object) -> object:
    """Our own prior for a Pyro distribution that is of one of our kinds. Anything else stays as it is."""
    match prior:
        case dist.Independent():
            return from_pyro(prior.base_dist)
        case dist.Normal():
            return Normal(prior.loc, prior.scale)
        case dist.Laplace():
            return Laplace(prior.loc, prior.scale)
        case dist.Cauchy():
            return StudentT(1.0, prior.loc, prior.scale)
        case dist.StudentT():
            if len(df := prior.df.unique()) > 1:
                raise ValueError("A Student-t prior takes one df; for several, give each column its own in a dict.")
            return StudentT(float(df), prior.loc, prior.scale)
    return prior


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
