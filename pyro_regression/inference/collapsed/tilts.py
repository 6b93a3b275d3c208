"""One step of expectation propagation (Minka 2001): tilt the working model by its errors, and match the result.

Let q be the working model's Normal given θ, and δᵢ the error of its i-th quadratic. Under q a row's value is

    eᵢ = meanᵢ + ownᵢ · z + otherᵢ · ξᵢ,

where z is the noise of its level's effects in the finest factor, given all else, and ξᵢ stands for the rest. The
rows of a level are tilted together, by nested quadrature:

    mass = E_z Πᵢ E_ξ exp δᵢ.

Row by row, as is usual, would miss that they all say the same, as do the zeros of a patient who is never ill. Each new
quadratic is the regression of the row's score on eᵢ under that tilt. By Stein's identity, those match the tilt's mean
and variance. With a single factor, this is adaptive Gauss–Hermite quadrature (Pinheiro and Bates 1995).

A prior's values are tilted one by one, and matched by their moments, since a Laplace prior's score has a step.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data.indexed import Indexed
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import Conditional, Working, WorkingModel
from pyro_regression.inference.density.expectation import LEAST_VARIANCE
from pyro_regression.linalg.blocked import summed
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, normal_quadrature, product_quadrature
from pyro_regression.model import Sites
from pyro_regression.tensors import PIECE_NUMBERS, total

# For an sd under each limit, in units of the likelihood's own features, the nodes that give moments to about 0.1%.
ORDERS = ((0.1, 2), (0.3, 3), (0.7, 5), (1.2, 8), (2.0, 16))
# For each entry of z and for ξ, by the entries of z. Any further effects of a level count among the rest.
MOST_NODES = {1: (HIGHEST_ORDER, 6), 2: (16, 5, 2), 3: (8, 4, 3, 2)}
NEGLIGIBLE = 0.1  # `other`, as a share of `own`, that needs no nodes
NOT_CONCAVE = 0.5  # how much finer the features are taken to be, where a tilt may have several modes
TYPICAL = 0.99  # the quantile of the rows' sds that sets the orders
NARROWEST = 0.1  # the least share of its variance that a tilt is taken to leave, since nodes cannot resolve less


class Tilt(NamedTuple):
    log_mass: Tensor
    matched: Working
    mismatch: Tensor  # about the KL divergence that the change in the quadratics makes


class _Piece(NamedTuple):
    """Some whole levels of the finest factor."""

    rows: slice
    codes: Tensor  # (row), counted from the first of them
    levels: int
    deviations: Tensor  # of e from its mean, at the nodes (z, ξ, 1, row)


class RowNodes(NamedTuple):
    mean: Tensor
    own: Tensor  # (entry of z, row)
    other: Tensor
    orders: tuple[int, ...]  # for each entry of z, and for ξ
    quadratics: Working  # of q, in the units of the log density

    @classmethod
    def of(cls, conditional: Conditional, variance: Tensor, working: WorkingModel) -> Self:
        design, of_effects = working.problem.design, conditional.of_effects
        b = conditional.mean_b()
        given = conditional.given(b)
        (mean,) = design.times(given[:, :-1], conditional.mean_effects(b))

        finest, size = design.factors[0], design.structure.size
        width = min(finest.shape.width, max(MOST_NODES))
        unit_noise = pad(eye(width, b).repeat_interleave(finest.levels, dim=1), (0, size - width * finest.levels))
        own = finest.times(of_effects.effects(unit_noise, 0 * given.expand(width, -1))[0])
        own_variance = own.square().sum(0)
        other = (variance - own_variance).clamp(min=LEAST_VARIANCE).sqrt()

        family = working.problem.model.family
        feature = of_effects.noise_sd if family.link == "identity" else 1.0
        feature = feature if family.log_concave else feature * NOT_CONCAVE
        sizes = torch.vstack([own.abs() / feature, other / feature, other * own_variance.rsqrt()])
        *sds, ratio = sizes.kthvalue(int(TYPICAL * (len(mean) - 1)) + 1).values.tolist()
        most = (*MOST_NODES[width][:-1], 1) if ratio < NEGLIGIBLE else MOST_NODES[width]
        orders = tuple(min(_order(sd), limit) for sd, limit in zip(sds, most, strict=True))
        return cls(mean, own, other, orders, working.rows.over(1 / of_effects.information))

    def of_first_effect(self) -> Self:
        """With only the first entry of z, and the others counted among the rest."""
        other = torch.vstack([self.own[1:], self.other]).norm(dim=0)
        return self._replace(own=self.own[:1], other=other, orders=(self.orders[0], max(self.orders[1:])))

    @property
    def numbers(self) -> int:
        return math.prod(self.orders) * len(self.mean)

    def log_masses(self, problem: Problem, sites: Sites, z: Tensor) -> Tensor:
        """log Πᵢ E_ξ exp δᵢ (node, batch, level), at nodes z (node, entry)."""
        by_level = []
        for piece in self._pieces(problem, z):
            e = self.mean[piece.rows] + piece.deviations
            errors = problem.row_log_probs(e, sites, piece.rows) - self.quadratics.of(piece.rows).log_prob(e)
            by_level.append(summed(self._over_other(errors), piece.codes, piece.levels))
        return torch.cat(by_level, dim=-1)

    def log_mass(self, problem: Problem, sites: Sites) -> Tensor:
        """Of all the levels, for a batch of the family's parameters."""
        z, weights = self._own_rule
        return (self.log_masses(problem, sites, z) + weights.log()[:, None, None]).logsumexp(0).sum(1)

    def tilt(self, problem: Problem, sites: Sites) -> Tilt:
        z, _ = self._own_rule
        by_piece = [self._tilted(problem, sites, piece) for piece in self._pieces(problem, z)]
        log_masses, moments = zip(*by_piece, strict=True)
        shift, variance, slope, covariance = torch.cat(moments, dim=1)

        old = self.quadratics
        old_variance = self.own.square().sum(0) + self.other.square()
        precision = old.precision - (covariance + old.precision * variance) / variance.maximum(NARROWEST * old_variance)
        new = Working.with_slope(self.mean + shift, slope, self._shared(precision, problem.design.factors[0]))

        # However the rows share their effects, a row's variance is under one over its precision.
        change = new.precision - old.precision
        change_in_slope = new.linear - old.linear - change * self.mean
        squares = change_in_slope.square() / 2 + change.square() * old_variance / 4
        mismatch = (squares / (new.precision + new.precision.mean())).sum()
        return Tilt(total(list(log_masses)), new.over(problem.model.information(sites)), mismatch)

    def _tilted(self, problem: Problem, sites: Sites, piece: _Piece) -> tuple[Tensor, Tensor]:
        """The log mass. And for each row: e's shift and variance, the mean score, and the covariance of the two."""
        e = (self.mean[piece.rows] + piece.deviations).requires_grad_()
        log_probs = problem.row_log_probs(e, sites, piece.rows)
        errors = log_probs.detach() - self.quadratics.of(piece.rows).log_prob(e.detach())
        errors.nan_to_num_(-torch.inf, neginf=-torch.inf)

        by_row = self._over_other(errors)
        _, z_weights = self._own_rule
        by_level = summed(by_row, piece.codes, piece.levels) + z_weights.log()[:, None, None]
        weights = by_level.softmax(0).gather(2, piece.codes.expand_as(by_row))[:, None]
        if self.orders[-1] > 1:
            weights = weights * (errors + self._other_log_weights).softmax(1).nan_to_num_()

        (scores,) = torch.autograd.grad(log_probs, e, weights)
        weights, scores, deviations = (x.flatten(0, 2) for x in (weights, scores.nan_to_num_(), piece.deviations))
        shift = (weights * deviations).sum(0)
        centred = deviations - shift
        moments = [shift, (weights * centred.square()).sum(0), scores.sum(0), (scores * centred).sum(0)]
        return by_level.logsumexp(0).sum(), torch.stack(moments)

    def _shared(self, precision: Tensor, finest: Indexed) -> Tensor:
        """A far outlier's precision is negative. That is taken from its level's other rows, which keeps their sum."""
        both = torch.stack([precision, precision.clamp(min=0)])
        wanted, positive = summed(both * self.own.square().sum(0), finest.codes, finest.levels)
        return both[1] * (wanted / positive).nan_to_num(1).clamp(NARROWEST, 1)[finest.codes]

    def _over_other(self, errors: Tensor) -> Tensor:
        return errors[:, 0] if self.orders[-1] == 1 else (errors + self._other_log_weights).logsumexp(1)

    @property
    def _own_rule(self) -> tuple[Tensor, Tensor]:
        return product_quadrature(self.orders[:-1], self.mean.device)

    @property
    def _other_log_weights(self) -> Tensor:
        return normal_quadrature(self.orders[-1], self.mean.device)[1].log()[:, None, None]

    def _pieces(self, problem: Problem, z: Tensor) -> Iterator[_Piece]:
        xi, _ = normal_quadrature(self.orders[-1], z.device)
        for rows, levels in problem.whole_levels(PIECE_NUMBERS // 2 // (len(z) * len(xi))):
            deviations = (z @ self.own[:, rows])[:, None, None].addcmul(xi[:, None, None], self.other[rows])
            yield _Piece(rows, problem.design.factors[0].codes[rows] - levels.start, len(levels), deviations)


def _order(sd: float) -> int:
    return next((order for limit, order in ORDERS if sd < limit), HIGHEST_ORDER)


@torch.no_grad()
def prior_tilt(at: int, working: WorkingModel, conditional: Conditional) -> Tilt:
    """Of the values of one of the problem's `standard_priors`."""
    prior, old, sites = working.problem.standard_priors[at], working.priors[at], conditional.sites
    b = conditional.mean_b()
    (mean,) = prior.values(conditional.given(b), sites)
    one_sd_out = prior.values(conditional.given(conditional.b(eye(b.shape[1], b))), sites)
    sd = (one_sd_out - mean).norm(dim=0)

    noise, weights = normal_quadrature(HIGHEST_ORDER, b.device)
    log_weights = working.prior_errors(at, mean.addcmul(sd, noise[:, None])) + weights.log()[:, None]
    shift, square = torch.stack([noise, noise.square()]) @ log_weights.softmax(0)
    narrowing = (square - shift.square()).clamp(min=NARROWEST).reciprocal()

    slope = old.linear - old.precision * mean + shift * narrowing / sd
    new = Working.with_slope(mean, slope, old.precision + (narrowing - 1) / sd.square())
    mismatch = shift.square().sum() / 2 + ((new.precision - old.precision) * sd.square()).square().sum() / 4
    return Tilt(log_weights.logsumexp(0).sum(), new, mismatch)
