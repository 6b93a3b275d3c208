"""Redraw each entry of b in turn, together with its local scale.

Under the surrogate, the rows say of entry j, given the others,  −½ sⱼ bⱼ² + qⱼ bⱼ.  So bⱼ can be integrated out, and

    p(λⱼ | the others) ∝ mixing(λⱼ) · √(dⱼ vⱼ) · exp(½ qⱼ² vⱼ),      vⱼ = 1 / (dⱼ + sⱼ).

A new λⱼ is proposed either about 1 or about where the rows begin to see bⱼ, and is judged by that density. Then
bⱼ ~ Normal(qⱼ vⱼ, √vⱼ). A coefficient can thus jump between zero and its estimate, where drawing bⱼ and λⱼ given each
other would have it diffuse.

Only qⱼ depends on the entries before it, and linearly. So with the random numbers drawn beforehand, a block of entries
is the fixed point of a triangular map, which a few Picard iterations find for all of them at once (Grazzi and Zanella
2025). Where the surrogate is rough, the entries are cut into pieces, and the true density judges each. The order within
a piece is forward or backward at random, which makes its proposal reversible.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.inference.gibbs.surrogate import Surrogate
from pyro_regression.inference.gibbs.target import Point, Target, metropolis, select
from pyro_regression.randomness import exponential, randn, uniform

LARGEST_BLOCK = 100  # entries. An iteration costs the square of this, and a block needs a dozen operations besides
MOST_PIECES = 8  # each costs a pass over the rows
VISIBLE = 2.5  # the prior sd that a jump aims for, in the entry's own standard errors
NEAR_PER_FAR = 3  # proposals. Most entries that have jumped belong back at zero, so that is what limits their turnover
TOLERANCE = 0.01  # of the fixed point, likewise, for the worst entry of the worst chain
CHECK_EVERY = 2  # iterations


class Block(NamedTuple):
    entries: slice
    design: Tensor  # (row, entry)
    earlier: Tensor  # the strict upper triangle of its Gram matrix
    sds: Tensor


class Choices(NamedTuple):
    """All that is drawn beforehand. The wider of the old and the new local scale is taken if (qⱼ / ρ)² > cutⱼ.

    The pairs are for the narrower and then the wider one. The change in bⱼ is  gain · qⱼ / ρ + shift.
    """

    local: Tensor  # (2, chain, entry)
    gain: Tensor  # (2, chain, entry)
    shift: Tensor  # (2, chain, entry)
    cut: Tensor


@dataclass(frozen=True, eq=False)
class Sweep:
    pieces: tuple[tuple[Block, ...], ...]

    @classmethod
    def of(cls, surrogate: Surrogate, pieces: int) -> Self:
        """A block's entries lie far apart, since neighbouring columns tend to be alike, which takes iterations."""
        size = surrogate.design.shape[1]
        pieces = min(max(pieces, 1), size, MOST_PIECES)
        count = pieces * math.ceil(size / pieces / LARGEST_BLOCK)
        blocks = []
        for entries in (slice(start, None, count) for start in range(count)):
            design = surrogate.design[:, entries].contiguous()
            blocks.append(Block(entries, design, (design.T @ design).triu(1).float(), surrogate.sds[entries]))
        return cls(tuple(tuple(blocks[start::pieces]) for start in range(pieces)))

    def step(self, target: Target, point: Point, generator: torch.Generator) -> tuple[Point, Tensor]:
        """Also returns which chains accepted each piece."""
        surrogate = target.surrogate
        ratio, response = surrogate.at(point.theta)
        choices = _choices(target, point, ratio, generator)
        residual = torch.addmm(response, point.b, surrogate.design.T, alpha=-1)

        tolerance = TOLERANCE / ratio.sqrt()
        accepted = []
        directions = (uniform(len(self.pieces), generator=generator) < 0.5).tolist()
        for piece, is_forward in zip(self.pieces, directions, strict=True):
            b, local, new_residual = point.b.clone(), point.local.clone(), residual
            for block in piece if is_forward else reversed(piece):
                at = block.entries
                own = Choices._make(each[..., at] for each in choices)
                q = (new_residual @ block.design).addcmul_(b[:, at], surrogate.diagonal[at])
                earlier = block.earlier if is_forward else block.earlier.T
                change, is_wider = _fixed_point(q, earlier, own, tolerance / block.sds)
                b[:, at] += change
                local[:, at] = own.local[1].where(is_wider, own.local[0])
                new_residual = torch.addmm(new_residual, change, block.design.T, alpha=-1)

            proposal = target.point(b, local, point.theta, point.effects)
            of_surrogate = torch.linalg.vecdot(residual - new_residual, residual + new_residual) * ratio[:, 0] / 2
            accepted.append(metropolis(proposal.log_rest - point.log_rest - of_surrogate, generator))
            point = select(accepted[-1], proposal, point)
            residual = new_residual.where(accepted[-1][:, None], residual)
        return point, torch.stack(accepted)


def _choices(target: Target, point: Point, ratio: Tensor, generator: torch.Generator) -> Choices:
    """The proposal is a mixture of two densities  r / (r + λ)²,  with r = 1 and r = `reach`."""
    prior, surrogate, shape = target.prior, target.surrogate, point.b.shape
    widths = prior.widths(point.theta)
    reach = (VISIBLE * surrogate.sds * ratio.rsqrt()).div_(widths.scales).clamp_(min=1)
    whole = uniform(*shape, generator=generator).mul_(1 + NEAR_PER_FAR)
    fraction = whole.frac()
    odds = fraction / (1 - fraction)
    proposal = odds.where(whole >= 1, odds * reach).where(prior.has_local, point.local)

    local = torch.stack([proposal.minimum(point.local), proposal.maximum(point.local)])
    precisions = widths.precisions(local)
    variances = precisions.addcmul(ratio, surrogate.diagonal).reciprocal_()
    proposal_density = (1 + local).pow_(-2).addcmul_(reach, (reach + local).pow_(-2), value=1 / NEAR_PER_FAR)
    log_weights = prior.log_mixing(local).add_((precisions * variances).sqrt_().div_(proposal_density).log_())

    # The wider one wins if its log density is the higher, with a handicap against whichever is the old.
    handicap = exponential(*shape, generator=generator).mul_((proposal - point.local).sign_())
    gain = variances * ratio
    cut = (log_weights[0] - log_weights[1]).sub_(handicap).div_((gain[1] - gain[0]).mul_(ratio / 2))
    shift = variances.sqrt_().mul_(randn(*shape, generator=generator)).sub_(point.b)
    return Choices(local, gain, shift, cut)


def _fixed_point(start: Tensor, earlier: Tensor, choices: Choices, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """The change in b, and whether each λ is the wider, where  q = start − change(q) · earlier.

    Each iteration makes at least one more entry exact. They find only q − start, for which single precision will do.
    """
    at_start = choices.shift.addcmul(choices.gain, start)
    (narrow, wide), (narrow_gain, wide_gain) = at_start.float(), choices.gain.float()
    extra, extra_gain = wide - narrow, wide_gain - narrow_gain
    start, cut, taken = start.float(), choices.cut.float(), torch.zeros_like(narrow)
    for iteration in range(1, len(earlier) + 1):
        is_wider = (start - taken).square_().gt_(cut)
        change = narrow.addcmul(narrow_gain, taken, value=-1)
        change.addcmul_(is_wider, extra.addcmul(extra_gain, taken, value=-1))
        last, taken = taken, change @ earlier
        if iteration % CHECK_EVERY == 0 and ((taken - last).abs_() < tolerance).all():
            break
    narrow, wide = at_start.addcmul_(choices.gain, last, value=-1)
    return wide.where(is_wider > 0, narrow), is_wider > 0
