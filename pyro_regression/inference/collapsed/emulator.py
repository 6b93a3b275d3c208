"""A cheap stand-in for θ's log marginal posterior, less its value at the peak.

It is a *trend* in some coordinates, plus a Gaussian process (Rasmussen 2003) through what the trend misses at the
places where the marginal is known. Of two trends, it takes the one that best predicts each place from the rest:

- The signed-root approximation −½ rᵀ R r, which is exact along the axes through the peak.
- The prior of the correlated effects' θ, plus a quadratic in their covariances and in the other entries' r. As an sd
  goes to zero its correlations widen to their prior, which is a funnel in θ but nothing special in the covariances.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.mcmc.signed_root import Slices
from pyro_regression.linalg.dense import eye, pseudo_inverse
from pyro_regression.model import Layout
from pyro_regression.tensors import PIECE_NUMBERS, total

LENGTHS = (1.0, 1.5, 2.2, 3.3, 5.0)  # of the kernel, in sds of the coordinates, to choose from
NUGGET = 1e-4  # the share of a residual's variance that is taken for noise
LARGEST_RESIDUAL = 5.0  # a place that is further off only needs to be known as far off
FAR_BELOW = 10.0  # a fall from the peak, beyond which a place counts less in fitting a quadratic
LEAST_CURVATURE = 1e-3  # of that quadratic, so that it falls away in every direction

Trend = Callable[[Tensor], tuple[Tensor, Tensor]]  # θ → its coordinates, and the trend's value


class _Process(NamedTuple):
    trend: Trend
    places: Tensor  # in the trend's coordinates
    weights: Tensor  # of the kernels there
    length: float
    left_out_error: float

    @classmethod
    def through(cls, theta: Tensor, values: Tensor, trend: Trend, length: float) -> Self:
        places, expected = trend(theta)
        residuals = (values - expected).clamp(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        inverse = torch.linalg.inv(_kernel(places, places, length) + NUGGET * eye(len(places), places))
        weights = inverse @ residuals
        return cls(trend, places, weights, length, float((weights / inverse.diagonal()).abs().mean()))

    def __call__(self, theta: Tensor) -> Tensor:
        coordinates, expected = self.trend(theta)
        pieces = coordinates.split(PIECE_NUMBERS // len(self.places))
        return expected + torch.cat([_kernel(piece, self.places, self.length) @ self.weights for piece in pieces])


@dataclass(frozen=True, eq=False)
class Emulator:
    layout: Layout
    signed_roots: Trend
    theta: Tensor  # where the marginal is known
    values: Tensor
    process: _Process | None = None

    @classmethod
    def of(cls, slices: Slices, layout: Layout) -> Self:
        theta = slices.peak + slices.offsets.T.diag_embed().flatten(0, 1)
        return cls(layout, _signed_roots(slices), theta, slices.roots.T.flatten().square() / -2)

    def __call__(self, theta: Tensor) -> Tensor:
        return self.signed_roots(theta)[1] if self.process is None else self.process(theta)

    def knowing(self, theta: Tensor, values: Tensor) -> Self:
        """With the marginal's `values` at these places too."""
        is_known = values.isfinite()
        theta, values = torch.cat([self.theta, theta[is_known]]), torch.cat([self.values, values[is_known]])
        trends = [self.signed_roots, _fitted_quadratic(self._covariances, theta, values)]
        processes = [_Process.through(theta, values, trend, length) for trend in trends for length in LENGTHS]
        return replace(self, theta=theta, values=values, process=min(processes, key=lambda each: each.left_out_error))

    def _covariances(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The second trend's coordinates, and its prior."""
        hyperparameters = self.layout.hyperparameters
        terms = [term for term in self.layout.groups if term.partial_correlations]
        own = hyperparameters.subset([each.name for term in terms for each in term.hyperparameters])
        is_own = theta.new_tensor([name in own.names for name in hyperparameters.names], dtype=torch.bool)
        sites = own.constrain(theta[:, is_own])
        coordinates = [self.signed_roots(theta)[0][:, ~is_own]]
        for factor in (term.factor(sites) for term in terms):
            rows, columns = torch.tril_indices(*factor.shape[1:], device=theta.device)
            coordinates.append((factor @ factor.mT)[:, rows, columns])
        prior = [theta.new_zeros(len(theta)), *own.log_priors(sites), *own.log_jacobians(theta[:, is_own], sites)]
        return torch.cat(coordinates, dim=1), total(prior)


def _signed_roots(slices: Slices) -> Trend:
    from scipy.interpolate import CubicSpline  # slow to import, so only where it is used

    points = zip(slices.offsets.cpu().numpy(), slices.roots.cpu().numpy(), strict=True)
    curves = [CubicSpline(offsets, roots, bc_type="natural") for offsets, roots in points]

    def root(curve: CubicSpline, offset: np.ndarray) -> np.ndarray:
        """Beyond the slice, r goes on as a line."""
        inside = offset.clip(curve.x[0], curve.x[-1])
        end_slopes = (curve(curve.x[[1, -1]]) - curve(curve.x[[0, -2]])) / np.diff(curve.x)[[0, -1]]
        return curve(inside) + np.where(offset < 0, *end_slopes) * (offset - inside)

    def trend(theta: Tensor) -> tuple[Tensor, Tensor]:
        offsets = (theta - slices.peak).cpu().numpy().T
        r = theta.new_tensor(np.array(list(map(root, curves, offsets))).reshape(offsets.shape).T)
        return r, torch.linalg.vecdot(r @ slices.correlation, r) / -2

    return trend


def _fitted_quadratic(known_part: Trend, theta: Tensor, values: Tensor) -> Trend:
    """`known_part` plus a concave quadratic in its coordinates, by least squares."""
    coordinates, known = known_part(theta)
    centre, sds = coordinates.mean(0), coordinates.std(0)
    sds = sds.where(sds > 0, 1)
    x = pad((coordinates - centre) / sds, (1, 0), value=1.0)
    weights = (FAR_BELOW / values.abs()).clamp(max=1).square()
    products = (x[:, :, None] * x[:, None]).flatten(1) * weights[:, None]
    form = (pseudo_inverse(products) @ ((values - known) * weights)).view(x.shape[1], -1)
    curvatures, axes = torch.linalg.eigh(form[1:, 1:])
    form[1:, 1:] = axes * curvatures.clamp(max=-LEAST_CURVATURE) @ axes.T

    def trend(theta: Tensor) -> tuple[Tensor, Tensor]:
        coordinates, known = known_part(theta)
        x = pad((coordinates - centre) / sds, (1, 0), value=1.0)
        return x[:, 1:], known + torch.linalg.vecdot(x @ form, x)

    return trend


def _kernel(first: Tensor, second: Tensor, length: float) -> Tensor:
    return (torch.cdist(first, second).square() / (-2 * length**2)).exp()
