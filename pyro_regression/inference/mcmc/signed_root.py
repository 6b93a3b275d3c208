"""A map from standard noise to θ, from slices of its marginal posterior along each axis.

Let r be the signed root of twice the fall from the peak along one axis (Kharroubi and Sweeting 2010). It is linear for
a Normal, and flattens in a long tail such as that of a log sd. With R the peak's Hessian at a unit diagonal,

    log p(θ) ≈ log p(θ*) − ½ rᵀ R r,      r = (r₁(θ₁), r₂(θ₂), …),

which is exact on the axes and to second order between them. So r is drawn from Normal(0, R⁻¹), and each entry is taken
back to θ by a curve whose slope is piecewise linear.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.mcmc.importance import rough_draws
from pyro_regression.linalg.dense import eye

RINGS = (1.1, 2.3, 3.6)  # the r to aim for at each side of the peak, in r's own sds
SCORES = (-2.6, -1.8, -0.9, 0.0, 0.9, 1.8, 2.6)  # at which draws give their quantiles
REFINING_DRAWS = 1500
MOST_GROWTH, LONGEST_STEP = 3.0, 4.0  # from one ring to the next: in proportion, and in θ
LEAST_RISE, MOST_RISE = 0.1, 20.0  # in r from one ring to the next, which keeps the map one to one


class Slices(NamedTuple):
    peak: Tensor  # θ*
    correlation: Tensor  # R
    offsets: Tensor  # (axis, point): from θ*, in rising order
    roots: Tensor  # r there

    @classmethod
    def of(cls, log_prob: Callable[[Tensor], Tensor], peak: Tensor, value: float, inverse_hessian: Tensor) -> Self:
        """`value` is `log_prob` at the peak. Each ring is one call, and is aimed by the last."""
        hessian = torch.linalg.inv(inverse_hessian)
        sds = hessian.diagonal().rsqrt()
        reach = inverse_hessian.diagonal().sqrt() / sds
        sides = peak.new_tensor([-1.0, 1.0])[:, None]
        offsets, roots = [peak.new_zeros(2, len(peak))], [peak.new_zeros(2, len(peak))]
        slope = sds.expand(2, -1)
        for ring in RINGS:
            step = (slope * (ring * reach - roots[-1]).clamp(min=reach / 2)).clamp(max=LONGEST_STEP)
            if len(offsets) > 1:
                step = step.minimum(MOST_GROWTH * offsets[-1])
            offsets.append(offsets[-1] + step)
            falls = value - log_prob(peak + (sides * offsets[-1]).diag_embed().flatten(0, 1)).view_as(step)
            rise = ((2 * falls).clamp(min=0).sqrt() - roots[-1]).nan_to_num(MOST_RISE).clamp(LEAST_RISE, MOST_RISE)
            roots.append(roots[-1] + rise)
            slope = step / rise
        return cls(peak, hessian * sds * sds[:, None], _both_sides(offsets), _both_sides(roots))

    @classmethod
    def of_draws(cls, theta: Tensor) -> Self:
        """The Gaussian copula of some draws, which knows the ridges that slices cut across. r is their Normal score."""
        roots = theta.new_tensor(SCORES).expand(theta.shape[1], -1)
        quantiles = theta.quantile(torch.special.ndtr(roots[0]), dim=0).T
        median = quantiles[:, len(SCORES) // 2]
        scores = torch.special.ndtri((theta.argsort(0).argsort(0).double() + 0.5) / len(theta))
        correlation = torch.atleast_2d(scores.T.corrcoef()).lerp(eye(len(median), theta), 1 / len(theta))
        return cls(median, torch.linalg.inv(correlation), quantiles - median[:, None], roots)


def _both_sides(rings: list[Tensor]) -> Tensor:
    """(axis, point), from the sizes (side, axis) at the peak and in each ring."""
    below, above = torch.stack(rings, dim=-1)
    return torch.cat([-below[:, 1:].flip(1), above], dim=1)


@dataclass(frozen=True)
class SignedRootMap:
    """θ = origin + slope · r + ½ Σⱼ bendⱼ · max(r − knotⱼ, 0)²,  for r = noise · factor."""

    factor: Tensor
    origin: Tensor
    slope: Tensor
    knots: Tensor  # (axis, knot)
    bends: Tensor

    @classmethod
    def of(cls, slices: Slices) -> Self:
        """Half way between two points of a slice, it has the slope of the line through them."""
        knots = (slices.roots[:, 1:] + slices.roots[:, :-1]) / 2
        slopes = slices.offsets.diff() / slices.roots.diff()
        bends = pad(slopes.diff() / knots.diff(), (1, 1)).diff()
        at_zero = (bends * (-knots).relu().square()).sum(1) / 2
        values, vectors = torch.linalg.eigh(slices.correlation)
        factor = vectors * values.rsqrt() @ vectors.T  # symmetric, so that each entry of the noise keeps to its axis
        return cls(factor, slices.peak - at_zero, slopes[:, 0], knots, bends)

    def draws(self, log_prob: Callable[[Tensor], Tensor], count: int, generator: torch.Generator) -> Tensor:
        """`rough_draws` of θ, from a density that this map is close to."""

        def of_noise(noise: Tensor) -> Tensor:
            theta, log_jacobian = self(noise)
            return log_prob(theta) + log_jacobian

        return self(rough_draws(of_noise, len(self.origin), count, generator))[0]

    def refined(self, log_prob: Callable[[Tensor], Tensor], generator: torch.Generator) -> Self:
        """Two sds that explain the same variation lie on a bent ridge, whose ends no slice through the peak sees."""
        return self.of(Slices.of_draws(self.draws(log_prob, REFINING_DRAWS, generator)))

    def __call__(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """θ, and the log Jacobian up to a constant."""
        r = noise @ self.factor
        past = (r[..., None] - self.knots).relu()
        bent = self.bends * past
        theta = self.origin.addcmul(self.slope, r).add((bent * past).sum(-1), alpha=0.5)
        return theta, (self.slope + bent.sum(-1)).log().sum(-1)
