"""θ: the few scalar sites on which the rows' distribution, or a term's prior, depends."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform, biject_to

from pyro_regression.priors import Flat
from pyro_regression.tensors import moved

# Values by the name of their Pyro site. In a batch, a vector is (batch, entry) and a scalar (batch, 1), as in Pyro.
Sites: TypeAlias = dict[str, Tensor]

EDGE = 1e-3  # a guess within this share of itself from a bound would start far out in θ


@dataclass(frozen=True, eq=False)
class Hyperparameter:
    variable: str  # such as "sigma" or "prior_scale"
    label: str | None  # which of several with that name it is
    prior: dist.Distribution
    transform: Transform  # from its entry of θ onto the prior's support
    start: Tensor  # a rough guess of that entry
    is_site: bool = True  # in Pyro. If not, a term gives its value and its prior, and `prior` is flat

    @classmethod
    def of(cls, variable: str, prior: dist.Distribution, guess: Tensor, label: str | None = None) -> Self:
        transform = constraining(prior)
        middle = cls(variable, label, prior, transform, torch.zeros_like(guess))
        return replace(middle, start=middle.start_near(guess))

    def start_near(self, guess: Tensor) -> Tensor:
        """The entry of θ for this value. Outside the support, or at its edge, the present start."""
        start = self.transform.inv(guess)
        is_inside = self.prior.support.check(guess * (1 - EDGE)) & self.prior.support.check(guess * (1 + EDGE))
        return start.where(is_inside & start.isfinite(), self.start)

    @property
    def name(self) -> str:
        """Of its Pyro site."""
        return self.variable if self.label is None else f"{self.variable}[{self.label}]"

    @property
    def is_flat(self) -> bool:
        return isinstance(self.prior, dist.MaskedDistribution)


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """In the order of their entries in θ, which is the last dimension of an argument."""

    members: tuple[Hyperparameter, ...]

    def __iter__(self) -> Iterator[Hyperparameter]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self]

    def subset(self, names: Collection[str]) -> Self:
        return type(self)(tuple(each for each in self if each.name in names))

    def constrain(self, theta: Tensor) -> Sites:
        return {each.name: each.transform(x) for each, x in zip(self, theta.unbind(-1), strict=True)}

    def unconstrain(self, sites: Sites) -> list[Tensor]:
        return [each.transform.inv(sites[each.name]) for each in self]

    def log_priors(self, sites: Sites) -> list[Tensor]:
        return [each.prior.log_prob(sites[each.name]) for each in self if not each.is_flat]

    def log_jacobians(self, theta: Tensor, sites: Sites) -> list[Tensor]:
        """Each log |d site / d θ|, where `sites` are the values at `theta`."""
        pairs = zip(self, theta.unbind(-1), strict=True)
        return [each.transform.log_abs_det_jacobian(x, sites[each.name]) for each, x in pairs]


def fixed_or_learned(
    variable: str, given: Any, default: dist.Distribution, guess: Tensor, label: str | None = None
) -> Hyperparameter | Tensor:
    """A number fixes it, a distribution or `Flat` is its prior, and None gives it the default."""
    if not isinstance(given, Distribution | Flat | None):
        return guess.new_tensor(float(given))
    if given is not None:
        default = default.mask(False) if isinstance(given, Flat) else moved(given, guess.device)
    return Hyperparameter.of(variable, default, guess, label)


def constraining(prior: Distribution) -> Transform:
    """From the real line onto the prior's support."""
    is_positive = getattr(prior.support, "lower_bound", None) == 0 and not hasattr(prior.support, "upper_bound")
    return ExpTransform() if is_positive else biject_to(prior.support)
