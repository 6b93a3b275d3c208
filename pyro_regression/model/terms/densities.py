"""The density of a term's values, with every default filled in. The model and the runner both call these."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pyro.distributions as dist
from torch import Tensor

from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_expectation
from pyro_regression.model.hyperparameters import Sites
from pyro_regression.priors.distributions import RegularisedHorseshoe
from pyro_regression.priors.kinds import FLAT, NORMAL, Kind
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

    def log_prob_without_l1_gradient(self, values: Tensor, sites: Sites) -> Tensor:
        """The same, but any L1 term is a constant to autograd."""
        return self.log_prob(values, sites)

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

    kind: Kind
    loc: Tensor
    scale: Tensor
    learned: str | None = None

    vectors: ClassVar[tuple[str, ...]] = ("loc", "scale")  # the fields with an entry for each value

    @property
    def is_flat(self) -> bool:
        return self.kind == FLAT

    @property
    def has_l1_term(self) -> bool:
        return self.kind.l1_weight > 0

    def scales(self, sites: Sites) -> Tensor:
        return self.scale if self.learned is None else self.scale * sites[self.learned]

    def distribution(self, sites: Sites, shift: Tensor | None = None) -> dist.Distribution:
        return self.kind.distribution(self.loc if shift is None else self.loc + shift, self.scales(sites))

    def log_prob_without_l1_gradient(self, values: Tensor, sites: Sites) -> Tensor:
        log_prob = self.log_prob(values.detach() if self.has_l1_term else values, sites)
        if not self.kind.l2_weight:
            return log_prob
        of_l2 = self.kind.l2_weight / 2 * ((values - self.loc) / self.scales(sites)).square()
        return log_prob - (of_l2 - of_l2.detach())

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Regularised(LocationScale):
    """A horseshoe. Given its local scale, a value's precision is the horseshoe's own plus 1 / slab²."""

    slab: Tensor
    learned_slab: str | None = None  # the site that multiplies it

    vectors = ("loc", "scale", "slab")

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return tuple(name for name in (self.learned, self.learned_slab) if name is not None)

    def slabs(self, sites: Sites) -> Tensor:
        return self.slab if self.learned_slab is None else self.slab * sites[self.learned_slab]

    def distribution(self, sites: Sites, shift: Tensor | None = None) -> dist.Distribution:
        return RegularisedHorseshoe(self.loc, self.scales(sites), self.slabs(sites))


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
        return LocationScale(NORMAL, median, (upper - lower) / NORMAL_QUARTILES)
