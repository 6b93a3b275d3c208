"""The bulk of the rows, without those of high leverage.

Each round keeps the rows whose Mahalanobis distance, under the last round's moments, would be among the nearest three
quarters for Normal columns. These are the concentration steps of Rousseeuw and Van Driessen (1999), with a cut at a
distance rather than a rank, so that they need only sums. Two-valued columns take no part: a rare level is no outlier.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyro_regression.data.moments import Moments, augmented_gram
from pyro_regression.data.source import Block, Source
from pyro_regression.linalg.dense import psd_root

T = TypeVar("T")

KEPT_SHARE = 0.75
MOST_ROUNDS = 8
# The most by which a round shrinks the variance in any direction: below the first the rounds end, and from the second
# its rows differ enough from the last ones to be worth a start of their own.
SETTLED, DISTINCT = 1.15, 2.0
FAR = 3.0  # times the bulk's cut, in the squared distance
RULED = 5.0  # the shrinkage without the far rows, from which a fit may follow them
DOMINANT = 0.5  # a row with this hat value holds most of what is known about some direction
LEFT_OUT = 1e-6  # a row at the cut keeps this weight, so that a column which only such rows have stays determined
NO_VARIANCE = 1e-12  # an eigenvalue of a correlation matrix that counts as zero


class Reweighted(Source):
    """The same rows, with their weights multiplied by a function of X."""

    is_sparse = False

    def __init__(self, rows: Source, multiplier: Callable[[Tensor], Tensor]) -> None:
        self.rows = rows
        self.multiplier = multiplier
        self.table = rows.table
        self.count = len(rows)
        self.given = rows.given | {"weights"}

    def blocks(self, device: torch.device, width: int = 0, sparse: bool = False) -> Iterator[Block]:
        return map(self._reweighted, self.rows.blocks(device, width))

    def whole(self, device: torch.device) -> Block:
        return self._reweighted(self.rows.whole(device))

    def sample(self, share: float) -> Source:
        return Reweighted(self.rows.sample(share), self.multiplier)

    def summing(self, *totals: Tensor) -> AbstractContextManager[None]:
        return self.rows.summing(*totals)

    def agreed(self, value: T | None) -> T:
        return self.rows.agreed(value)

    def applied_to(self, rows: Source) -> "Reweighted":
        """The same rows with more columns, which come last."""
        return Reweighted(rows, lambda X: self.multiplier(X[:, : len(self.names)]))

    def _reweighted(self, block: Block) -> Block:
        multipliers = self.multiplier(block.X)
        return block._replace(weights=multipliers if block.weights is None else block.weights * multipliers)


class Bulk(NamedTuple):
    rows: Reweighted
    moments: Moments


_FOUND: WeakKeyDictionary[Moments, list[Bulk]] = WeakKeyDictionary()  # the priors and the starts both ask


def bulks(rows: Source, moments: Moments) -> list[Bulk]:
    """Ever smaller parts of the rows that differ much from each other. Ordinary rows have none."""
    if moments not in _FOUND:
        has_rows_to_spare = KEPT_SHARE * len(rows) > 2 * len(moments.mean)
        _FOUND[moments] = list(_peeled(rows, moments)) if has_rows_to_spare else []
    return _FOUND[moments]


def far_rows_first(rows: Source, moments: Moments) -> Reweighted | None:
    """With the far rows weighing as much as all the others. None, unless they hold most of some variance."""
    if not bulks(rows, moments):
        return None
    whole = _Ellipsoid.of(moments, 1.0)
    cut = FAR * _normal_cut(whole.whitening.shape[1])[0]
    near = _within(rows, moments, whole, cut)
    if whole.shrinkage(near.moments, 1.0) < RULED:
        return None
    weight = near.moments.count / (moments.count - near.moments.count)
    return Reweighted(rows, lambda X: 1 + (weight - 1) * (1 - near.rows.multiplier(X)))


def _peeled(rows: Source, moments: Moments) -> Iterator[Bulk]:
    current = accepted = _Ellipsoid.of(moments, 1.0)
    if not (dimension := current.whitening.shape[1]):
        return
    cut, consistency = _normal_cut(dimension)
    dominant_cut = DOMINANT * moments.count
    for _ in range(MOST_ROUNDS):
        kept = _within(rows, moments, current, cut)
        shrinkage = current.shrinkage(kept.moments, consistency)
        if shrinkage > DISTINCT and dominant_cut > cut:  # the fit without only the farthest row may have a mode too
            nearer = _within(rows, moments, current, dominant_cut)
            if accepted.shrinkage(nearer.moments, 1.0) > DISTINCT:
                accepted = _Ellipsoid.of(nearer.moments, 1.0)
                yield nearer
        current = _Ellipsoid.of(kept.moments, consistency)
        if accepted.shrinkage(kept.moments, consistency) > DISTINCT:
            accepted = current
            yield kept
        if shrinkage < SETTLED or kept.moments.count < moments.count / 2:
            return


class _Ellipsoid(NamedTuple):
    centre: Tensor
    whitening: Tensor  # (column, direction)

    @classmethod
    def of(cls, moments: Moments, consistency: float) -> "_Ellipsoid":
        """`consistency` is the share of the variance that these rows have kept."""
        inverse_sds = torch.where(moments.gap > 0, 0, 1 / moments.sds(centred=True)[:-1])
        standardised = moments.columns(centred=True)[:, :-1] * inverse_sds
        values, vectors = torch.linalg.eigh(standardised.T @ standardised / moments.count)
        varies = values > NO_VARIANCE
        return cls(moments.mean[:-1], inverse_sds[:, None] * vectors[:, varies] * (consistency / values[varies]).sqrt())

    def shrinkage(self, moments: Moments, consistency: float) -> float:
        """The most by which these rows' variance falls short of this ellipsoid's, in any direction."""
        whitened = moments.columns(centred=True)[:, :-1] @ self.whitening
        least = torch.linalg.eigvalsh(whitened.T @ whitened / moments.count)[:1].clamp(min=NO_VARIANCE)
        return float(consistency / least) if len(least) else 1.0


def _within(rows: Source, moments: Moments, ellipsoid: _Ellipsoid, cut: float) -> Bulk:
    def multiplier(X: Tensor) -> Tensor:
        squares = ((X - ellipsoid.centre) @ ellipsoid.whitening).square().sum(1)
        return torch.where(squares <= cut, 1, LEFT_OUT * (cut / squares).square())

    kept = Reweighted(rows, multiplier)
    root = psd_root(augmented_gram(kept, moments.shift))
    return Bulk(kept, replace(Moments.of_root(root, moments.shift), low=moments.low, gap=moments.gap))


def _normal_cut(dimension: int) -> tuple[float, float]:
    """The χ² quantile at `KEPT_SHARE` (Wilson and Hilferty), and the share of a Normal's variance within it."""
    variance = 2 / (9 * dimension)
    cut = dimension * (1 - variance + NormalDist().inv_cdf(KEPT_SHARE) * variance**0.5) ** 3
    halves = torch.tensor([dimension + 2, cut], dtype=torch.float64, device="cpu") / 2
    return cut, float(torch.special.gammainc(*halves)) / KEPT_SHARE
