"""The cutpoints of an ordinal response, which are independent under their prior but for being in order.

    cutpoints = relative(gaps) − shift,      weights · relative = 0.

Their common shift is an intercept, and so is in b. The logs of their gaps are in θ, so that any θ keeps the order.
The map from (shift, gaps) to the cutpoints has a Jacobian of 1.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.model.hyperparameters import Sites
from pyro_regression.model.terms.base import Parameter, Sampler
from pyro_regression.model.terms.densities import AnyDistribution, Density, LocationScale
from pyro_regression.model.terms.intercept import Intercept
from pyro_regression.tensors import total


class Sorted(dist.TorchDistribution):
    """`count` independent draws of `each`, in rising order."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.ordered_vector

    def __init__(self, each: dist.Distribution, count: int) -> None:
        self.each = each
        super().__init__(each.batch_shape, torch.Size([count]), validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "Sorted":
        return Sorted(self.each.expand(batch_shape), *self.event_shape)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.each.sample((*self.event_shape, *sample_shape)).movedim(0, -1).sort().values

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = total([self.each.log_prob(entry) for entry in value.unbind(-1)])
        is_flat = isinstance(self.each, dist.MaskedDistribution)
        return log_prob if is_flat else log_prob + math.lgamma(value.shape[-1] + 1)


@dataclass(frozen=True, eq=False)
class OnEachCutpoint(Density):
    """The density of the shift and the gaps, where `each` is that of one cutpoint."""

    each: LocationScale | AnyDistribution
    gaps: tuple[str, ...]  # their names in θ
    weights: Tensor

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return self.gaps

    @property
    def is_flat(self) -> bool:
        return self.each.is_flat

    def relative(self, sites: Sites) -> Tensor:
        """(…, cutpoint), for gaps of the shape (…)."""
        if not self.gaps:
            return torch.zeros_like(self.weights)
        from_first = pad(torch.stack([sites[name] for name in self.gaps], dim=-1).cumsum(-1), (1, 0))
        return from_first - (from_first @ self.weights)[..., None]

    def log_prob(self, values: Tensor, sites: Sites) -> Tensor:
        return self.each.log_prob(self.relative(sites) - values[..., None], {}).sum(-1) + self._log_orders

    def expected_log_prob(self, mean: Tensor, variance: Tensor, sites: Sites) -> Tensor:
        cutpoints = self.relative(sites) - mean[..., None]
        return self.each.expected_log_prob(cutpoints, variance[..., None], {}).sum(-1) + self._log_orders

    @property
    def rough(self) -> LocationScale:
        each = self.each.rough
        return replace(each, loc=-each.loc, scale=each.scale / len(self.weights) ** 0.5)

    @property
    def _log_orders(self) -> float:
        return math.lgamma(len(self.weights) + 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cutpoints(Intercept):
    """The site `cutpoint`, a vector. The shift and the gaps are values that go with it, but no sites of Pyro's."""

    density: OnEachCutpoint
    labels: tuple[str, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("cutpoint_shift", titles=("cutpoints",)),)

    @property
    def latents(self) -> tuple[Parameter, ...]:
        titles = tuple(f"cutpoint[{label}]" for label in self.labels)
        return (Parameter("cutpoint", columns=self.labels, titles=titles),)

    @property
    def reported(self) -> tuple[Parameter, ...]:
        return self.latents

    def sample(self, sites: Sites, sampler: Sampler) -> Sites:
        each = self.density.each.distribution(sites, self._at_anchor(sites, self.predictor))
        cutpoints = sampler(self.latents[0], Sorted(each, len(self.labels)))
        gaps = dict(zip(self.density.gaps, cutpoints.diff().unbind(-1), strict=True))
        return gaps | {"cutpoint": cutpoints, self.site: -cutpoints @ self.density.weights}

    def values(self, b: Tensor, sites: Sites) -> Sites:
        shift = super().values(b, sites)
        return shift | {"cutpoint": self.density.relative(sites) - shift[self.site][..., None]}
