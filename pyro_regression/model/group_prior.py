"""From the `group_prior` argument to a term for each grouping factor, with the defaults filled in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data import Block, Source
from pyro_regression.data.moments import ROUNDING
from pyro_regression.data.structure import Grouping, qualified
from pyro_regression.model.describe import describe_parameter
from pyro_regression.model.hyperparameters import Hyperparameter, fixed_or_learned
from pyro_regression.model.layout import Layout
from pyro_regression.model.learned_scales import default_scale_prior
from pyro_regression.model.regression import Model
from pyro_regression.model.scales import ModelScales
from pyro_regression.model.specification import GroupPrior
from pyro_regression.model.terms import LinearPredictor
from pyro_regression.model.terms.group_effects import GroupEffects, label, runs
from pyro_regression.priors import Group, PartialCorrelation
from pyro_regression.tensors import moved

FIRST_SD = 0.5  # where training starts, in effects as large as the response's own sd


def with_group_effects(model: Model, spec: GroupPrior, rows: Source, scales: ModelScales) -> Model:
    """`model`, which has the other terms, and a term for each grouping factor of `rows` in each linear predictor."""
    groupings = rows.table.groupings
    priors = _by_factor(spec, groupings)
    if not groupings:
        return model
    block = rows.counted().whole(scales.moments.device)

    terms = []
    words: dict[str, str] = {}
    for grouping, prior in zip(groupings, priors, strict=True):
        for predictor, y_sd in _predictors_of(grouping, prior, model, scales):
            terms.append(_term(predictor, grouping, prior, block, y_sd))
            words |= _in_words(terms[-1], prior)
    layout = Layout.of((*model.layout.terms, *moved(terms, model.device, model.dtype)), model.free)
    return replace(model, layout=layout, columns=rows.names, description=model.description | words)


def _predictors_of(
    grouping: Grouping, prior: Group, model: Model, scales: ModelScales
) -> list[tuple[LinearPredictor, Tensor]]:
    """Each with its `y_sd`. Under the default the baseline class has effects too, so that no class is special."""
    if not model.family.has_predictor_per_class:
        return [
            (each.predictor, each.y_sd) for each in scales.of_predictors if each.predictor.name == grouping.parameter
        ]
    classes = model.layout.predictors
    if prior.sd is None and len(classes) > 1:
        classes = [LinearPredictor(str(model.family.labels[0]), None, (), is_class=True), *classes]
    return [(each, scales.main.y_sd) for each in classes]


def _by_factor(spec: GroupPrior, groupings: Sequence[Grouping]) -> list[Group]:
    """In a dict, sigma[g] names the g in sigma's formula. So does g, if the main formula has none."""
    if spec is not None and not groupings:
        raise ValueError("group_prior was given for a model without group effects, which are written as in (1 | g).")
    names = [qualified(each.parameter, each.name) for each in groupings]
    given: dict[Any, Any] = (
        dict(spec) if isinstance(spec, Mapping) else dict.fromkeys(names, Group() if spec is None else spec)
    )
    if unknown := [name for name in given if name not in (*names, *(each.name for each in groupings))]:
        raise ValueError(f"group_prior names {listing(unknown)}, but the grouping factors are {listing(names)}.")
    for prior in given.values():
        if not isinstance(prior, Group):
            raise TypeError(f"group_prior must be pr.Group(sd=…), or a dict of those by factor, not {prior!r}.")
    bare = {name: prior for name, prior in given.items() if name not in names}
    return [given.get(name, bare.get(each.name, Group())) for name, each in zip(names, groupings, strict=True)]


def _term(predictor: LinearPredictor, grouping: Grouping, prior: Group, block: Block, y_sd: Tensor) -> GroupEffects:
    written = _per_column(prior.sd, grouping)
    means, spreads = _means_and_spreads(grouping, block)
    # A default must not depend on where a slope has its zero, so it applies to the intercept at the slopes' means.
    first_run = runs(grouping)[0]
    is_centred = grouping.has_intercept and len(first_run) > 1 and all(written[at] is None for at in first_run)
    centre = torch.zeros_like(means)
    if is_centred:
        centre[1 : len(first_run)] = means[1 : len(first_run)]

    sds = [
        _sd("centred_sd" if is_centred and at == 0 else "sd", label(predictor, grouping, at), given, y_sd / spreads[at])
        for at, given in enumerate(written)
    ]
    return GroupEffects(
        predictor=predictor,
        grouping=grouping,
        centre=centre,
        sds=tuple(sds),
        partial_correlations=tuple(_partial_correlations(predictor, grouping, y_sd.new_tensor(prior.lkj), is_centred)),
    )


def _partial_correlations(
    predictor: LinearPredictor, grouping: Grouping, lkj: Tensor, is_centred: bool
) -> Iterator[Hyperparameter]:
    """One for each of `pairs`. Under the shape `lkj`, that of the columns i < j is 2 · Beta(c, c) − 1, where

    c = lkj + (the columns after i in their run − 1) / 2.
    """
    for run in runs(grouping):
        for first, second in combinations(run, 2):
            if first > run.start:
                variable = "partial_corr"
            elif is_centred and first == 0:
                variable = "centred_corr"
            else:  # with no earlier column to hold fixed
                variable = "corr"
            prior = PartialCorrelation(lkj + (run.stop - first - 2) / 2)
            yield Hyperparameter.of(variable, prior, torch.zeros_like(lkj), label(predictor, grouping, first, second))


def _per_column(sd: Any, grouping: Grouping) -> Sequence[Any]:
    if not isinstance(sd, list | tuple):
        return [sd] * len(grouping.columns)
    if len(sd) != len(grouping.columns):
        raise ValueError(
            f"Group's sd has {len(sd)} entries, but {grouping.name!r} has the columns {listing(grouping.columns)}."
        )
    return sd


def _means_and_spreads(grouping: Grouping, block: Block) -> tuple[Tensor, Tensor]:
    """A spread is the gap between a column's two values, or else its sd: about zero, if there is no intercept."""
    design = grouping.design(block.X)
    shares = torch.ones_like(design[:, 0]) if block.weights is None else block.weights
    shares = shares / shares.sum()
    means = shares @ design
    spreads = (shares @ (design - means if grouping.has_intercept else design).square()).sqrt()
    low, high = design.aminmax(dim=0)
    has_two_values = ((design == low) | (design == high)).all(0) & (low < high)
    if not grouping.has_intercept:
        has_two_values &= low == 0
    spreads = torch.where(has_two_values, high - low, spreads)
    is_constant = high - low <= ROUNDING * high.abs()
    return means, torch.where(is_constant, high.abs().where(high != 0, 1), spreads)


def _sd(variable: str, name: str, given: Any, unit: Tensor) -> Hyperparameter | Tensor:
    """`unit` is the sd at which the column's effects are as large as the response's own sd."""
    return fixed_or_learned(variable, given, default_scale_prior(unit), FIRST_SD * unit, name)


def _in_words(term: GroupEffects, prior: Group) -> dict[str, str]:
    words = {}
    is_centred = any(each.variable == "centred_sd" for each in term.hyperparameters)
    where = ", at the slopes' means" if is_centred else ""
    for at, sd in enumerate(term.sds):
        text = describe_parameter(sd)
        words[f"sd[{term.label(at)}]"] = text if at else text + where
    if term.partial_correlations:
        words[f"corr[{term.name}]"] = f"LKJ({prior.lkj:g}){where}"
    return words
