"""The formulas behind each kind of location–scale prior. They take the location and the scale as tensors."""

import math
from dataclasses import dataclass
from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_expectation
from pyro_regression.priors.distributions import LaplaceTimesNormal, LeanStudentT
from pyro_regression.randomness import exponential, gamma, randn, uniform

NEAR_ZERO = 1e-100  # stands in for an x of exactly zero, at which a local scale's conditional may be improper


@dataclass(frozen=True)
class Kind:
    """Its fields are the numbers that fix its shape."""

    name: ClassVar[str]
    l1_weight: ClassVar[float] = 0.0  # of |x − loc| in the negative log density, at scale 1
    precision: ClassVar[float] = 1.0  # of a Normal that is about as wide, at scale 1
    has_heavy_tails: ClassVar[bool] = False  # so that the posterior may have modes both at loc and far from it

    @property
    def l2_weight(self) -> float:
        """Of ½ (x − loc)², where that stands beside an L1 term."""
        return 0.0

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        raise NotImplementedError

    def expected_log_prob(self, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """The mean of the log density under Normal(mean, variance)."""
        mean = mean + torch.zeros_like(scale)  # the nodes go before every other dimension
        return normal_expectation(self.distribution(loc, scale).log_prob, mean, variance, HIGHEST_ORDER)


@dataclass(frozen=True)
class FlatKind(Kind):
    name = "Flat"
    precision = 0.0

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        # Pyro's ImproperUniform cannot be sampled, and NUTS and autoguides start from a sample.
        return dist.Normal(loc, scale).mask(False)

    def expected_log_prob(self, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return torch.zeros_like(mean)


@dataclass(frozen=True)
class NormalKind(Kind):
    name = "Normal"

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        return dist.Normal(loc, scale)

    def expected_log_prob(self, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return self.distribution(loc, scale).log_prob(mean) - variance / (2 * scale**2)


@dataclass(frozen=True)
class ElasticNetKind(Kind):
    name = "ElasticNet"
    l1_weight = 1.0
    precision = 0.5

    ridge: float

    @property
    def l2_weight(self) -> float:
        return self.ridge

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        return LaplaceTimesNormal(loc, scale, self.ridge)

    def expected_log_prob(self, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        of_l1 = _mean_distance(mean - loc, variance) / scale
        of_l2 = self.ridge * ((mean - loc).square() + variance) / (2 * scale**2)
        return self.distribution(loc, scale).log_prob(loc) - of_l1 - of_l2


@dataclass(frozen=True)
class ScaleMixture(Kind):
    """At loc 0 and scale 1, x ~ Normal(0, λ), for a local scale λ of its own (Andrews and Mallows 1974)."""

    def log_mixing(self, local: Tensor) -> Tensor:
        """The log density of λ, up to a constant."""
        raise NotImplementedError

    def next_local(self, local: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
        """A draw of λ given x, or a reversible step from `local` that keeps that distribution."""
        raise NotImplementedError


@dataclass(frozen=True)
class LaplaceKind(ScaleMixture):
    """λ² is exponential with mean 2."""

    name = "Laplace"
    l1_weight = 1.0
    precision = 0.5

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        return dist.Laplace(loc, scale)

    def expected_log_prob(self, loc: Tensor, scale: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return self.distribution(loc, scale).log_prob(loc) - _mean_distance(mean - loc, variance) / scale

    def log_mixing(self, local: Tensor) -> Tensor:
        return local.log().addcmul_(local, local, value=-0.5)

    def next_local(self, local: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
        """1 / λ² is inverse Gaussian (Park and Casella 2008), and drawn as by Michael, Schucany and Haas (1976)."""
        size = x.abs() + NEAR_ZERO
        half = randn(*x.shape, generator=generator).abs_() / 2
        larger_root = half + size.addcmul(half, half).sqrt_()
        square = larger_root.square()
        is_larger = uniform(*x.shape, generator=generator) * (square + size) < square
        return larger_root.where(is_larger, size / larger_root)


@dataclass(frozen=True)
class StudentTKind(ScaleMixture):
    """df / λ² is χ² with df degrees of freedom."""

    name = "StudentT"
    has_heavy_tails = True

    df: float

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.Distribution:
        return LeanStudentT(scale.new_full((), self.df), loc, scale)

    def log_mixing(self, local: Tensor) -> Tensor:
        return -(self.df + 1) * local.log() - self.df / 2 * local**-2

    def next_local(self, local: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
        chi_square = 2 * gamma(torch.full_like(x, (self.df + 1) / 2), generator)
        return ((self.df + x.square()) / chi_square).sqrt()


@dataclass(frozen=True)
class HorseshoeKind(ScaleMixture):
    """λ is half-Cauchy. It comes only with a slab, and so its distribution is that of `Regularised`."""

    name = "Horseshoe"
    has_heavy_tails = True

    def log_mixing(self, local: Tensor) -> Tensor:
        return -local.square().log1p_()

    def next_local(self, local: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
        """With ε = x² / 2, the precision u = 1 / λ² has a density ∝ exp(−ε u) / (1 + u).

        That is the marginal of exp(−ε u − ν (1 + u)), in which each is exponential given the other (Makalic and Schmidt
        2016). Between those two draws, a slice step moves ν on its own marginal, exp(−ν) / (ε + ν).
        """
        epsilon = x.square() / 2 + NEAR_ZERO
        first, second, third = exponential(3, *x.shape, generator=generator)
        bound = first / (1 + local**-2) + second
        nu = epsilon * (uniform(*x.shape, generator=generator) * (bound / epsilon).log1p_()).expm1_()
        return ((epsilon + nu) / third).sqrt_()


FLAT, NORMAL, LAPLACE, HORSESHOE = FlatKind(), NormalKind(), LaplaceKind(), HorseshoeKind()


def _mean_distance(mean: Tensor, variance: Tensor) -> Tensor:
    """The mean of |x| under a Normal."""
    width = (2 * variance).sqrt()
    z = mean / width
    return width * (z * z.erf() + (-z * z).exp() / math.sqrt(math.pi))
