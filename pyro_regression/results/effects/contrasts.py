"""The average mean response with a variable set to each of some values, against that at the first."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import listing
from pyro_regression.data import Data
from pyro_regression.data.labels import tidy
from pyro_regression.families import Family
from pyro_regression.results.checking import has_probabilities
from pyro_regression.results.effects.averages import Population, check_table_arguments
from pyro_regression.results.naming import names_of
from pyro_regression.results.variables import Variables

MOST_LEVELS = 100  # that are contrasted without being asked for. Each takes a pass over the rows
QUARTILES = (0.25, 0.75)


class _Kind(NamedTuple):
    compare: Callable[[Tensor, Tensor], Tensor]
    no_effect: float


KINDS = {
    "difference": _Kind(torch.sub, 0.0),
    "ratio": _Kind(torch.div, 1.0),
    "odds_ratio": _Kind(lambda other, first: (other.logit() - first.logit()).exp(), 1.0),
}


def contrast(
    population: Population, x: str, values: Data, kind: str, *, prob: float, threshold: float | None
) -> pd.DataFrame:
    check_table_arguments(prob, threshold)
    _check_kind(kind, population.fit.model.family, threshold)
    values = _default_values(population, x) if values is None else _checked_values(values)

    def compare(averages: Tensor) -> Tensor:
        first, others = averages[:1], averages[1:]
        if kind == "ratio" and not ((first > 0).all(2) | (first < 0).all(2)).all():
            raise ValueError(
                f"The mean response at {x} = {values[0]!r} may be zero, so a ratio to it means nothing. "
                "Use kind='difference'."
            )
        return KINDS[kind].compare(others, first)

    effects = population.effects(
        lambda chunk: [(population.rows(chunk, x, value), 1.0) for value in values], len(values), compare
    )
    reference, *others = names_of(values)
    names = pd.Index([f"{other} vs {reference}" for other in others], name="contrast")
    return population.table(effects, names, prob, KINDS[kind].no_effect if threshold is None else threshold)


def _check_kind(kind: str, family: Family, threshold: float | None) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"kind must be one of {listing(KINDS)}, not {kind!r}.")
    if kind == "odds_ratio" and not has_probabilities(family):
        raise ValueError(f"The mean of the {family.title} family is no probability, and has no odds. Use kind='ratio'.")
    if threshold is not None and kind != "difference" and threshold <= 0:
        raise ValueError(f"threshold is itself a ratio, such as 1.01 for a lift of 1%, and cannot be {threshold}.")


def _checked_values(values: Data) -> list[Any]:
    is_sequence = pd.api.types.is_list_like(values) and not isinstance(values, set | dict)
    listed = list(map(tidy, values.tolist() if hasattr(values, "tolist") else values)) if is_sequence else []
    if len(listed) < 2 or not all(pd.api.types.is_scalar(value) and not pd.isna(value) for value in listed):
        raise ValueError(f"values must list the reference and then one or more others, as [0, 1] does, not {values!r}.")
    return listed


def _default_values(population: Population, x: str) -> list[Any]:
    """A factor's levels, or a number's quartiles. They are the training rows', if those are at hand."""
    fit, variables = population.fit, population.variables
    if variables.fitted is None and fit.rows is not None:
        variables = Variables.of_training(fit, fit.training_rows().counted())
    values = variables.levels(x) if variables.is_discrete(x) else variables.quantiles(x, QUARTILES)
    if len(set(values)) < 2:
        raise ValueError(f"{x!r} is {values[0]!r} in most rows or all, so say what to contrast: values=[first, other].")
    if len(values) > MOST_LEVELS:
        raise ValueError(f"{x!r} has {len(values):,} levels, so say which to contrast: values=[first, other, …].")
    return list(map(tidy, values))
