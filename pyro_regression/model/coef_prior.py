"""From the `prior` argument to the coefficients' term, with the defaults filled in."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.model.columns import Columns
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.prior_dict import Assignment, per_column
from pyro_regression.model.scales import DEFAULT_WIDTH, DataScales
from pyro_regression.model.terms import Coefficients, ColumnGroup, LocationScale
from pyro_regression.model.terms.coefficients import SMOOTH_SD
from pyro_regression.priors import Flat, HalfStudentT, Normal
from pyro_regression.tensors import moved

SCALE_DF = 4.0  # of a learned scale's half-Student-t prior: tails that give way to data, and a finite variance
MOST_NAMED = 3  # terms in the label of a scale that they share


def coefficients_term(
    scales: DataScales, columns: Columns, is_centred: bool
) -> tuple[Coefficients, list[tuple[Assignment, LocationScale]]]:
    """The term, and the density that each of the user's priors has become."""
    table = scales.spec.table
    assigned = [each.without(columns.constant) for each in scales.assigned]
    assigned = [each for each in assigned if each.columns]
    learned = _learned_scales(assigned, scales, columns)
    densities = [
        _density(each, scale, [table.names[at] for at in each.columns], scales, columns)
        for each, scale in zip(assigned, learned, strict=True)
    ]
    groups = [(each.columns, density) for each, density in zip(assigned, densities, strict=True)]
    if columns.constant is not None:  # it has the intercept's default prior. The recoding's shift is its loc
        groups.append(([columns.constant], LocationScale(Normal, scales.level.new_zeros(1), scales.level_sd[None])))
    term = Coefficients(
        predictor=scales.predictor,
        features=table.names,
        groups=_merged(groups),
        hyperparameters=tuple(dict.fromkeys(scale for scale in learned if scale is not None)),
        recoding=columns.recoding,
        centre=scales.means if is_centred else torch.zeros_like(scales.means),
        level=torch.zeros_like(scales.level) if columns.constant is None else scales.level,
        unit=scales.y_sd / columns.sds,
    )
    return term, list(zip(assigned, densities, strict=True))


def _density(
    assigned: Assignment, learned: Hyperparameter | None, names: list[str], scales: DataScales, columns: Columns
) -> LocationScale:
    prior, at = assigned.prior, assigned.columns
    kind = type(prior)
    loc = per_column(prior.loc, names, scales.means, "loc")
    if kind is Flat:
        return LocationScale(kind, loc, scales.y_sd / columns.spreads[at])
    if learned is not None:
        scale = 1 / columns.least_spreads[at] if assigned.is_scaled_to_data else torch.ones_like(loc)
        return LocationScale(kind, loc, scale, learned.name)
    if prior.scale is not None:
        return LocationScale(kind, loc, per_column(prior.scale, names, scales.means, "scale"))
    per_effect = (columns.inflation.sqrt() / columns.spreads).maximum(1 / columns.least_spreads)[at]
    return LocationScale(kind, loc, DEFAULT_WIDTH * scales.y_sd * per_effect * kind.precision**0.5)


def _learned_scales(
    assigned: Sequence[Assignment], scales: DataScales, columns: Columns
) -> list[Hyperparameter | None]:
    """Each assignment's learned scale. Those that hold one distribution object share theirs."""
    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for at, (_, prior, *_) in enumerate(assigned):
        if isinstance(prior.scale, Distribution):
            sharing[prior.scale].append(at)
        elif isinstance(prior.scale, str):
            sharing[at].append(at)
        elif prior.scale is None and scales.default_is_learned and not isinstance(prior, Flat):
            sharing["default"].append(at)

    learned: list[Hyperparameter | None] = [None] * len(assigned)
    of_smooths = [places for places in sharing.values() if all(assigned[at].is_smooth for at in places)]
    for places in sharing.values():
        members = [assigned[at] for at in places]
        prior, guess = _scale_prior(members, scales, columns)
        if places in of_smooths:
            label = _label(members) if scales.predictor.is_class else scales.predictor.title(_label(members))
            scale = Hyperparameter.of(SMOOTH_SD, prior, guess, label)
        else:
            is_alone = len(sharing) - len(of_smooths) == 1
            variable = scales.predictor.shared("prior_scale")
            scale = Hyperparameter.of(variable, prior, guess, None if is_alone else _label(members))
        for at in places:
            learned[at] = scale
    return learned


def _scale_prior(
    members: Sequence[Assignment], scales: DataScales, columns: Columns
) -> tuple[dist.Distribution, Tensor]:
    """The prior of a learned scale, and the value at which its columns together have an effect of one sd of y."""
    at = [column for each in members for column in each.columns]
    given = members[0].prior.scale
    if isinstance(given, Distribution):
        return moved(given, scales.moments.device), scales.y_sd / columns.sds[at].norm()
    if members[0].is_smooth:
        return default_scale_prior(scales.y_sd), scales.y_sd
    unit = scales.y_sd / len(at) ** 0.5  # together, what one column has under a fixed default
    return default_scale_prior(unit), scales.y_sd / (columns.sds / columns.spreads)[at].norm()


def default_scale_prior(unit: Tensor) -> dist.Distribution:
    """For a scale that gives effects as large as the response's own sd when it is `unit`."""
    return HalfStudentT(dist.StudentT(unit.new_tensor(SCALE_DF), 0.0, DEFAULT_WIDTH * unit))


def _label(members: Sequence[Assignment]) -> str:
    names = [each.name or "other coef" for each in members]
    return ", ".join(names) if len(names) <= MOST_NAMED else f"{names[0]} and {len(names) - 1:,} more"


def _merged(groups: Sequence[tuple[list[int], LocationScale]]) -> tuple[ColumnGroup, ...]:
    """One group for each kind of prior and learned scale, however many entries the user's dict has."""
    alike: dict[tuple[type, str | None], list[tuple[list[int], LocationScale]]] = defaultdict(list)
    for columns, density in groups:
        alike[density.kind, density.learned].append((columns, density))
    merged = []
    for members in alike.values():
        first = members[0][1]
        places, order = torch.tensor([at for each, _ in members for at in each], device=first.loc.device).sort()
        loc = torch.cat([density.loc for _, density in members])[order]
        scale = torch.cat([density.scale for _, density in members])[order]
        merged.append(ColumnGroup(places, LocationScale(first.kind, loc, scale, first.learned)))
    return tuple(merged)
