"""The columns that the coefficients' priors apply to: those of X, with the neutral ones recoded."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyro_regression.model.neutral import CONSTANT, Block
from pyro_regression.model.scales import DataScales
from pyro_regression.model.terms.recoding import Recoding


class Exchangeable(NamedTuple):
    """Recoded values that must share one prior scale: a block's contrasts, for one of its numbers."""

    places: Tensor
    block: Block


@dataclass(frozen=True, eq=False)
class Columns:
    scales: DataScales
    recoding: Recoding | None
    sets: list[Exchangeable]
    constant: int | None  # the place of the mean linear predictor, where a full set of dummies stands for the intercept
    sds: Tensor  # of each recoded column
    spreads: Tensor  # a typical change in each, over all the rows

    @classmethod
    def of(cls, scales: DataScales) -> Self:
        moments, contrasts = scales.moments, scales.contrasts
        sds, spreads = moments.sds(scales.has_constant)[:-1], scales.spreads(moments)
        if contrasts is None:
            return cls(scales, None, [], None, sds, spreads)

        rows, _ = contrasts.centred(scales.focus, scales.has_constant)
        blocks = [block for block in contrasts.blocks if block.owner in scales.neutral]
        chosen = torch.cat([block.places.flatten() for block in blocks])
        constant = next((int(contrasts.columns[block.places]) for block in blocks if block.key == CONSTANT), None)
        shift = torch.zeros_like(sds)
        if constant is not None:
            shift[constant] = scales.level
        X = moments.columns(scales.has_constant)[:, :-1]
        recoded = Recoding.of(contrasts.columns[chosen], rows[chosen], shift).design(X)

        # Any rotation of exchangeable contrasts has the same prior. On their principal axes, a mean-field guide fits.
        sets = []
        for block in blocks:
            for places in block.places.T if block.key != CONSTANT else ():
                at = contrasts.columns[places]
                squares, axes = torch.linalg.eigh(recoded[:, at].T @ recoded[:, at])
                rows[places] = axes.T @ rows[places]
                least = spreads[at] / moments.count**0.5 / len(at)  # an axis that no row sees still needs a unit
                sds[at] = (squares.clamp(min=0) / moments.count).sqrt().maximum(least)
                sets.append(Exchangeable(at, block))
        if constant is not None:
            sds[constant] = 1
        return cls(scales, Recoding.of(contrasts.columns[chosen], rows[chosen], shift), sets, constant, sds, spreads)

    @property
    def least_spreads(self) -> Tensor:
        """Over all the rows, or among those that inform the fit."""
        informed = self.scales.informed_spreads
        return self.spreads if informed is None else self.spreads.minimum(informed)

    def sizes(self, coef: Tensor) -> Tensor:
        """Of the values that these coefficients have. Exchangeable ones share their root mean square."""
        sizes = (coef if self.recoding is None else self.recoding.values(coef)).abs()
        for each in self.sets:
            sizes[each.places] = sizes[each.places].square().mean().sqrt()
        return sizes

    @cached_property
    def inflation(self) -> Tensor:
        """The variance inflation factor: how much less the rows say of a value than they would with no other columns.

        Exchangeable values share the ratio of their summed variances. It is 1 for whatever is aliased.
        """
        moments = self.scales.moments
        span = moments.span(self.scales.has_constant and self.constant is None)
        if self.recoding is None:
            return span.inflation
        factor = span.factor.index_copy(0, self.recoding.columns, self.recoding.rows @ span.factor)
        variances, alone = factor.square().sum(1), 1 / (moments.count * self.sds.square())
        reaches_aliased = (self.recoding.rows[:, span.aliased] != 0).any(1)
        is_aliased = span.aliased.index_copy(0, self.recoding.columns, reaches_aliased)
        inflation = torch.where(is_aliased, 1, variances / alone)
        for places, _ in self.sets:
            inflation[places] = torch.where(is_aliased[places].any(), 1, variances[places].sum() / alone[places].sum())
        return inflation.clamp(min=1)
