"""Recognise the factors that a user has coded as numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pyro_regression.data.moments import ROUNDING, Moments
from pyro_regression.data.structure import Product, Variable

OVERLAP = 1e-6  # of a column's own high rows: less than this in common with another is rounding
# Rare indicators often exclude each other by chance. So a set must cover this share of the rows, or else independent
# columns must have been expected to meet in this many.
COVERAGE, EXPECTED_MEETINGS = 0.5, 10


def coded_factors(moments: Moments, names: Sequence[str], is_free: np.ndarray, has_constant: bool) -> list[Product]:
    """Neighbouring two-valued columns of which at most one is high in a row, among those that are `is_free`.

    Unless the model `has_constant`, a full set of them or a constant column may supply it.
    """
    gaps, lows, means = (x.cpu().numpy() for x in (moments.gap, moments.low, moments.mean[:-1]))
    found = []
    for run in _exclusive_runs(moments, is_free & (gaps > 0)):
        shares = (means[run] - lows[run]) / gaps[run]
        coding = lows[run] + np.vstack([np.zeros(len(run)), np.diag(gaps[run])])
        meetings = moments.count * (shares.sum() ** 2 - shares @ shares) / 2
        if shares.sum() > 1 - OVERLAP * shares.min():
            if has_constant or lows[run].any():  # independent priors already treat all its levels alike
                continue
            coding, has_constant = coding[1:], True
        elif shares.sum() < COVERAGE and meetings < EXPECTED_MEETINGS:
            continue
        found.append(Product(run, (Variable(f"{names[run[0]]} to {names[run[-1]]}", len(run), coding),)))
    if not has_constant:
        sizes = moments.columns(centred=True)[:, :-1].norm(dim=0).cpu().numpy() / moments.count**0.5
        for column in np.flatnonzero(is_free & (sizes < ROUNDING * np.abs(means)))[:1]:
            found.append(Product(range(column, column + 1), (Variable(names[column], 1, means[column, None, None]),)))
    return found


def with_two_values_as_factors(products: list[Product], moments: Moments) -> list[Product]:
    """A number with two values is a factor, if it has a main effect and each of its interactions has its margin."""
    labels = [frozenset(each.label for each in product.variables) for product in products]
    factors: dict[str, Variable] = {}
    for product in products:
        (variable, *others), column = product.variables, product.columns[0]
        if others or variable.is_factor or variable.width > 1 or not moments.gap[column] > 0:
            continue
        if all(each - {variable.label} in (*labels, frozenset()) for each in labels if variable.label in each):
            low, gap = float(moments.low[column]), float(moments.gap[column])
            factors[variable.label] = Variable(variable.label, 1, np.array([[low], [low + gap]]))
    return [replace(each, variables=tuple(factors.get(v.label, v) for v in each.variables)) for each in products]


def _exclusive_runs(moments: Moments, is_two_valued: np.ndarray) -> Iterator[range]:
    is_wide = len(moments.root) <= len(is_two_valued)
    if is_wide or not (is_two_valued[1:] & is_two_valued[:-1]).any():
        return
    columns = np.flatnonzero(is_two_valued).tolist()
    indicators = (moments.columns(centred=False)[:, :-1] - moments.root[:, :1] * moments.low)[:, columns]
    indicators = indicators / moments.gap[columns]
    in_common = (indicators.T @ indicators).cpu().numpy()
    start = 0
    for at in range(1, len(columns) + 1):
        is_neighbour = at < len(columns) and columns[at] == columns[at - 1] + 1
        if not is_neighbour or (in_common[at, start:at] > OVERLAP * in_common[at, at]).any():
            if at - start > 1:
                yield range(columns[start], columns[at - 1] + 1)
            start = at
