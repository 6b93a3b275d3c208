"""Wide data see only a few directions of b. Under a Normal prior the rest can be drawn afterwards.

Measure a group of entries in its prior's sds, from the prior's centre, and split that along the span Q of the rows:

    entries = centre + sds · (Q a + n),      Qᵀ n = 0.

The likelihood depends on a alone. Under a Normal prior, a and n are independent Normals whose sd is 1, times any
learned scale. So the posterior of (a, θ) is that of a smaller regression, whose passes cost nothing per column.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.step import Estimate
from pyro_regression.linalg.factors import JointFactor, is_low_rank
from pyro_regression.linalg.hessian import Hessian
from pyro_regression.model.terms import EntryPrior, LocationScale
from pyro_regression.model.terms.linear_priors import as_index
from pyro_regression.priors.kinds import NORMAL
from pyro_regression.randomness import randn


@dataclass(frozen=True)
class RowSpace:
    """The split above, for one group of entries."""

    entries: Tensor | slice
    sds: Tensor
    span: Tensor  # Q (entry, direction)

    @classmethod
    def of(cls, basis: Tensor, entries: Tensor | slice, sds: Tensor) -> Self:
        return cls(entries, sds, torch.linalg.qr((basis[:, entries] * sds).T).Q)

    def directions(self, size: int) -> Tensor:
        """(direction, b): what each entry of a adds to b."""
        directions = self.sds.new_zeros(self.span.shape[1], size)
        directions[:, self.entries] = self.span.T * self.sds
        return directions

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """a and sds · n, for x = Q a + n."""
        a = x @ self.span
        return a, (x - a @ self.span.T) * self.sds


def unit_directions(is_chosen: Tensor) -> Tensor:
    """(direction, b): a row of the identity for each chosen entry."""
    entries = is_chosen.nonzero()
    return is_chosen.new_zeros(len(entries), len(is_chosen), dtype=torch.float64).scatter_(1, entries, 1)


@dataclass(frozen=True)
class Subspace:
    log_joint: LogJoint  # over (a, θ), where a also holds the entries of b that are in no wide Normal group
    guide: Estimate  # likewise
    hidden: tuple[tuple[RowSpace, str | None], ...] = ()  # each wide Normal group, and its learned scale
    centre: Tensor | None = None
    directions: Tensor | None = None  # (a, b)

    @classmethod
    def of(cls, log_joint: LogJoint, guide: Estimate) -> Self:
        """Without a wide Normal group, it is the whole space."""
        priors = log_joint.prior.on_entries
        wide = [
            each
            for each in priors
            if each.density.kind == NORMAL and is_low_rank(len(each), len(log_joint.hessian_basis))
        ]
        if not wide:
            return cls(log_joint, guide)

        b = guide.loc[: log_joint.size]
        spaces = [
            RowSpace.of(log_joint.hessian_basis, prior.entries, prior.density.scale / prior.unit) for prior in wide
        ]
        is_kept, centre = torch.ones_like(b, dtype=torch.bool), torch.zeros_like(b)
        for prior in wide:
            is_kept[prior.entries] = False
            centre[prior.entries] = prior.centre
        directions = torch.cat([unit_directions(is_kept), *(space.directions(len(b)) for space in spaces)])
        a = torch.cat([b[is_kept], *(space.split((b - centre)[space.entries] / space.sds)[0] for space in spaces)])

        places = is_kept.cumsum(0) - 1
        on_entries = [replace(each, entries=as_index(places[each.entries])) for each in priors if each not in wide]
        start = int(is_kept.sum())
        for prior, space in zip(wide, spaces, strict=True):
            on_entries.append(_standard_normal(start, space.span.shape[1], prior))
            start += space.span.shape[1]
        smaller = _restricted(log_joint, centre, directions, on_entries)
        hidden = tuple((space, prior.density.learned) for space, prior in zip(spaces, wide, strict=True))
        return cls(smaller, _projected(guide, a, smaller.hessian_basis, directions), hidden, centre, directions)

    def lift(self, a: Tensor, theta: Tensor, generator: torch.Generator) -> Tensor:
        """A draw of b for each row of `a`."""
        if self.centre is None or self.directions is None:
            return a
        b = torch.addmm(self.centre, a, self.directions)
        sites = self.log_joint.hyperparameters.constrain(theta[:, None])
        for space, scale in self.hidden:
            _, unseen = space.split(randn(len(a), len(space.sds), generator=generator))
            b[:, space.entries] += unseen if scale is None else unseen * sites[scale]
        return b


def _standard_normal(start: int, count: int, prior: EntryPrior) -> EntryPrior:
    ones = prior.unit.new_ones(count)
    density = LocationScale(NORMAL, torch.zeros_like(ones), ones, prior.density.learned)
    return EntryPrior(density, slice(start, start + count), ones)


def _restricted(log_joint: LogJoint, centre: Tensor, directions: Tensor, on_entries: list[EntryPrior]) -> LogJoint:
    """The density of a, where b = centre + a · directions."""
    likelihood, prior = log_joint.likelihood, log_joint.prior
    basis, base = likelihood.basis @ directions.T, likelihood.whole_basis @ centre + likelihood.base
    on_rows = [replace(each, row=each.row @ directions.T, offset=each.values(centre)[0]) for each in prior.on_rows]
    return replace(
        log_joint,
        likelihood=replace(likelihood, basis=basis, base=base),
        prior=replace(prior, size=len(directions), on_entries=tuple(on_entries), on_rows=tuple(on_rows)),
    )


def _projected(guide: Estimate, a: Tensor, basis: Tensor, directions: Tensor) -> Estimate:
    assert guide.factor is not None
    whole = guide.hessian
    hessian = Hessian(basis, whole.core, directions.square() @ whole.diagonal, directions @ whole.cross, whole.hyper)
    factor = JointFactor(hessian.factor, -hessian.regression @ guide.factor.hyper, guide.factor.hyper)
    return Estimate(torch.cat([a, guide.loc[directions.shape[1] :]]), factor, hessian)
