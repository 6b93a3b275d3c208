"""Families with many zeros. With π the parameter `zero`, and f the base:

    zero-inflated (Lambert 1992):   P(0) = π + (1 − π) f(0),      p(y) = (1 − π) f(y)
    hurdle (Mullahy 1986):          P(0) = π,                     p(y) = (1 − π) f(y) / (1 − f(0))

`zero` reaches the methods as its log odds, which keep their digits near 0 and near 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pyro_regression.families.base import Family, Parameter
from pyro_regression.families.discrete import Poisson
from pyro_regression.families.response import Response
from pyro_regression.families.tails import cdf
from pyro_regression.families.typical import Responses, Typical
from pyro_regression.families.wrapper import Wrapper
from pyro_regression.priors import require_probability_parameter

LOWEST = -20.0  # a linear predictor below which a positive count is all but surely 1, and each further one costs it
REJECTIONS = 12  # rounds of drawing a zero again, before the counts are walked through
FARTHEST_WALK, WALK_NUMBERS = 2**20, 2**20  # a count at which that walk ends, and the numbers in one stride


class _Mixed(Response):
    """Zero, or else a draw of another part."""

    def __init__(self, family: Family, eta: Tensor, log_odds: Tensor, parameters: dict[str, Tensor]) -> None:
        self.family, self.eta, self.log_odds, self.parameters = family, eta, log_odds, parameters
        super().__init__(eta.shape, log_odds.shape, *(each.shape for each in parameters.values()))

    def base(self, eta: Tensor | None = None) -> dist.Distribution:
        return self.family.distribution(self.eta if eta is None else eta, **self.parameters)

    @property
    def support(self) -> Any:
        return self.base().support

    @property
    def mean(self) -> Tensor:
        return (-self.log_odds).sigmoid() * self._part_mean()

    @property
    def variance(self) -> Tensor:
        base = self.base()
        return self.mean * (base.mean + base.variance / base.mean) - self.mean.square()

    def cdf(self, value: Tensor) -> Tensor:
        return self.log_odds.sigmoid() + (-self.log_odds).sigmoid() * self._part_cdf(value)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        with torch.no_grad():
            eta = self.eta.expand(self._extended_shape(sample_shape))
            return self._part_sample(eta).where(torch.rand_like(eta) >= self.log_odds.sigmoid(), 0)

    def _part_mean(self) -> Tensor:
        return self.family.mean(self.eta, **self.parameters)

    def _part_cdf(self, value: Tensor) -> Tensor:
        return cdf(self.base(), value)

    def _part_sample(self, eta: Tensor) -> Tensor:
        return self.family.sample(eta, **self.parameters)


class _Inflated(_Mixed):
    def log_prob(self, value: Tensor) -> Tensor:
        of_base = self.base().log_prob(value)
        of_either = self.log_odds - logsigmoid(self.log_odds - of_base)  # log(odds + f(0))
        return logsigmoid(-self.log_odds) + torch.where(value == 0, of_either, of_base)


class _Hurdle(_Mixed):
    """Of a base that has no zeros."""

    stand_in: ClassVar[float] = 0.5  # a value that any such base supports

    def log_prob(self, value: Tensor) -> Tensor:
        is_positive = value != 0
        # A zero says nothing of the base, and must not overflow it.
        of_positive = self._positive_log_prob(value.where(is_positive, self.stand_in), self.eta.where(is_positive, 0))
        return logsigmoid(self.log_odds * (1 - 2 * is_positive)) + of_positive * is_positive

    def _positive_log_prob(self, value: Tensor, eta: Tensor) -> Tensor:
        return self.base(eta).log_prob(value)


class _CountHurdle(_Hurdle):
    stand_in = 1.0

    def _positive_log_prob(self, value: Tensor, eta: Tensor) -> Tensor:
        inside = eta.clamp(min=LOWEST)
        base = self.base(inside)
        return (base.log_prob(value) - _above_zero(base, eta).log()).addcmul(value - 1, eta - inside)

    def _part_mean(self) -> Tensor:
        inside = self.eta.clamp(min=LOWEST)
        above_zero = _above_zero(self.base(inside), inside)
        return torch.where(above_zero > 0, self.family.mean(inside, **self.parameters) / above_zero, 0)

    def _part_cdf(self, value: Tensor) -> Tensor:
        base = self.base(self.eta.clamp(min=LOWEST))
        return (1 - (1 - cdf(base, value)) / _above_zero(base, self.eta)).nan_to_num(1).clamp(0, 1)

    def _part_sample(self, eta: Tensor) -> Tensor:
        """By rejection and, where the base hardly leaves zero, by inversion."""
        eta = eta.clamp(min=LOWEST)
        draws = self.family.sample(eta, **self.parameters)

        def among(chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            return eta[chosen], {name: each.expand_as(eta)[chosen] for name, each in self.parameters.items()}

        for _ in range(REJECTIONS):
            own_eta, parameters = among(is_zero := draws == 0)
            draws[is_zero] = self.family.sample(own_eta, **parameters)
        draws[is_zero] = _inverted(self.family, *among(is_zero := draws == 0))
        return draws


def _above_zero(base: dist.Distribution, like: Tensor) -> Tensor:
    return -base.log_prob(like.new_zeros(())).expm1()


def _inverted(family: Family, eta: Tensor, parameters: dict[str, Tensor]) -> Tensor:
    """Positive counts, by adding up their probabilities in ever longer strides until those pass a uniform draw."""
    left = torch.rand_like(eta) * _above_zero(family.distribution(eta, **parameters), eta)
    draws = (left > 0).to(eta.dtype)  # a row without trials has no positive count
    start = 1
    while start < FARTHEST_WALK and len(walking := (left > 0).nonzero()[:, 0]):
        stride = max(min(start, WALK_NUMBERS // len(walking)), 1)
        counts = torch.arange(start, start + stride, dtype=eta.dtype, device=eta.device)[:, None]
        base = family.distribution(eta[walking], **{name: each[walking] for name, each in parameters.items()})
        masses = base.log_prob(counts).exp().nan_to_num(0).cumsum(0)
        draws[walking] += (masses < left[walking]).sum(0)
        left[walking] = (left[walking] - masses[-1]).where(masses[-1] > 0, 0)
        start += stride
    return draws


@dataclass(frozen=True, kw_only=True)
class _WithZeros(Wrapper):
    base: Family = field(default_factory=Poisson)
    zero: Parameter = None

    mean_needs_parameters = True
    share_of_zeros: ClassVar[float]  # that `zero` is first taken to explain
    _has_counts: ClassVar[bool]  # whether the base has, or else only positive values

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability_parameter(self.zero, f"{type(self).__name__}'s zero")
        negative, zero, half, one = self.base.supports(torch.tensor([-1, 0, 0.5, 1], device="cpu")).tolist()
        has_counts, is_positive = zero and one and not half, half and not zero
        if negative or self.base.takes_labels or isinstance(self.base, Wrapper) or not (has_counts or is_positive):
            raise ValueError(
                f"The base of {type(self).__name__} must be of counts or of positive values, not {self.base}."
            )
        self._set(_has_counts=has_counts)

    @property
    def settings(self) -> dict[str, Parameter]:
        return self.base.settings | {"zero": self.zero}

    @property
    def has_boundary(self) -> bool:
        return not isinstance(self.zero, str)

    def with_settings(self, **settings: Any) -> Self:
        zero = settings.pop("zero", self.zero)
        return replace(super().with_settings(**settings), zero=zero)

    def default_priors(self, scale: Tensor) -> dict[str, dist.Distribution]:
        return self.base.default_priors(scale) | {"zero": dist.Beta(torch.ones_like(scale), 1.0)}

    def link_of(self, parameter: str) -> str:
        return "logit" if parameter == "zero" else self.base.link_of(parameter)

    def arguments(self, etas: Sequence[Tensor], values: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        if isinstance(self.zero, str):
            eta, parameters = self.base.arguments(etas[:-1], values)
            return eta, parameters | {"zero": etas[-1]}
        eta, parameters = self.base.arguments(etas, values)
        return eta, parameters | {"zero": values["zero"].logit()}

    def information(self, zero: Tensor, **parameters: Tensor) -> Tensor | float:
        return self.base.information(**parameters)

    def mean(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return self.distribution(eta, **parameters).mean

    def typical(self, responses: Responses) -> Typical:
        typical = self.base.typical(replace(responses, only_positive=True))
        (zeros,) = responses.sums(1, lambda block, y: [y == 0])
        zero = (self.share_of_zeros * zeros + 0.5) / (responses.moments.count + 1)
        return typical._replace(guesses=typical.guesses | {"zero": zero})


class ZeroInflated(_WithZeros):
    """A count of the `base`, or with the probability `zero` an extra zero."""

    adjective = "Zero-inflated"
    share_of_zeros = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._has_counts:
            raise ValueError(f"{self.base.title} has no zeros of its own to inflate; use pr.families.Hurdle.")
        self._set(log_concave=False, open_ended=self.open_ended + (("zero",) if "zero" in self.formulas else ()))

    def distribution(self, eta: Tensor, zero: Tensor, **parameters: Tensor) -> dist.Distribution:
        return _Inflated(self.base, eta, zero, parameters)


class Hurdle(_WithZeros):
    """Zero with the probability `zero`, and otherwise the `base` without its zeros."""

    adjective = "Hurdle"
    share_of_zeros = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(support=self.support if self._has_counts else f"0, or {self.support}")

    def supports(self, y: Tensor) -> Tensor:
        return (y == 0) | self.base.supports(y)

    def distribution(self, eta: Tensor, zero: Tensor, **parameters: Tensor) -> dist.Distribution:
        return (_CountHurdle if self._has_counts else _Hurdle)(self.base, eta, zero, parameters)
