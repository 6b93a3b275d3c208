"""The shape of b where few rows decide it, as with a rare level that has no events.

Under the working model b = mean + S · z, and each row's predictors are linear in z. The rows that z moves far are not
quadratic over that range. Along each direction d of z that moves them, they tilt the standard Normal into

    F′(t) ∝ φ(t) · Πᵢ E_ξ exp δᵢ(meanᵢ + (loadingᵢ · d) t + otherᵢ · ξ),

and `Skew` takes the noise to that. This is the simplified Laplace step of INLA (Rue, Martino and Chopin 2009), with
quadrature in place of its expansion.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.inference.collapsed.marginal import Marginal
from pyro_regression.inference.collapsed.skew import Skew
from pyro_regression.inference.collapsed.working import Conditional
from pyro_regression.linalg import stacks
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, cubature, normal_quadrature
from pyro_regression.randomness import randn
from pyro_regression.tensors import PIECE_NUMBERS

WIDE = 0.2  # the sd that b gives a linear predictor, in widths of its density's features: about the skewness
DRAWS = 16  # that measure each row's
MOST_ROWS, MOST_DIRECTIONS = 5000, 200  # the widest of each
OTHER_NODES = 6


class RareDirections(NamedTuple):
    directions: Tensor  # (direction, b), orthonormal in b's noise
    skew: Skew

    @classmethod
    @torch.no_grad()
    def of(cls, marginal: Marginal, generator: torch.Generator) -> Self | None:
        """None, if no row is wide."""
        if marginal.nodes is None:
            return None
        problem = marginal.working.problem
        features = problem.model.feature_widths(problem.sites(marginal.theta[None]))
        widths = torch.cat([marginal.theta.new_ones(1) * each for each in features])[:, None]
        noise = randn(DRAWS, problem.size, generator=generator)
        conditional = marginal.given(marginal.theta[None])
        variances = torch.zeros_like(marginal.nodes.mean)
        for moves in _moves(marginal, conditional, noise):
            variances += moves.square().sum(0) / DRAWS
        sds, rows = (variances / widths**2).amax(0).sqrt().topk(min(MOST_ROWS, len(problem.design)))
        if not len(rows := rows[sds > WIDE]):
            return None

        identity = eye(problem.size, noise)
        loadings = torch.cat([moves[..., rows] for moves in _moves(marginal, conditional, identity)])
        directions = _widest_directions((loadings / widths).flatten(1))
        moves = torch.tensordot(directions, loadings, 1)
        return cls(directions, Skew.of_tilts(partial(_log_tilts, marginal, rows, moves), noise))

    def __call__(self, noise: Tensor) -> Tensor:
        """b's noise (draw, b), with those shapes."""
        along = noise @ self.directions.T
        return noise + (self.skew(along)[0] - along) @ self.directions

    def mean(self) -> Tensor:
        """Of that noise (1, b)."""
        nodes, weights = normal_quadrature(HIGHEST_ORDER, self.directions.device)
        return weights[None] @ self.skew(nodes[:, None].expand(-1, len(self.directions)))[0] @ self.directions


def _moves(marginal: Marginal, conditional: Conditional, noise: Tensor) -> Iterator[Tensor]:
    """Of the rows' predictors (draw, predictor, row) with b's noise, the effects following. A few draws at a time."""
    assert marginal.nodes is not None
    design, mean = marginal.working.problem.design, marginal.nodes.mean
    for b in conditional.b(noise).split(max(PIECE_NUMBERS // mean.numel(), 1)):
        yield design.times(conditional.given_vector(b)[:, :-1], conditional.mean_effects(b)) - mean


def _widest_directions(loadings: Tensor) -> Tensor:
    """Gram–Schmidt on the columns, the longest first, for as long as one is wide."""
    directions: list[Tensor] = []
    for _ in range(min(len(loadings), MOST_DIRECTIONS)):
        length, longest = loadings.norm(dim=0).max(0)
        if directions and length < WIDE:
            break
        directions.append(loadings[:, longest] / length)
        loadings = loadings - torch.outer(directions[-1], directions[-1] @ loadings)
    return torch.stack(directions)


def _log_tilts(marginal: Marginal, rows: Tensor, moves: Tensor, t: Tensor) -> Tensor:
    """(direction, t), for the rows' `moves` along each (direction, predictor, row)."""
    nodes, problem = marginal.nodes, marginal.working.problem
    assert nodes is not None
    sites, quadratics = problem.sites(marginal.theta[None]), nodes.quadratics.take(rows)
    factor = torch.cat([nodes.own, nodes.other])[..., rows]
    xi, weights = cubature((OTHER_NODES,) * len(nodes.mean), OTHER_NODES, t.device)

    def log_tilt(move: Tensor) -> Tensor:
        other = stacks.cholesky(stacks.outer(factor, factor) - stacks.outer(move[None], move[None])).transpose(0, 1)
        e = nodes.mean[:, rows] + t[:, None, None, None, None] * move + torch.tensordot(xi, other, 1)[:, None]
        errors = problem.row_log_probs(e, sites, rows) - quadratics.log_prob(e)
        return (errors[:, :, 0] + weights.log()[:, None]).logsumexp(1).sum(1)

    return torch.stack([log_tilt(move) for move in moves])
