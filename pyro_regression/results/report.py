"""A fit as a table and as a report, in text and in HTML."""

import math
from html import escape
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.model.terms import GroupEffects
from pyro_regression.results.prediction import tail_of
from pyro_regression.results.result import Result
from pyro_regression.tensors import PIECE_NUMBERS

_STYLE: dict[str, Any] = {"float_format": "{:.4g}".format, "max_rows": 60}


def summary(fit: Result, prob: float) -> pd.DataFrame:
    means = fit.by_parameter({name: x[None] for name, x in fit.estimates.items()}).iloc[0]
    return _table(means, None if fit.is_point else fit.draws.to_numpy(), prob)


def group_effects(fit: Result, factor: str | None, prob: float) -> pd.DataFrame:
    term = grouping_factor(fit, factor)
    name, grouping = term.effects.name, term.grouping
    levels = pd.Index(grouping.levels, tupleize_cols=False)
    index = pd.MultiIndex.from_product([levels, grouping.columns], names=["level", "column"])
    means = pd.Series(fit.estimates[name].ravel(), index, copy=True)
    return _table(means, None if fit.is_point else fit.sites[name].reshape(-1, len(index)), prob)


def grouping_factor(fit: Result, name: str | None) -> GroupEffects:
    terms = {term.grouping.name: term for term in fit.model.layout.groups}
    if not terms:
        raise ValueError("This model has no group effects; they are written as in y ~ x + (1 | g).")
    if name is None and len(terms) == 1:
        return next(iter(terms.values()))
    if not isinstance(name, str) or name not in terms:
        raise ValueError(f"factor must be one of the grouping factors, {listing(terms)}, but is {name!r}.")
    return terms[name]


def _table(means: pd.Series, draws: np.ndarray | None, prob: float) -> pd.DataFrame:
    tail = tail_of(prob)
    if draws is None:
        return means.to_frame("estimate")
    columns = []
    for piece in np.array_split(draws, draws.size // PIECE_NUMBERS + 1, axis=1):  # a copy of them all may not fit
        ordered = np.sort(piece.T)
        sds = ordered.std(1, ddof=1) if len(draws) > 1 else np.full(len(ordered), np.nan)
        columns.append([sds, *np.quantile(ordered, [0.5, tail, 1 - tail], axis=1)])
    sd, median, lower, upper = np.concatenate(columns, axis=1)
    return pd.DataFrame({"mean": means, "sd": sd, "median": median, "lower": lower, "upper": upper})


def as_text(fit: Result) -> str:
    heading, table, notes = _parts(fit)
    return f"{heading}\n\n{table.to_string(**_STYLE)}\n\n{notes}"


def as_html(fit: Result) -> str:
    heading, table, notes = _parts(fit)
    cells = table.to_html(**_STYLE, classes="tex2jax_ignore mathjax_ignore")  # or a $ in a name would start a formula
    return f"<pre>{escape(heading)}</pre>{cells}<pre>{escape(notes)}</pre>"


def _parts(fit: Result) -> tuple[str, pd.DataFrame, str]:
    heading, sample = fit.model.heading, fit.sample
    heading += f", {sample.size:,} rows"
    if sample.dropped:
        heading += f" ({sample.dropped:,} with missing values dropped)"
    if sample.labels is not None:
        heading += f", modelling {sample.labels[1]!r} against {sample.labels[0]!r}"
    if (formula := fit.model.formula) is not None:
        heading += f"\n{formula.text}" + "".join(f", {name} = {source}" for name, source in formula.sources.items())
    if groups := fit.model.layout.groups:
        heading += "\nGroups: " + ", ".join(f"{term.grouping.name} ({term.shape[0]:,} levels)" for term in groups)
        if (kept := min(math.prod(x.shape[:2]) for x in fit.sites.values())) < math.prod(fit.sites["coef"].shape[:2]):
            heading += f"; their effects have {kept:,} of the draws"
    table = summary(fit, 0.9).rename(columns={"lower": "5%", "upper": "95%"})
    coefficients = fit.model.coefficients  # a smooth's are many, and mean nothing one by one
    table = table.drop(list(compress(coefficients.features, coefficients.is_in_a_smooth.tolist())))
    return heading, table, "\n".join([fit.model.priors_in_words, "", str(fit.diagnostics)])
