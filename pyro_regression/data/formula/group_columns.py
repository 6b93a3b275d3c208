"""The grouping factors' part of X. With it, X alone holds all that a model reads of a row."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.data.formula.coded_terms import CodedTerms
from pyro_regression.data.formula.groupings import GroupCoding
from pyro_regression.data.formula.syntax import Varying, labels_of
from pyro_regression.data.structure import Grouping

INTERCEPT = "intercept"
MOST_COLUMNS = 30  # that vary by one factor. A correlation matrix of so many has 435 entries


def with_group_columns(
    matrix: pd.DataFrame, design: CodedTerms, groups: Sequence[GroupCoding], codes: Sequence[np.ndarray | None]
) -> tuple[pd.DataFrame, tuple[Grouping, ...]]:
    """`codes` are each factor's. None stands for no effects, and gives columns of zeros."""
    parts, groupings = [matrix], []
    for group, own_codes in zip(groups, codes, strict=True):
        columns: list[tuple[str, np.ndarray]] = []
        blocks: list[int] = []
        for varying in sorted(group.varying, key=lambda each: not each.has_intercept):
            found = _columns(varying, design, group.name)
            columns += found
            blocks += [len(found)] if varying.is_correlated else [1] * len(found)
        names, values = tuple(name for name, _ in columns), [column for _, column in columns]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{listing(twice)} is given twice for {group.name!r}, and the two could not be told apart. "
                f"(x | {group.name}) has an intercept too; (0 + x | {group.name}) has none."
            )
        has_intercept = any(varying.has_intercept for varying in group.varying)
        start = sum(part.shape[1] for part in parts)
        groupings.append(
            Grouping(group.name, group.labels, names, tuple(blocks), has_intercept, start, group.parameter)
        )
        stacked = np.zeros((1 + len(values), design.length)) if own_codes is None else np.stack([own_codes, *values])
        parts.append(pd.DataFrame(stacked.T, matrix.index, groupings[-1].names, dtype=float, copy=False))
    return pd.concat(parts, axis=1) if groupings else matrix, tuple(groupings)


def _columns(varying: Varying, design: CodedTerms, name: str) -> list[tuple[str, np.ndarray]]:
    columns = [(INTERCEPT, np.ones(design.length))] if varying.has_intercept else []
    if not varying.terms:
        return columns
    terms = labels_of(varying.terms)
    for label in (label for term in terms for label in term):
        if design.factors[label].penalized is not None or label.startswith("offset("):
            raise ValueError(f"{label} cannot vary by {name!r}. For a curve per level, write s(x, by=C({name})).")
    slopes = design._replace(terms=terms, has_intercept=varying.has_intercept)
    if slopes.width > MOST_COLUMNS:
        raise ValueError(
            f"{slopes.width:,} slopes would vary by {name!r}, but the limit is {MOST_COLUMNS}. For a factor f of many "
            f"levels, write (1 | {name}) + (1 | {name}:f)."
        )
    built = slopes.build().matrix
    labels = [f"coef[{label}]" if label == INTERCEPT else label for label in built.columns]
    return columns + list(zip(labels, built.to_numpy(float).T, strict=True))
