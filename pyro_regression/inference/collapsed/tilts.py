"""One step of expectation propagation (Minka 2001): tilt the working model by its errors, and match the result.

Let q be the working model's Normal given θ, and δᵢ the error of its i-th quadratic. A row's predictors are then

    eᵢ = meanᵢ + ownᵢ · z + otherᵢ · ξᵢ,

where z is the noise of its level's effects in the finest factor, given all else, and ξᵢ stands for the rest. The
rows of a level are tilted together, by nested quadrature:

    mass = E_z Πᵢ E_ξ exp δᵢ.

Row by row, as is usual, would miss that they all say the same, as do the zeros of a patient who is never ill. Each new
quadratic is the regression of the row's score on eᵢ under that tilt. By Stein's identity, those match the tilt's mean
and variance. With a single factor, this is adaptive Gauss–Hermite quadrature (Pinheiro and Bates 1995).
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyro_regression.data.indexed import Indexed
from pyro_regression.inference.collapsed.problem import Problem
from pyro_regression.inference.collapsed.working import Conditional, Quadratics, WorkingModel
from pyro_regression.linalg import stacks
from pyro_regression.linalg.blocked import summed
from pyro_regression.linalg.dense import eye
from pyro_regression.linalg.quadrature import HIGHEST_ORDER, cubature, product_quadrature
from pyro_regression.model import Model, Sites
from pyro_regression.tensors import PIECE_NUMBERS, total

# For an sd under each limit, in units of the likelihood's own features, the nodes that give moments to about 0.1%.
ORDERS = ((0.1, 2), (0.3, 3), (0.7, 5), (1.2, 8), (2.0, 16))
# For each entry of z and for ξ, by the entries of z. Any further effects of a level count among the rest.
MOST_NODES = {1: (HIGHEST_ORDER, 6), 2: (16, 5, 2), 3: (8, 4, 3, 2)}
MOST_FOR_OWN, MOST_FOR_OTHERS = 30, 6  # nodes for all of z, where there are several linear predictors, and for all of ξ
NEGLIGIBLE = 0.1  # `other`, as a share of `own`, that needs no nodes
NOT_CONCAVE = 0.5  # how much finer the features are taken to be, where a tilt may have several modes
TYPICAL = 0.99  # the quantile of the rows' sds that sets the orders
NARROWEST = 0.1  # the least share of its variance that a tilt is taken to leave, since nodes cannot resolve less


class Tilt(NamedTuple):
    log_mass: Tensor
    matched: Quadratics
    mismatch: Tensor  # about the KL divergence that the change in the quadratics makes


class _Piece(NamedTuple):
    """Some whole levels of the finest factor."""

    rows: slice
    codes: Tensor  # (row), counted from the first of them
    levels: int
    deviations: Tensor  # of e from its mean, at the nodes (z, ξ, 1, predictor, row)


class RowNodes(NamedTuple):
    mean: Tensor  # (predictor, row)
    own: Tensor  # (entry of z, predictor, row)
    other: Tensor  # (entry of ξ, predictor, row)
    orders: tuple[int, ...]  # for each entry of z, and then of ξ
    quadratics: Quadratics  # of q, in the units of the log density

    @classmethod
    def of(cls, conditional: Conditional, covariance: Tensor, working: WorkingModel) -> Self:
        model, design, of_effects = working.problem.model, working.problem.design, conditional.of_effects
        b = conditional.mean_b()
        given = conditional.given_vector(b)
        (mean,) = design.times(given[:, :-1], conditional.mean_effects(b))

        # Several linear predictors may each have a term of the finest factor.
        finest, size = design.factors[0], design.structure.size
        terms = [each for each in design.factors[: len(design.structure.nested)] if each.levels == finest.levels]
        width = min(sum(each.shape.width for each in terms), max(MOST_NODES))
        effects = of_effects.effects(_unit_noise(terms, size)[:width], 0 * given.expand(width, -1))
        own = total([each.times(own) for each, own in zip(terms, effects, strict=False)])
        other = stacks.cholesky(covariance - stacks.outer(own, own)).transpose(0, 1)

        orders = _orders(own, other, model, conditional.sites)
        return cls(mean, own, other, orders, working.rows.over(1 / of_effects.information))

    def of_first_effect(self) -> Self:
        """With only the first entry of z, and the others counted among the rest."""
        rest = torch.cat([self.own[1:], self.other])
        other = stacks.cholesky(stacks.outer(rest, rest)).transpose(0, 1)
        orders = (self.orders[0], *[max(self.orders[1:])] * len(other))
        return self._replace(own=self.own[:1], other=other, orders=orders)

    @property
    def numbers(self) -> int:
        return len(self._own_rule[1]) * len(self._other_rule[1]) * self.mean.numel()

    def log_masses(self, problem: Problem, sites: Sites, z: Tensor) -> Tensor:
        """log Πᵢ E_ξ exp δᵢ (node, batch, level), at nodes z (node, entry)."""
        by_level = []
        for piece in self._pieces(problem, z):
            e = self.mean[:, piece.rows] + piece.deviations
            errors = problem.row_log_probs(e, sites, piece.rows) - self.quadratics.take(piece.rows).log_prob(e)
            by_level.append(summed(self._over_other(errors), piece.codes, piece.levels))
        return torch.cat(by_level, dim=-1)

    def log_mass(self, problem: Problem, sites: Sites) -> Tensor:
        """Of all the levels, for a batch of the family's parameters."""
        z, weights = self._own_rule
        return (self.log_masses(problem, sites, z) + weights.log()[:, None, None]).logsumexp(0).sum(1)

    def tilt(self, problem: Problem, sites: Sites) -> Tilt:
        z, _ = self._own_rule
        by_piece = [self._tilted(problem, sites, piece) for piece in self._pieces(problem, z)]
        log_masses, *moments = zip(*by_piece, strict=True)
        shift, covariance, slope, with_score = (torch.cat(parts, dim=-1) for parts in moments)

        old = self.quadratics
        old_covariance = stacks.outer(self.own, self.own) + stacks.outer(self.other, self.other)
        with_error = with_score + stacks.times(covariance, old.precision)
        regression = stacks.solve(_resolved(covariance, old_covariance), with_error)
        precision = old.precision - (regression + regression.transpose(0, 1)) / 2
        new = Quadratics.with_slope(self.mean + shift, slope, self._shared(precision, problem.design.factors[0]))
        mismatch = _mismatch(old, new, self.mean, stacks.diagonal(old_covariance))
        return Tilt(total(list(log_masses)), new.over(problem.model.information(sites)), mismatch)

    def _tilted(self, problem: Problem, sites: Sites, piece: _Piece) -> tuple[Tensor, ...]:
        """The log mass. And for each row: e's shift and covariance, the mean score, and that score's with e."""
        e = (self.mean[:, piece.rows] + piece.deviations).requires_grad_()
        log_probs = problem.row_log_probs(e, sites, piece.rows)
        errors = log_probs.detach() - self.quadratics.take(piece.rows).log_prob(e.detach())
        errors.nan_to_num_(-torch.inf, neginf=-torch.inf)
        by_row = self._over_other(errors)
        _, z_weights = self._own_rule
        by_level = summed(by_row, piece.codes, piece.levels) + z_weights.log()[:, None, None]

        weights = by_level.softmax(0).gather(2, piece.codes.expand_as(by_row))[:, None]
        if errors.shape[1] > 1:
            weights = weights * (errors + self._other_log_weights).softmax(1).nan_to_num_()
        (scores,) = torch.autograd.grad(log_probs, e, weights)
        weights, scores, deviations = (x.flatten(0, 2) for x in (weights, scores.nan_to_num_(), piece.deviations))
        shift = (weights[:, None] * deviations).sum(0)
        centred = deviations - shift
        covariance = stacks.outer(weights[:, None] * centred, centred)
        return by_level.logsumexp(0).sum(), shift, covariance, scores.sum(0), stacks.outer(scores, centred)

    def _shared(self, precision: Tensor, finest: Indexed) -> Tensor:
        """A far outlier's precision is negative. That is taken from its level's other rows, which keeps their sum.

        A linear predictor that the levels do not move takes it from all the rows.
        """
        diagonal, own_variance = stacks.diagonal(precision), self.own.square().sum(0)
        both = torch.stack([diagonal, diagonal.clamp(min=0)])
        wanted, positive = summed(both * own_variance, finest.codes, finest.levels)
        overall = (both[0].sum(1) / both[1].sum(1))[:, None]
        shares = torch.where(own_variance.any(1, keepdim=True), wanted / positive, overall)
        shares = shares.nan_to_num(1).clamp(NARROWEST, 1)
        return stacks.with_diagonal(precision, both[1] * shares[:, finest.codes])

    def _over_other(self, errors: Tensor) -> Tensor:
        return errors[:, 0] if errors.shape[1] == 1 else (errors + self._other_log_weights).logsumexp(1)

    @property
    def _own_rule(self) -> tuple[Tensor, Tensor]:
        orders, device = self.orders[: len(self.own)], self.mean.device
        return product_quadrature(orders, device) if len(self.mean) == 1 else cubature(orders, MOST_FOR_OWN, device)

    @property
    def _other_rule(self) -> tuple[Tensor, Tensor]:
        return cubature(self.orders[len(self.own) :], MOST_FOR_OTHERS, self.mean.device)

    @property
    def _other_log_weights(self) -> Tensor:
        return self._other_rule[1].log()[:, None, None]

    def _pieces(self, problem: Problem, z: Tensor) -> Iterator[_Piece]:
        xi, _ = self._other_rule
        for rows, levels in problem.whole_levels(max(PIECE_NUMBERS // 2 // (len(z) * xi.numel()), 1)):
            of_z, of_xi = torch.tensordot(z, self.own[..., rows], 1), torch.tensordot(xi, self.other[..., rows], 1)
            codes = problem.design.factors[0].codes[rows] - levels.start
            yield _Piece(rows, codes, len(levels), of_z[:, None, None] + of_xi[:, None])


def _unit_noise(terms: list[Indexed], size: int) -> Tensor:
    """(column, effect): for each column of these first factors, a noise of 1 at every level."""
    columns = eye(sum(each.shape.width for each in terms), terms[0].columns).repeat_interleave(terms[0].levels, dim=1)
    return pad(columns, (0, size - columns.shape[1]))


def _mismatch(old: Quadratics, new: Quadratics, mean: Tensor, variances: Tensor) -> Tensor:
    """However the rows share their effects, a row's variance is under one over its precision."""
    change = new.precision - old.precision
    change_in_slope = new.slope(mean) - old.slope(mean)
    squares = change_in_slope.square() / 2 + stacks.times(change.square(), variances) / 4
    weights = stacks.diagonal(new.precision)
    return (squares / (weights + weights.mean(1, keepdim=True))).sum()


def _resolved(covariance: Tensor, before: Tensor) -> Tensor:
    """The Cholesky factors of a tilt's covariances, which are first widened to `NARROWEST` of those `before` it."""
    pivots, pivots_before = (stacks.diagonal(stacks.cholesky(each)) for each in (covariance, before))
    shortfall = (NARROWEST - (pivots / pivots_before).square().amin(0)).clamp(min=0)
    return stacks.cholesky(covariance.addcmul(shortfall, before))


def _orders(own: Tensor, other: Tensor, model: Model, sites: Sites) -> tuple[int, ...]:
    """The nodes for each entry of z and of ξ, by how far it moves the rows beside their likelihood's features."""
    features = torch.cat([own.new_ones(1) * each for each in model.feature_widths(sites)])
    features = features[:, None] * (1 if model.family.log_concave else NOT_CONCAVE)
    sizes = (torch.cat([own, other]).abs() / features).amax(1)
    ratios = sizes[len(own) :].amax(0) / sizes[: len(own)].square().sum(0).sqrt()
    *sds, ratio = torch.vstack([sizes, ratios]).kthvalue(int(TYPICAL * (len(ratios) - 1)) + 1).values.tolist()
    *most, most_for_other = MOST_NODES[len(own)]
    most += [1 if ratio < NEGLIGIBLE and len(other) == 1 else most_for_other] * len(other)
    return tuple(min(_order(sd), limit) for sd, limit in zip(sds, most, strict=True))


def _order(sd: float) -> int:
    return next((order for limit, order in ORDERS if sd < limit), HIGHEST_ORDER)
