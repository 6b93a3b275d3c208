"""From the `prior` argument to the coefficients' term, with the defaults filled in."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from pyro_regression.data.tables import Table
from pyro_regression.model.describe import describe, describe_prior
from pyro_regression.model.hyperparameters import Hyperparameter
from pyro_regression.model.prior_dict import Assignment, assignments, per_column
from pyro_regression.model.scales import DEFAULT_WIDTH, DataScales
from pyro_regression.model.specification import PriorSpec
from pyro_regression.model.terms import Coefficients, ColumnGroup, LocationScale
from pyro_regression.priors import Flat, HalfStudentT
from pyro_regression.tensors import moved

SCALE_DF = 4.0  # of a learned scale's half-Student-t prior: tails that give way to data, and a finite variance
MOST_NAMED = 3  # terms in the label of a scale that they share


def coefficients_term(
    spec: PriorSpec, table: Table, scales: DataScales, is_centred: bool
) -> tuple[Coefficients, dict[str, str]]:
    """The term, and its priors in words."""
    assigned = assignments(spec, table)
    learned = _learned_scales(assigned, scales)
    groups, words = [], {}
    for each, scale in zip(assigned, learned, strict=True):
        density, text = _density(each, None if scale is None else scale.name, table, scales)
        groups.append(ColumnGroup(torch.tensor(each.columns, device=scales.sds.device), density))
        words[_title(each, len(assigned))] = text
    hyperparameters = tuple(dict.fromkeys(scale for scale in learned if scale is not None))
    term = Coefficients(
        features=table.names,
        groups=_merged(groups),
        hyperparameters=hyperparameters,
        centre=scales.means if is_centred else torch.zeros_like(scales.means),
        unit=scales.y_sd / scales.sds,
    )
    return term, words | {scale.name: describe(scale.prior) for scale in hyperparameters}


def _density(assigned: Assignment, learned: str | None, table: Table, scales: DataScales) -> tuple[LocationScale, str]:
    prior, columns = assigned.prior, assigned.columns
    kind = type(prior)
    names = [table.names[column] for column in columns]
    loc = per_column(prior.loc, names, scales.sds, "loc")
    spreads = _spreads(scales)[columns]
    if kind is Flat:
        return LocationScale(kind, loc, scales.y_sd / spreads), "flat"
    if learned is not None and isinstance(prior.scale, Distribution):
        return LocationScale(kind, loc, torch.ones_like(loc), learned), describe_prior(kind, loc, learned)
    if learned is not None:
        words = describe_prior(kind, loc, f"{learned} / the column's spread")
        if prior.scale is None:
            words += ", learned since there are more columns than half the rows"
        return LocationScale(kind, loc, 1 / spreads, learned), words
    if prior.scale is not None:
        scale = per_column(prior.scale, names, scales.sds, "scale")
        return LocationScale(kind, loc, scale), describe_prior(kind, loc, scale)
    inflation = scales.moments.span(scales.centred).inflation[columns]
    scale = DEFAULT_WIDTH * scales.y_sd / spreads * (inflation * kind.precision).sqrt()
    return LocationScale(kind, loc, scale), describe_prior(kind, loc, scale) + ", scaled to the data"


def _spreads(scales: DataScales) -> Tensor:
    """A typical change in each column."""
    return torch.where(scales.moments.binary, 1, scales.sds)


def _learned_scales(assigned: Sequence[Assignment], scales: DataScales) -> list[Hyperparameter | None]:
    """Each assignment's learned scale. Those that hold one distribution object share theirs."""
    # A fixed default on wide data would put nearly all its mass on wild predictions.
    default_learns = len(scales.sds) > scales.moments.count / 2
    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for at, (_, prior, _) in enumerate(assigned):
        if isinstance(prior.scale, Distribution):
            sharing[prior.scale].append(at)
        elif isinstance(prior.scale, str):
            sharing[at].append(at)
        elif prior.scale is None and default_learns and not isinstance(prior, Flat):
            sharing["default"].append(at)

    learned: list[Hyperparameter | None] = [None] * len(assigned)
    for members in sharing.values():
        scale = _learned_scale([assigned[at] for at in members], scales, is_alone=len(sharing) == 1)
        for at in members:
            learned[at] = scale
    return learned


def _learned_scale(members: Sequence[Assignment], scales: DataScales, is_alone: bool) -> Hyperparameter:
    columns = [column for each in members for column in each.columns]
    given = members[0].prior.scale
    effects = scales.sds[columns]  # of the columns on the linear predictor, where the scale is 1
    if isinstance(given, Distribution):
        prior = moved(given, effects.device)
    else:
        effects = effects / _spreads(scales)[columns]
        width = DEFAULT_WIDTH * scales.y_sd / len(columns) ** 0.5  # together, what one column has under a fixed default
        prior = HalfStudentT(dist.StudentT(width.new_tensor(SCALE_DF), 0.0, width))
    return Hyperparameter.of("prior_scale", prior, scales.y_sd / effects.norm(), None if is_alone else _label(members))


def _label(members: Sequence[Assignment]) -> str:
    names = [each.name or "other coef" for each in members]
    return ", ".join(names) if len(names) <= MOST_NAMED else f"{names[0]} and {len(names) - 1:,} more"


def _merged(groups: Sequence[ColumnGroup]) -> tuple[ColumnGroup, ...]:
    """One group for each kind of prior and learned scale, however many entries the user's dict has."""
    alike: dict[tuple[type, str | None], list[ColumnGroup]] = defaultdict(list)
    for group in groups:
        alike[group.density.kind, group.density.learned].append(group)
    merged = []
    for members in alike.values():
        columns, order = torch.cat([group.columns for group in members]).sort()
        loc = torch.cat([group.density.loc for group in members])[order]
        scale = torch.cat([group.density.scale for group in members])[order]
        first = members[0].density
        merged.append(ColumnGroup(columns, LocationScale(first.kind, loc, scale, first.learned)))
    return tuple(merged)


def _title(assigned: Assignment, count: int) -> str:
    if assigned.name is not None:
        return f"coef[{assigned.name}]"
    return "coef" if count == 1 else "other coef"
