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
from pyro_regression.families.links import LINKS
from pyro_regression.families.typical import Responses, Typical
from pyro_regression.model.neutral import Contrasts
from pyro_regression.model.prior_dict import Assignment, assignments
from pyro_regression.model.specification import Specification
from pyro_regression.model.submodels import PredictorSpec, predictor_specs
from pyro_regression.model.terms import LinearPredictor
from pyro_regression.priors import Flat, Horseshoe, Prior

DEFAULT_WIDTH = 2.5  # a default prior's sd, in effects as large as the response's own sd
MARGIN = 1.25  # a widened sd of the constant, in distances from its centre, so that the next round is content
SPARE_ROWS = 10  # with fewer residual degrees of freedom, and more columns than half the rows, a default is learned
# The neutral coding is a dense matrix. It may be as large as this, or as X is.
RECODED_NUMBERS = 4_000_000


@dataclass(frozen=True, eq=False)
class DataScales:
    """For one linear predictor."""

    spec: PredictorSpec
    moments: Moments  # of its own columns
    assigned: list[Assignment]  # the user's priors
    contrasts: Contrasts | None  # of the factors and interactions, if any has a neutral prior
    neutral: list[Product]  # those that have one
    has_constant: bool  # an intercept, or a full set of dummies with a neutral prior. Sds are then about the means
    y_sd: Tensor  # of the response on the linear predictor's scale, where it has one, and otherwise 1
    level: Tensor  # the linear predictor that gives the mean response
    level_sd: Tensor  # of the default prior on the linear predictor at the centre
    focus: Moments  # of the rows that the centre is taken from: all of them, until `focused`
    informed_spreads: Tensor | None = None  # once `focused`

    @classmethod
    def of(cls, spec: PredictorSpec, moments: Moments) -> Self:
        """As for a response of the sd 1 about the level 0, until `about` says otherwise."""
        moments = moments.of_columns(list(spec.predictor.columns))
        has_intercept = spec.intercept is not None
        assigned = assignments(spec.prior, spec.table)
        products, neutral = _products(assigned, spec.table, moments, has_intercept)
        one = moments.mean.new_ones(())
        return cls(
            spec=spec,
            moments=moments,
            assigned=assigned,
            contrasts=Contrasts.of(products, moments.device) if neutral else None,
            neutral=neutral,
            has_constant=has_intercept or any(product.is_full_set for product in neutral),
            y_sd=one,
            level=0 * one,
            level_sd=DEFAULT_WIDTH * one,
            focus=moments,
        )

    def about(self, level: Tensor, y_sd: Tensor) -> Self:
        return replace(self, level=level, y_sd=y_sd, level_sd=DEFAULT_WIDTH * y_sd)

    @property
    def predictor(self) -> LinearPredictor:
        return self.spec.predictor

    @property
    def has_default_constant(self) -> bool:
        prior = self.spec.intercept
        if prior is None:
            return self.has_constant
        return isinstance(prior, Prior) and prior.scale is None and not isinstance(prior, Flat)

    @property
    def has_defaults(self) -> bool:
        return self.has_default_constant or any(
            each.is_scaled_to_data or each.has_default_slab for each in self.assigned
        )

    @property
    def means(self) -> Tensor:
        return self.moments.mean[:-1]

    @property
    def centre(self) -> Tensor:
        """The X at which the intercept's default prior applies."""
        return self.focus.mean[:-1]

    @property
    def _column_count(self) -> int:
        """Beside the constant, and those that a smooth's own scale shrinks."""
        penalized = sum(len(each.columns) for each in self.assigned if each.is_smooth)
        return len(self.means) - penalized - sum(product.is_full_set for product in self.neutral)

    @property
    def has_many_columns(self) -> bool:
        return self._dense_column_count > self.moments.count / 2

    @property
    def is_crowded(self) -> bool:
        return self._leaves_few_rows(self._column_count)

    @property
    def default_is_learned(self) -> bool:
        """A fixed default on wide data would put nearly all its mass on wild predictions."""
        return self._leaves_few_rows(self._dense_column_count)

    @property
    def _dense_column_count(self) -> int:
        """Those that no horseshoe shrinks."""
        sparse = [each for each in self.assigned if isinstance(each.prior, Horseshoe) and not each.is_smooth]
        return self._column_count - sum(len(each.columns) for each in sparse)

    def _leaves_few_rows(self, columns: int) -> bool:
        count = self.moments.count
        return columns > count / 2 and count - columns - int(self.has_constant) < SPARE_ROWS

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


@dataclass(frozen=True, eq=False)
class ModelScales:
    moments: Moments  # of all the columns
    typical: Typical
    of_predictors: tuple[DataScales, ...]

    @classmethod
    def of(cls, spec: Specification, rows: Source, moments: Moments) -> Self:
        family = spec.family
        plain = [DataScales.of(each, moments) for each in predictor_specs(spec, rows.table)]
        typical = family.typical(Responses(rows.counted(), moments, plain[0].has_constant))

        scales = [each.about(level, typical.sd) for each, level in zip(plain, typical.levels, strict=False)]
        if family.has_predictor_per_class and not spec.has_intercept:  # a level in a recoding could not be exchanged
            scales = plain
        if typical.cutpoints is not None:
            reach = MARGIN * (typical.cutpoints.values.abs() * (typical.cutpoints.weights > 0)).max()
            scales = [replace(each, level_sd=each.level_sd.maximum(reach)) for each in scales]
        for each, name in zip(plain[len(scales) :], family.formulas, strict=True):
            level = LINKS[each.spec.link].function(typical.guess(name))
            offset = each.predictor.offset
            scales.append(each.about(level if offset is None else level - moments.mean[offset], each.y_sd))
        return cls(moments, typical, tuple(scales))

    @property
    def main(self) -> DataScales:
        return self.of_predictors[0]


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
