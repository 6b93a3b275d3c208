"""The effects of levels that a fit has not seen."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from pyro_regression.data import Rows
from pyro_regression.data.structure import Groups, check_groups_choice
from pyro_regression.hardware import CPU
from pyro_regression.model import Model, Sites
from pyro_regression.model.terms import GroupEffects
from pyro_regression.randomness import derived_seed, generator_from, randn


def effects_for_rows(term: GroupEffects, sites: Sites, codes: Tensor, seed: int | None) -> tuple[Tensor, Tensor]:
    """Effects (draw, level, column) that cover the rows with these codes, and each row's place in them.

    An unseen level's noise comes from the seed and its own code alone, so other rows never change it.
    """
    effects = sites[term.effects.name]
    found, positions = codes.unique(return_inverse=True)
    unseen, known = found[found < 0], found[found >= 0]
    draws, _, width = effects.shape
    fresh = effects.new_zeros(draws, len(unseen), width)
    if seed is not None:
        for at, code in enumerate(unseen.tolist()):
            generator = generator_from(derived_seed(seed, term.name, code), CPU)
            fresh[:, at] = randn(draws, width, generator=generator)
        fresh = term.from_standard(fresh, {each.name: sites[each.name][:, None] for each in term.hyperparameters})
    return torch.cat([fresh, effects[:, known]], dim=1), positions


def regrouped(model: Model, rows: Rows, groups: Groups, kept: Collection[str] = ()) -> Rows:
    """Rows that were coded as "fitted", as `groups` asks for them. The factors named in `kept` stay as they are."""
    check_groups_choice(groups)
    if groups == "fitted" or model.formula is None or not model.layout.groups:
        return rows
    X = rows.table.read(slice(None), CPU).numpy().copy()
    for grouping, coding in zip(model.groupings, model.formula.groups, strict=True):
        if coding.name in kept:
            continue
        if groups == "zero":
            grouping.design(X)[:] = 0
        else:
            codes = X[:, grouping.start]
            codes[codes >= 0] = coding.codes_as_unseen()[codes[codes >= 0].astype(int)]
    return replace(rows, table=replace(rows.table, source=X), checksum=None)
