"""A fit as a table and as a report, in text and in HTML."""

import math
from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.alerts import listing
from pyro_regression.model.terms import GroupEffects
from pyro_regression.model.terms.intercept import Constant
from pyro_regression.results.abridging import MOST_NON_ZERO, shown_rows
from pyro_regression.results.intervals import tail_of
from pyro_regression.results.result import Result
from pyro_regression.tensors import PIECE_NUMBERS

MOST_ROWS = 60
RATIO_LINKS = ("log", "logit", "cloglog")  # of rates, odds and hazards


def summary(fit: Result, prob: float, exp: bool = False) -> pd.DataFrame:
    means = fit.by_parameter({name: x[None] for name, x in fit.estimates.items()}).iloc[0]
    draws = fit.draws.to_numpy()
    if exp:
        is_ratio = _is_log_of_a_ratio(fit)
        with np.errstate(over="ignore"):  # an intercept at the year 0 may be out of range
            draws = np.exp(draws, out=draws.copy(), where=is_ratio)
        means = means.where(~is_ratio, draws.mean(0))
    return summarised(means, None if fit.is_point else draws, tail_of(prob))


def _is_log_of_a_ratio(fit: Result) -> np.ndarray:
    """For each row of the summary: whether it is an intercept, or a coefficient of no smooth's curves."""
    family, layout = fit.model.family, fit.model.layout
    is_of_a_log = fit.model.formula is not None and fit.model.formula.response.function in ("log", "np.log")
    if family.link not in RATIO_LINKS and not (family.link == "identity" and is_of_a_log):
        raise ValueError(
            f"Under the {family.link} link, the exponential of a coefficient is no ratio. contrast(x, kind='ratio') "
            "gives one under any link. If y is a logarithm, write that in the formula: np.log(y) ~ x."
        )
    masks = {term.site: ~term.is_in_a_smooth.cpu().numpy() for term in layout.coefficients}
    masks |= {term.site: np.array([True]) for term in layout.terms if isinstance(term, Constant)}
    return np.concatenate([masks.get(each.name, np.full(len(each.entry_titles), False)) for each in layout.reported])


def group_effects(fit: Result, factor: str | None, prob: float) -> pd.DataFrame:
    terms = grouping_factor(fit, factor)
    names = [term.effects.name for term in terms]
    levels = pd.Index(terms[0].grouping.levels, tupleize_cols=False)
    index = pd.MultiIndex.from_product([levels, columns_of(terms)], names=["level", "column"])
    means = pd.Series(np.concatenate([fit.estimates[name] for name in names], axis=-1).ravel(), index)
    draws = fit.sites[names[0]] if len(names) == 1 else np.concatenate([fit.sites[name] for name in names], axis=-1)
    return summarised(means, None if fit.is_point else draws.reshape(-1, len(index)), tail_of(prob))


def grouping_factor(fit: Result, name: str | None) -> list[GroupEffects]:
    """Its term in each linear predictor that has one."""
    terms: dict[str, list[GroupEffects]] = {}
    for term in fit.model.layout.groups:
        terms.setdefault(term.grouping.name, []).append(term)
    if not terms:
        raise ValueError("This model has no group effects; they are written as in y ~ x + (1 | g).")
    if name is None and len(terms) == 1:
        return next(iter(terms.values()))
    if not isinstance(name, str) or name not in terms:
        raise ValueError(f"factor must be one of the grouping factors, {listing(terms)}, but is {name!r}.")
    return terms[name]


def columns_of(terms: list[GroupEffects]) -> list[str]:
    return [column for term in terms for column in term.effects.columns]


@np.errstate(over="ignore", invalid="ignore")
def summarised(means: pd.Series, draws: np.ndarray | None, tail: float) -> pd.DataFrame:
    """A row for each column of `draws`. A point has none."""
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
    heading, table, left_out, notes = _parts(fit)
    lines = [table.to_string(**_style(fit)), *left_out]
    return "\n\n".join([heading, "\n".join(lines), notes])


def as_html(fit: Result) -> str:
    heading, table, left_out, notes = _parts(fit)
    cells = table.to_html(**_style(fit), classes="tex2jax_ignore mathjax_ignore")  # or a $ in a name starts a formula
    below = "\n".join([*left_out, "", notes]).lstrip()
    return f"<pre>{escape(heading)}</pre>{cells}<pre>{escape(below)}</pre>"


def _style(fit: Result) -> dict[str, Any]:
    """Sparse coefficients have been chosen already, so they do not count towards the limit."""
    sparse = sum(min(int(term.is_sparse.sum()), MOST_NON_ZERO) for term in fit.model.layout.coefficients)
    return {"float_format": "{:.4g}".format, "max_rows": MOST_ROWS + sparse}


def _parts(fit: Result) -> tuple[str, pd.DataFrame, list[str], str]:
    places, left_out = shown_rows(fit)
    table = summary(fit, 0.9).rename(columns={"lower": "5%", "upper": "95%"}).iloc[places]
    return "\n".join(_heading(fit)), table, left_out, "\n".join([fit.model.priors_in_words, "", str(fit.diagnostics)])


def _heading(fit: Result) -> Iterator[str]:
    model, sample, family = fit.model, fit.sample, fit.model.family
    line = f"{model.heading}, {sample.size:,} rows"
    if sample.dropped:
        line += f" ({sample.dropped:,} with missing values dropped)"
    if sample.weight is not None:
        line += f", total weight {sample.weight:,.10g}"
    if sample.censored is not None:
        right, left = sample.censored
        line += f", {right:,} right-censored" if right or not left else ""
        line += f", {left:,} left-censored" if left else ""
    if sample.labels is not None:
        line += f", modelling {sample.labels[1]!r} against {sample.labels[0]!r}"
    if family.has_predictor_per_class:
        line += f", modelling each class against the baseline {family.labels[0]!r}"
    yield line

    if (formula := model.formula) is not None and not formula.is_of_a_matrix:
        yield formula.text + "".join(f", {name} = {source}" for name, source in formula.sources.items())
    for name, text in family.formulas.items():
        yield f"{family.link_of(name)}({name}) ~ {text.partition('~')[2].strip()}"
    if levels := {each.name: len(each.levels) for each in model.groupings}:
        line = "Groups: " + ", ".join(f"{name} ({count:,} levels)" for name, count in levels.items())
        counts = [math.prod(x.shape[:2]) for x in fit.sites.values()]
        yield line if min(counts) == max(counts) else f"{line}; their effects have {min(counts):,} of the draws"
