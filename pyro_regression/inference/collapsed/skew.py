"""The shape of each level's posterior, which the working model's Normal misses.

A level with few rows, or with only zeros, has a skewed effect. Its noise z then has the distribution F of its tilt, and

    z = F⁻¹(Φ(x))

takes standard noise x to that. The map is found once, at the peak of θ. As the levels grow in number, θ and b move each
one less, so that what the map leaves over does not grow. Its slope is piecewise linear, with even knots.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.inference.collapsed.marginal import Marginal

GRID_REACH, GRID_CELLS = 8.0, 64  # of z, on which F is summed
REACH, STEP = 3.5, 0.5  # of the knots in x
KNOTS = round(2 * REACH / STEP) + 1
FARTHEST_SCORE = 6.0  # beyond which F is lost in rounding
GENTLEST, STEEPEST = 0.02, 5.0  # slopes


@dataclass(frozen=True, eq=False)
class Skew:
    """Each table is (piece, level). The pieces are the left tail, and what follows each knot."""

    values: Tensor  # at the piece's knot
    slopes: Tensor
    bends: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, marginal: Marginal) -> Self | None:
        """None for Gaussian rows."""
        if marginal.nodes is None:
            return None
        problem, nodes = marginal.working.problem, marginal.nodes.of_first_effect()
        sites = problem.sites(marginal.theta[None])
        return cls.of_tilts(lambda z: nodes.log_masses(problem, sites, z[:, None])[:, 0].T, marginal.theta)

    @classmethod
    def of_tilts(cls, log_tilts: Callable[[Tensor], Tensor], like: Tensor) -> Self:
        """For standard Normals that are each tilted by a function of z (level, z)."""
        edges = torch.linspace(-GRID_REACH, GRID_REACH, GRID_CELLS + 1, dtype=like.dtype, device=like.device)
        z = _middles(edges)
        masses = (log_tilts(z).nan_to_num(-torch.inf) - z.square() / 2).softmax(1)
        scores = torch.special.ndtri(pad(masses.cumsum(1), (1, 0)).clamp(max=1)).clamp(-FARTHEST_SCORE, FARTHEST_SCORE)

        knots = torch.linspace(-REACH, REACH, KNOTS, dtype=z.dtype, device=z.device).expand(len(scores), -1)
        on_grid = (edges.diff() / scores.diff()).clamp(GENTLEST, STEEPEST)
        slopes = _interpolated(knots, _middles(scores), on_grid).T
        values = pad((_middles(slopes.T) * STEP).cumsum(1), (1, 0)).T
        median = _interpolated(torch.zeros_like(knots[:, :1]), scores, edges.expand_as(scores)).T
        values = values - values[KNOTS // 2] + median
        bends = pad(slopes.diff(dim=0) / STEP, (0, 0, 1, 1))
        return cls(torch.cat([values[:1], values]), torch.cat([slopes[:1], slopes]), bends)

    def __call__(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The effects' noise (draw, effect) with the levels' shapes, and the slope of the map for each of those."""
        x, others = noise.tensor_split([self.values.shape[1]], dim=1)
        piece = ((x.detach() + REACH) / STEP + 1).nan_to_num_().clamp_(0, KNOTS).floor_()
        past_knot = x - (piece - 1).clamp_(min=0).mul_(STEP).sub_(REACH)
        places = piece.long()
        value, slope, bend = (table.gather(0, places) for table in (self.values, self.slopes, self.bends))
        z = value.addcmul(past_knot, slope.addcmul(bend, past_knot, value=0.5))
        return torch.cat([z, others], dim=1), slope.addcmul(bend, past_knot)


def _middles(values: Tensor) -> Tensor:
    return (values[..., 1:] + values[..., :-1]) / 2


def _interpolated(x: Tensor, known_x: Tensor, known_y: Tensor) -> Tensor:
    """Linearly, for each level in a row."""
    above = torch.searchsorted(known_x.contiguous(), x.contiguous()).clamp(1, known_x.shape[1] - 1)
    low, high = known_x.gather(1, above - 1), known_x.gather(1, above)
    share = ((x - low) / (high - low)).nan_to_num().clamp(0, 1)
    return known_y.gather(1, above - 1).lerp(known_y.gather(1, above), share)
