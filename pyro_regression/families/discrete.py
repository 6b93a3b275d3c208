"""Families for outcomes and counts."""

from dataclasses import dataclass
from functools import cached_property

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pyro_regression.families.base import AT_THE_LIMIT, Family, Parameter, dispersion_prior
from pyro_regression.families.links import LINKS


@dataclass(frozen=True, kw_only=True)
class _Counts(Family):
    link: str = "log"
    support = "a whole number from 0 up"
    log_concave = True

    def supports(self, y: Tensor) -> Tensor:
        return (y >= 0) & (y % 1 == 0)

    def sample(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return super().sample(eta.clamp(max=30), **parameters)  # a wide prior can overflow the samplers' integers


@dataclass(frozen=True, kw_only=True)
class _Successes(_Counts):
    link: str = "logit"

    def links(self) -> list[str]:
        return [name for name, link in LINKS.items() if link.log_odds]

    def log_odds(self, eta: Tensor) -> Tensor:
        log_odds = LINKS[self.link].log_odds
        assert log_odds is not None
        return log_odds(eta)


class _FastBernoulli(dist.Bernoulli):
    """The same density in half the operations, and with all its digits far out in the tails."""

    def log_prob(self, value: Tensor) -> Tensor:
        return logsigmoid((2 * value - 1) * self.logits)


class Bernoulli(_Successes):
    """Yes or no. `link` is "logit", "probit" or "cloglog"."""

    support = "0 or 1 (or one of two text labels)"
    takes_labels = True

    def distribution(self, eta: Tensor) -> dist.Distribution:
        return _FastBernoulli(logits=self.log_odds(eta))

    def supports(self, y: Tensor) -> Tensor:
        return (y == 0) | (y == 1)


class _SmoothBinomial(dist.Binomial):
    """torch writes this density with |logits|, whose second derivative autograd gets wrong at zero."""

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + value * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)


class Binomial(_Successes):
    """Successes out of each row's `trials`. `link` is "logit", "probit" or "cloglog"."""

    takes_trials = True

    def distribution(self, eta: Tensor, trials: Tensor) -> dist.Distribution:
        return _SmoothBinomial(trials, logits=self.log_odds(eta))


class _PoissonOfLogRate(dist.Poisson):
    """torch takes the log of the rate, which has no derivative once the rate of a far row has underflowed."""

    def __init__(self, log_rate: Tensor) -> None:
        self.log_rate = log_rate
        super().__init__(log_rate.exp())

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "_PoissonOfLogRate":
        return _PoissonOfLogRate(self.log_rate.expand(batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value * self.log_rate - self.rate - (value + 1).lgamma()


class Poisson(_Counts):
    """Counts whose variance is their mean."""

    def distribution(self, eta: Tensor) -> dist.Distribution:
        return _PoissonOfLogRate(eta)


class _NegativeBinomialOfLogMean(dist.NegativeBinomial):
    """torch would take the log-gamma function of the shape again for every row and every node."""

    def __init__(self, log_mean: Tensor, shape: Tensor) -> None:
        self.log_mean, self.own_shape = log_mean, shape
        super().__init__(shape, logits=log_mean - shape.log())

    @cached_property
    def log_of_stopping(self) -> Tensor:
        """log(1 − p), which a hurdle needs twice."""
        return logsigmoid(-self.logits)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "_NegativeBinomialOfLogMean":
        return _NegativeBinomialOfLogMean(self.log_mean.expand(batch_shape), self.own_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        shape = self.own_shape
        ways = (shape + value).lgamma() - shape.lgamma() - (value + 1).lgamma()
        return ways + value * self.logits + (shape + value) * self.log_of_stopping


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(_Counts):
    """Counts with variance mean + mean² / `shape`."""

    shape: Parameter = None
    open_ended = ("shape",)

    def distribution(self, eta: Tensor, shape: Tensor) -> dist.Distribution:
        return _NegativeBinomialOfLogMean(eta, shape.clamp(max=AT_THE_LIMIT))

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return {"shape": dispersion_prior(scale)}
