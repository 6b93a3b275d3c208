"""The density of a term's values, with every default filled in. The model and the runner both call these."""

from dataclasses import dataclass
from functools import cached_property

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_expectation
from pyro_regression.model.hyperparameters import Sites
from pyro_regression.priors import Flat, Normal, Prior
from pyro_regression.randomness import Seeded

ROUGH_DRAWS = 2000
NORMAL_QUARTILES = 1.349  # sds apart


class Density:
    """Of values that are independent given θ."""

    learned: str | None = None  # the site of a scale that multiplies them

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """Those that it reads."""
        return () if self.learned is None else (self.learned,)

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def has_l1_term(self) -> bool:
        return False

    def distribution(self, sites: Sites, shift: Tensor | None = None) -> dist.Distribution:
        """Of each value plus `shift`."""
        raise NotImplementedError

    def log_prob(self, values: Tensor, sites: Sites) -> Tensor:
        """Of each value."""
        return (self.distribution(sites) if self.hyperparameters else self._fixed_distribution).log_prob(values)

    def expected_log_prob(self, mean: Tensor, variance: Tensor, sites: Sites) -> Tensor:
        """Each value's mean log density under Normal(mean, variance)."""
        raise NotImplementedError

    @property
    def rough(self) -> "LocationScale":
        """One of about the same centre and width, for finding starts."""
        raise NotImplementedError

    @cached_property
    def _fixed_distribution(self) -> dist.Distribution:
        return self.distribution({})


@dataclass(frozen=True, eq=False)
class LocationScale(Density):
    """Independent values of one kind. A learned scale multiplies `scale`."""

    kind: type[Prior]
    loc: Tensor
    scale: Tensor
    learned: str | None = None

    @property
    def is_flat(self) -> bool:
        return self.kind is Flat

    @property
    def has_l1_term(self) -> bool:
        return self.kind.l1_weight > 0

    def scales(self, sites: Sites) -> Tensor:
        return self.scale if self.learned is None else self.scale * sites[self.learned]

    def distribution(self, sites: Sites, shift: Tensor | None = None) -> dist.Distribution:
        return self.kind.distribution(self.loc if shift is None else self.loc + shift, self.scales(sites))

    def expected_log_prob(self, mean: Tensor, variance: Tensor, sites: Sites) -> Tensor:
        return self.kind.expected_log_prob(self.loc, self.scales(sites), mean, variance)

    def precisions(self, sites: Sites) -> Tensor:
        """One over each value's variance, which is zero where the prior is flat."""
        return self.kind.precision / self.scales(sites).square()

    def l1_weights(self, sites: Sites) -> Tensor:
        return self.kind.l1_weight / self.scales(sites)

    @property
    def rough(self) -> "LocationScale":
        return self


@dataclass(frozen=True, eq=False)
class AnyDistribution(Density):
    """A user's smooth distribution of one number."""

    prior: dist.Distribution

    def distribution(self, sites: Sites, shift: Tensor | None = None) -> dist.Distribution:
        return self.prior  # it applies to the value as reported, so any shift is zero

    def expected_log_prob(self, mean: Tensor, variance: Tensor, sites: Sites) -> Tensor:
        return normal_expectation(self.prior.log_prob, mean, variance, HIGHEST_ORDER)

    @property
    def rough(self) -> LocationScale:
        """A Normal with about the same quartiles."""
        with Seeded(0):
            draws = self.prior.sample((ROUGH_DRAWS,))
        lower, median, upper = draws.quantile(draws.new_tensor([0.25, 0.5, 0.75]))
        return LocationScale(Normal, median, (upper - lower) / NORMAL_QUARTILES)
