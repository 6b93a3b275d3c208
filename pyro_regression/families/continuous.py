"""Families for measurements."""

from dataclasses import dataclass

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.families.base import AT_THE_LIMIT, Family, Parameter, dispersion_prior
from pyro_regression.priors import Normal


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

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, order: int, **parameters: Tensor) -> Tensor:
        return Normal.expected_log_prob(y, parameters["sigma"], mean, variance)


@dataclass(frozen=True, kw_only=True)
class StudentT(Family):
    """Errors with scale `sigma` and `df` degrees of freedom, whose heavy tails tolerate outliers."""

    sigma: Parameter = None
    df: Parameter = None
    additive = True
    open_ended = ("df",)

    def distribution(self, eta: Tensor, sigma: Tensor, df: Tensor) -> dist.Distribution:
        return dist.StudentT(df.clamp(max=AT_THE_LIMIT), eta, sigma)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"sigma": dist.Exponential(1 / scale), "df": dist.Gamma(scale.new_tensor(2.0), 0.1)}

    def guess(self, scale: Tensor) -> dict[str, Tensor]:
        return {"sigma": scale, "df": scale.new_tensor(4.0)}

    def information(self, sigma: Tensor, df: Tensor) -> Tensor:
        return (df + 1) / (df + 3) / sigma**2


@dataclass(frozen=True, kw_only=True)
class Gamma(Family):
    """Positive responses with variance mean² / `shape`."""

    shape: Parameter = None
    link: str = "log"
    support = "positive"
    log_concave = True

    def distribution(self, eta: Tensor, shape: Tensor) -> dist.Distribution:
        return dist.Gamma(shape, shape * (-eta).exp())

    def supports(self, y: Tensor) -> Tensor:
        return y > 0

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
