"""From the `prior` argument to the coefficients' term, with the defaults filled in."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyro_regression.model.columns import Columns
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.learned_scales import learned_scales, learned_slabs
from pyro_regression.model.prior_dict import Assignment, per_column
from pyro_regression.model.scales import DEFAULT_WIDTH
from pyro_regression.model.terms import Coefficients, ColumnGroup, LocationScale, Regularised
from pyro_regression.priors import Flat, Horseshoe
from pyro_regression.priors.kinds import NORMAL


def coefficients_term(
    columns: Columns, is_centred: bool
) -> tuple[Coefficients, list[tuple[Assignment, LocationScale]]]:
    """The term, and the density that each of the user's priors has become."""
    scales = columns.scales
    assigned = [each.without(columns.constant) for each in scales.assigned]
    assigned = [each for each in assigned if each.columns]
    learned, slabs = learned_scales(assigned, columns), learned_slabs(assigned, columns)
    densities = [_density(*each, columns) for each in zip(assigned, learned, slabs, strict=True)]
    groups = [(each.columns, density) for each, density in zip(assigned, densities, strict=True)]
    if columns.constant is not None:  # it has the intercept's default prior. The recoding's shift is its loc
        groups.append(([columns.constant], LocationScale(NORMAL, scales.level.new_zeros(1), scales.level_sd[None])))
    term = Coefficients(
        predictor=scales.predictor,
        features=scales.spec.table.names,
        groups=_merged(groups),
        hyperparameters=tuple(dict.fromkeys(scale for scale in (*learned, *slabs) if scale is not None)),
        recoding=columns.recoding,
        centre=scales.means if is_centred else torch.zeros_like(scales.means),
        level=torch.zeros_like(scales.level) if columns.constant is None else scales.level,
        unit=scales.y_sd / columns.sds,
    )
    return term, list(zip(assigned, densities, strict=True))


def _density(
    assigned: Assignment, learned: Hyperparameter | None, learned_slab: Hyperparameter | None, columns: Columns
) -> LocationScale:
    prior, at, scales = assigned.prior, assigned.columns, columns.scales
    names = [scales.spec.table.names[column] for column in at]

    def vector(given: Any, what: str) -> Tensor:
        return per_column(given, names, scales.means, what)

    loc = vector(prior.loc, "loc")
    if isinstance(prior, Flat):
        scale = scales.y_sd / columns.spreads[at]
    elif learned is not None:
        scale = 1 / columns.least_spreads[at] if assigned.is_scaled_to_data else torch.ones_like(loc)
    elif prior.scale is not None:
        scale = vector(prior.scale, "scale")
    else:
        scale = _default_sds(columns, at) * prior.kind.precision**0.5
    shared = prior.kind, loc, scale, None if learned is None else learned.name
    if not isinstance(prior, Horseshoe):
        return LocationScale(*shared)

    if learned_slab is not None:
        return Regularised(*shared, slab=torch.ones_like(loc), learned_slab=learned_slab.name)
    return Regularised(*shared, slab=_default_sds(columns, at) if prior.slab is None else vector(prior.slab, "slab"))


def _default_sds(columns: Columns, at: list[int]) -> Tensor:
    per_effect = (columns.inflation[at].sqrt() / columns.spreads[at]).maximum(1 / columns.least_spreads[at])
    return DEFAULT_WIDTH * columns.scales.y_sd * per_effect


def _merged(groups: Sequence[tuple[list[int], LocationScale]]) -> tuple[ColumnGroup, ...]:
    """One group for each kind of prior and learned scale, however many entries the user's dict has."""
    alike: dict[Hashable, list[tuple[list[int], LocationScale]]] = defaultdict(list)
    for columns, density in groups:
        alike[density.kind, density.hyperparameters].append((columns, density))
    merged = []
    for members in alike.values():
        first = members[0][1]
        places, order = torch.tensor([at for each, _ in members for at in each], device=first.loc.device).sort()
        vectors: dict[str, Any] = {
            name: torch.cat([getattr(density, name) for _, density in members])[order] for name in first.vectors
        }
        merged.append(ColumnGroup(places, replace(first, **vectors)))
    return tuple(merged)
