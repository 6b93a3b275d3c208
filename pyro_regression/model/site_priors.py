"""The priors of the coefficient and intercept sites, with every default filled in."""

from dataclasses import dataclass

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_regression.numerics import normal_expectation
from pyro_regression.priors import Prior


@dataclass(frozen=True, eq=False)
class LocationScale:
    """Independent priors on a vector, each entry of its own kind.

    `stretch` is the value of the learned scale. It multiplies the scale of the entries that are `learned`.
    """

    kinds: dict[type[Prior], Tensor]  # which entries are of each kind
    loc: Tensor
    scale: Tensor
    learned: Tensor

    def scales(self, stretch: Tensor | None) -> Tensor:
        return self.scale if stretch is None else self.scale * torch.where(self.learned, stretch, 1)

    def distribution(self, stretch: Tensor | None = None, shift: Tensor | float = 0.0) -> dist.Distribution:
        loc, scale = self.loc + shift, self.scales(stretch)
        first, *others = self.kinds
        mixed = first.distribution(loc, scale)
        for kind in others:
            mixed = dist.MaskedMixture(self.kinds[kind], mixed, kind.distribution(loc, scale))
        return mixed

    def expected_log_prob(self, mean: Tensor, variance: Tensor, stretch: Tensor | None = None) -> Tensor:
        scale = self.scales(stretch)
        terms = (kind.expected_log_prob(self.loc, scale, mean, variance) * at for kind, at in self.kinds.items())
        return sum(terms, torch.zeros_like(mean))

    def kinks(self, stretch: Tensor | None = None) -> Tensor:
        """Per entry: the weight of its L1 penalty."""
        return sum(kind.kink * at.to(self.scale) for kind, at in self.kinds.items()) / self.scales(stretch)

    def precisions(self, stretch: Tensor | None = None) -> Tensor:
        """Per entry: one over its prior variance, which is zero where the prior is flat."""
        return sum(kind.precision * at.to(self.scale) for kind, at in self.kinds.items()) / self.scales(stretch) ** 2


@dataclass(frozen=True, eq=False)
class AnyDistribution:
    """A user's distribution of one number, behind the same methods as `LocationScale`."""

    prior: dist.Distribution

    def distribution(self, shift: Tensor | float = 0.0) -> dist.Distribution:
        return self.prior  # it applies to the intercept as reported, so the shift is zero

    def expected_log_prob(self, mean: Tensor, variance: Tensor) -> Tensor:
        return normal_expectation(self.prior.log_prob, mean, variance, order=32)
