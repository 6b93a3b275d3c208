"""Families for measurements."""

import math
from dataclasses import dataclass

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.data import Block
from pyro_regression.families.base import AT_THE_LIMIT, Family, Parameter, dispersion_prior
from pyro_regression.families.tails import log_tail, log_tail_of_hazard
from pyro_regression.families.typical import Responses, Typical, offset_of
from pyro_regression.priors.distributions import LeanStudentT
from pyro_regression.priors.kinds import NORMAL

NO_SPREAD = 1e-12  # a variance of log y, as a share of its mean square, that is all rounding


@dataclass(frozen=True, kw_only=True)
class Gaussian(Family):
    """Normal errors with standard deviation `sigma`."""

    sigma: Parameter = None
    additive = least_squares = log_concave = True

    def distribution(self, eta: Tensor, sigma: Tensor) -> dist.Distribution:
        return dist.Normal(eta, sigma)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"sigma": dist.Exponential(1 / scale)}

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        return {"sigma": scale}

    def sample(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return eta.addcmul(parameters["sigma"], torch.randn_like(eta, dtype=torch.float32))  # thrice as fast

    def information(self, sigma: Tensor) -> Tensor:
        return sigma**-2

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **parameters: Tensor) -> Tensor:
        return NORMAL.expected_log_prob(y, parameters["sigma"], mean, variance)


@dataclass(frozen=True, kw_only=True)
class StudentT(Family):
    """Errors with scale `sigma` and `df` degrees of freedom, whose heavy tails tolerate outliers."""

    sigma: Parameter = None
    df: Parameter = None
    additive = True
    open_ended = ("df",)

    def distribution(self, eta: Tensor, sigma: Tensor, df: Tensor) -> dist.Distribution:
        return LeanStudentT(df.clamp(max=AT_THE_LIMIT), eta, sigma)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"sigma": dist.Exponential(1 / scale), "df": dist.Gamma(scale.new_tensor(2.0), 0.1)}

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        return {"sigma": scale, "df": scale.new_tensor(4.0)}

    def information(self, sigma: Tensor, df: Tensor) -> Tensor:
        return (df + 1) / (df + 3) / sigma**2


@dataclass(frozen=True, kw_only=True)
class _Positive(Family):
    link: str = "log"

    support = "positive"
    log_concave = True

    def supports(self, y: Tensor) -> Tensor:
        return y > 0


@dataclass(frozen=True, kw_only=True)
class LogNormal(_Positive):
    """Positive responses whose logarithm is Normal, with the mean `eta` and the sd `sigma`."""

    sigma: Parameter = None

    has_noise_scale = mean_needs_parameters = True

    def distribution(self, eta: Tensor, sigma: Tensor) -> dist.Distribution:
        return dist.LogNormal(eta, sigma)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"sigma": dist.Exponential(1 / scale)}

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        return {"sigma": scale}

    def information(self, sigma: Tensor) -> Tensor:
        return sigma**-2

    def mean(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return (eta + parameters["sigma"].square() / 2).exp()

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **parameters: Tensor) -> Tensor:
        return NORMAL.expected_log_prob(y.log(), parameters["sigma"], mean, variance) - y.log()

    def typical(self, responses: Responses) -> Typical:
        """As for a Gaussian response of log y."""

        def powers(block: Block, y: Tensor) -> list[Tensor]:
            log_y = y.log() - offset_of(block, y)
            return [torch.ones_like(y), log_y, log_y.square()]

        sums = responses.sums(3, powers)
        _, mean, mean_square = (sums / sums[0]).nan_to_num()
        variance = mean_square - mean.square() if responses.has_constant else mean_square
        sd = variance.where(variance > NO_SPREAD * mean_square, 1).sqrt()
        return Typical([mean], sd, self.guess(sd))


class _WeibullOfLogScale(dist.Weibull):
    """torch goes by way of the scale and a power of y, which overflow long before the density does."""

    def __init__(self, log_scale: Tensor, shape: Tensor) -> None:
        self.log_scale, self.own_shape = log_scale, shape
        super().__init__(log_scale.detach().exp(), shape.detach())

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "_WeibullOfLogScale":
        return _WeibullOfLogScale(self.log_scale.expand(batch_shape), self.own_shape)

    def log_hazard(self, y: Tensor) -> Tensor:
        """Of the cumulative hazard."""
        return self.own_shape * (y.log() - self.log_scale)

    def log_prob(self, value: Tensor) -> Tensor:
        log_hazard = self.log_hazard(value)
        return self.own_shape.log() - value.log() + log_hazard - log_hazard.exp()


@log_tail.register
def _(distribution: _WeibullOfLogScale, y: Tensor, side: Tensor) -> Tensor:
    return log_tail_of_hazard(distribution.log_hazard(y), side)


@dataclass(frozen=True, kw_only=True)
class Weibull(_Positive):
    """Waiting times with the mean exp(`eta`). The hazard rises with time where `shape` is above 1."""

    shape: Parameter = None

    has_noise_scale = True

    def distribution(self, eta: Tensor, shape: Tensor) -> dist.Distribution:
        return _WeibullOfLogScale(eta - (1 + 1 / shape).lgamma(), shape)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"shape": dist.LogNormal(scale.new_tensor(math.log(1.5)), 1.5)}

    def information(self, shape: Tensor) -> Tensor:
        return shape.square()


class _GammaOfLogMean(dist.Gamma):
    """torch would take the log-gamma function of the shape again for every row."""

    def __init__(self, log_mean: Tensor, shape: Tensor) -> None:
        self.log_mean, self.own_shape = log_mean, shape
        super().__init__(shape, shape * (-log_mean).exp())

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "_GammaOfLogMean":
        return _GammaOfLogMean(self.log_mean.expand(batch_shape), self.own_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        shape, log_y = self.own_shape, value.log()
        return shape * shape.log() - shape.lgamma() - log_y + shape * (log_y - self.log_mean) - self.rate * value


@dataclass(frozen=True, kw_only=True)
class Gamma(_Positive):
    """Positive responses with variance mean² / `shape`."""

    shape: Parameter = None

    def distribution(self, eta: Tensor, shape: Tensor) -> dist.Distribution:
        return _GammaOfLogMean(eta, shape)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"shape": dispersion_prior(scale)}

    def information(self, shape: Tensor) -> Tensor:
        return shape


@dataclass(frozen=True, kw_only=True)
class Beta(Family):
    """Proportions with variance mean · (1 − mean) / (1 + `precision`)."""

    precision: Parameter = None
    link: str = "logit"
    support = "strictly between 0 and 1"
    log_concave = True  # not in its far tails, which are linear, and so never let a row go

    def distribution(self, eta: Tensor, precision: Tensor) -> dist.Distribution:
        return dist.Beta(precision * eta.sigmoid(), precision * (-eta).sigmoid())

    def supports(self, y: Tensor) -> Tensor:
        return (y > 0) & (y < 1)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"precision": dispersion_prior(scale)}

    def information(self, precision: Tensor) -> Tensor:
        return 1 + precision
