"""Quantiles of a predictive mixture, from its distribution function.

A row's predictive distribution is a weighted mixture of the family's, over values s of the parameters:

    F(y) = Σₛ weightₛ · P(Y ≤ y | etaₛ, parametersₛ)

Its quantile at `level` is the least y with F(y) ≥ level. The score Φ⁻¹(F(y)) is nearly linear in y, or in the
logarithm or logit of a bounded y, so the secant method needs few evaluations. A bracket keeps it safe, as in
Dekker's method.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, biject_to, identity_transform

from pyro_regression.families import Family
from pyro_regression.families.tails import cdf

CLOSE = 1e-4  # in the score, and so in sds. One more secant step is taken from there
LARGEST_SCORE = 8.0  # beyond this, F is 1 to double precision
ROUNDING = 1e-15
BOLD_STEPS = 6  # after this many, every other step halves or doubles the bracket, which ensures an end
OUTWARDS = 4  # the growth of a step that has not yet passed the quantile
MOST_STEPS = 5000  # enough to cross the range of a double, and to halve it back


class Guess(NamedTuple):
    """Per row: a value of y, and the score's slope there."""

    y: Tensor
    slope: Tensor


@dataclass(frozen=True)
class Mixture:
    family: Family
    eta: Tensor  # (row, component)
    parameters: dict[str, Tensor]  # each (component), or with rows first
    weights: Tensor  # (component), summing to 1

    def rows(self, chosen: Tensor) -> Self:
        parameters = {name: each[chosen] if each.ndim == 2 else each for name, each in self.parameters.items()}
        return replace(self, eta=self.eta[chosen], parameters=parameters)

    def components(self) -> Distribution:
        return self.family.distribution(self.eta, **self.parameters)

    def has_cdf(self) -> bool:
        try:
            cdf(self.components(), torch.zeros_like(self.eta))
        except NotImplementedError:
            return False
        return True

    def first_guess(self) -> Guess:
        parameters = {name: torch.atleast_1d(each).mean(-1) for name, each in self.parameters.items()}
        centre = self.family.mean(self.eta @ self.weights, **parameters)
        return Guess(centre, torch.ones_like(centre))

    def disagreement(self, y: Tensor) -> Tensor:
        """Per row: the sd over the components of the score that each gives `y`, or the count just below it."""
        components = self.components()
        if _is_discrete(components):
            y = (y - 1).clamp(min=0)
        scores = _score(cdf(components, y[:, None]))
        return ((scores - (scores @ self.weights)[:, None]).square() @ self.weights).sqrt()

    def quantile(self, level: float, start: Guess) -> Guess:
        """Each row's quantile. A row's steps depend on no other row."""
        components, wanted = self.components(), NormalDist().inv_cdf(level)
        is_discrete = _is_discrete(components)
        to_support: Transform = identity_transform if is_discrete else biject_to(components.support)
        found, open_rows = Guess(start.y.clone(), start.slope.clone()), torch.arange(len(self.eta), device="cpu")
        x = to_support.inv(start.y)
        if not is_discrete and self._has_zeros:
            is_zero = cdf(components, self.eta.new_zeros(())) @ self.weights >= level
            found.y[is_zero], open_rows, x = 0, open_rows[~is_zero], x.nan_to_num(neginf=0)
        search = _Search.starting_at(x[open_rows], start.slope[open_rows], is_discrete)
        for step in range(MOST_STEPS):
            y = to_support(search.x)
            excess = _score(cdf(self.rows(open_rows).components(), y[:, None]) @ self.weights) - wanted
            search = search.after(excess, is_discrete, is_cautious=step >= BOLD_STEPS and step % 2 == 0)
            found.y[open_rows] = search.high if is_discrete else to_support(search.x)
            found.slope[open_rows] = search.slope
            is_open = ~search.is_finished(is_discrete)
            if not is_open.any():
                return found
            open_rows, search = open_rows[is_open], _Search._make(part[is_open] for part in search)
        raise ValueError("A response interval could not be found: the family's distribution function does not rise.")

    @property
    def _has_zeros(self) -> bool:
        """Beside positive values, whose logarithm the search would follow down for ever."""
        return self.family.supports(self.eta.new_tensor([-1, 0])).tolist() == [False, True]


class _Search(NamedTuple):
    """Per row: the state of a search for the x at which an increasing function, the excess, reaches zero."""

    x: Tensor  # where to look next
    low: Tensor  # the greatest x known to have a negative excess
    high: Tensor  # the least x known not to
    slope: Tensor
    last_x: Tensor
    last_excess: Tensor

    @classmethod
    def starting_at(cls, x: Tensor, slope: Tensor, is_discrete: bool) -> "_Search":
        x, unknown = x.nan_to_num(), torch.full_like(x, math.nan)
        low = torch.full_like(x, -1 if is_discrete else -math.inf)
        return cls(x.round() if is_discrete else x, low, torch.full_like(x, math.inf), slope, unknown, unknown)

    def after(self, excess: Tensor, is_discrete: bool, is_cautious: bool) -> "_Search":
        low = torch.where(excess < 0, self.x, self.low)
        high = torch.where(excess < 0, self.high, self.x)
        secant = (excess - self.last_excess) / (self.x - self.last_x)
        slope = torch.where((secant > 0) & secant.isfinite(), secant, self.slope)
        is_on_a_plateau = (secant <= 0) & ~(high - low).isfinite()
        slope = torch.where(is_on_a_plateau, slope / OUTWARDS, slope)

        outwards = self.x - excess.sign() * (OUTWARDS * (self.x - self.last_x).abs()).nan_to_num(1)
        cautious = torch.where((high - low).isfinite(), (low + high) / 2, outwards)
        bold = self.x - excess / slope
        is_safe = (low <= bold) & (bold <= high)
        if is_cautious:  # unless this step is the last
            is_safe &= (excess.abs() < CLOSE) & (not is_discrete)
        x = torch.where(is_safe, bold, cautious)
        if is_discrete:
            grain = (x.abs() * ROUNDING).clamp(min=1).ceil()  # beyond 2⁵³, not every whole number is a double
            x = x.ceil().clamp(low + grain, high - grain).clamp(min=0)
        return _Search(x, low, high, slope, self.x, excess)

    def is_finished(self, is_discrete: bool) -> Tensor:
        width = self.high - self.low
        is_at_rounding = (width <= 2 * ROUNDING * self.last_x.abs()) | ~self.x.isfinite()
        if is_discrete:
            return is_at_rounding | (width <= 1)
        return is_at_rounding | (self.last_excess.abs() < CLOSE)


def _score(probability: Tensor) -> Tensor:
    """Φ⁻¹. A component that has overflowed lies above every y."""
    return torch.special.ndtri(probability.nan_to_num(0).clamp(0, 1)).clamp(-LARGEST_SCORE, LARGEST_SCORE)


def _is_discrete(distribution: Distribution) -> bool:
    return distribution.support is not None and distribution.support.is_discrete
