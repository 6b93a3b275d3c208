"""The sizes in the data that default priors, and the units of b, are scaled to."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyro_regression.data import Moments, Source
from pyro_regression.data.dummies import coded_factors, with_two_values_as_factors
from pyro_regression.data.structure import Product
from pyro_regression.data.tables import Table
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS, Link
from pyro_regression.model.neutral import Contrasts
from pyro_regression.model.prior_dict import Assignment, assignments
from pyro_regression.model.specification import Specification

DEFAULT_WIDTH = 2.5  # a default prior's sd, in effects as large as the response's own sd
SPARE_ROWS = 10  # with fewer residual degrees of freedom, and more columns than half the rows, a default is learned
# The neutral coding is a dense matrix. It may be as large as this, or as X is.
RECODED_NUMBERS = 4_000_000


@dataclass(frozen=True, eq=False)
class DataScales:
    moments: Moments
    assigned: list[Assignment]  # the user's priors
    contrasts: Contrasts | None  # of the factors and interactions, if any has a neutral prior
    neutral: list[Product]  # those that have one
    has_constant: bool  # an intercept, or a full set of dummies with a neutral prior. Sds are then about the means
    y_sd: Tensor  # of the response under the identity link, and otherwise 1
    level: Tensor  # the linear predictor that gives the mean response
    level_sd: Tensor  # of the default prior on the linear predictor at the centre
    focus: Moments  # of the rows that the centre is taken from: all of them, until `focused`
    informed_spreads: Tensor | None = None  # once `focused`

    @classmethod
    def of(cls, spec: Specification, rows: Source, moments: Moments) -> Self:
        assigned = assignments(spec.prior, rows.table)
        products, neutral = _products(assigned, rows.table, moments, spec.has_intercept)
        has_constant = spec.has_intercept or any(product.is_full_set for product in neutral)
        y_sd = moments.sds(has_constant)[-1] if spec.family.link == "identity" else moments.mean.new_ones(())
        return cls(
            moments=moments,
            assigned=assigned,
            contrasts=Contrasts.of(products, moments.device) if neutral else None,
            neutral=neutral,
            has_constant=has_constant,
            y_sd=y_sd,
            level=_level(rows.counted(), moments, spec.family),
            level_sd=DEFAULT_WIDTH * y_sd,
            focus=moments,
        )

    @property
    def means(self) -> Tensor:
        return self.moments.mean[:-1]

    @property
    def centre(self) -> Tensor:
        """The X at which the intercept's default prior applies."""
        return self.focus.mean[:-1]

    @property
    def columns(self) -> int:
        """Beside the constant, and those that a smooth's own scale shrinks."""
        penalized = sum(len(each.columns) for each in self.assigned if each.is_smooth)
        return len(self.means) - penalized - sum(product.is_full_set for product in self.neutral)

    @property
    def has_many_columns(self) -> bool:
        return self.columns > self.moments.count / 2

    @property
    def default_is_learned(self) -> bool:
        """A fixed default on wide data would put nearly all its mass on wild predictions."""
        return self.has_many_columns and self.moments.count - self.columns - int(self.has_constant) < SPARE_ROWS

    def spreads(self, moments: Moments) -> Tensor:
        """Per value of the neutral coding: a typical change, among these rows, in what it multiplies."""
        gap = self.moments.gap
        spreads = torch.where(gap > 0, gap, moments.sds(self.has_constant)[:-1])
        if self.contrasts is not None:
            _, of_blocks = self.contrasts.centred(moments, self.has_constant)
            for block in self.contrasts.blocks:
                is_plain_number = not block.key.factors and len(block.key.numbers) == 1 == len(block.owner.variables)
                if block.owner in self.neutral and not is_plain_number:
                    spreads[self.contrasts.columns[block.places]] = of_blocks[block.places]
        return spreads

    def focused(self, informed: Moments, spreads: Tensor, level_sd: Tensor) -> Self:
        """Centred on the rows that inform the fit, and with their `spreads`. No prior gets narrower."""
        if self.informed_spreads is not None:
            spreads = spreads.minimum(self.informed_spreads)
        return replace(self, focus=informed, informed_spreads=spreads, level_sd=level_sd.maximum(self.level_sd))


def _products(
    assigned: list[Assignment], table: Table, moments: Moments, has_intercept: bool
) -> tuple[list[Product], list[Product]]:
    """The factors, interactions and their margins, and those of them whose prior is to be neutral."""
    owner = np.full(len(table.names), -1)
    for at, each in enumerate(assigned):
        if each.is_neutral:
            owner[each.columns] = at
    if (owner < 0).all():
        return [], []

    interacting = {each.label for product in table.products if len(product.variables) > 1 for each in product.variables}
    products = [
        product
        for product in table.products
        if product.columns
        and any(each.label in interacting or _has_several_levels(product) for each in product.variables)
    ]
    products = with_two_values_as_factors(products, moments)
    is_free = owner >= 0
    for product in products:
        is_free[product.columns] = False
    has_constant = has_intercept or any(product.is_full_set for product in products)
    products += coded_factors(moments, table.names, is_free, has_constant)

    count = sum(len(product.columns) for product in products)
    if count * len(owner) > max(RECODED_NUMBERS, len(owner) * len(moments.root)):
        return [], []
    return products, [each for each in products if owner[each.columns].min() == owner[each.columns].max() >= 0]


def _has_several_levels(product: Product) -> bool:
    """Two levels in one column need no recoding: that column is two-valued."""
    return any(each.is_full or (each.is_factor and each.width > 1) for each in product.variables)


def _level(rows: Source, moments: Moments, family: Family) -> Tensor:
    """The link of the mean response, less what the offsets account for."""
    link = LINKS[family.link]
    count = moments.count
    mean = moments.mean[-1]
    if family.link == "identity":
        return mean
    if rows.given.isdisjoint({"offset", "trials"}):
        return _link_of_share(link, mean * count, mean.new_tensor(count))

    sums = mean.new_zeros(3)
    with rows.summing(sums):
        for block in rows.blocks(mean.device, sparse=True):
            assert block.y is not None
            trials = torch.ones_like(block.y) if block.trials is None else block.trials
            offset = torch.zeros_like(block.y) if block.offset is None else block.offset
            terms = torch.stack([block.y, trials, trials * link.inverse(offset)])
            sums += terms.sum(1) if block.weights is None else terms @ block.weights
    observed, exposure, from_offsets = sums
    level = _link_of_share(link, observed, exposure) - link.function(from_offsets / exposure)
    if not level.isfinite():
        raise ValueError(
            f"The offset overflows the {family.link} link. It is added to the linear predictor: "
            "for an exposure, pass its logarithm."
        )
    return level


def _link_of_share(link: Link, total: Tensor, count: Tensor) -> Tensor:
    level = link.function(total / count)
    return level if level.isfinite() else link.function((total + 0.5) / (count + 1))  # no events, or nothing else
