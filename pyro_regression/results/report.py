"""A fit as a table and as a report, in text and in HTML."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from pyro_regression.results.prediction import tail_of
from pyro_regression.results.result import Result

_STYLE: dict[str, Any] = {"float_format": "{:.4g}".format, "max_rows": 60}


def summary(fit: Result, prob: float) -> pd.DataFrame:
    tail = tail_of(prob)
    means = fit.by_parameter({name: x[None] for name, x in fit.estimates.items()}).iloc[0]
    if fit.is_point:
        return means.to_frame("estimate")
    draws = fit.draws
    median, lower, upper = np.quantile(np.sort(draws.to_numpy().T), [0.5, tail, 1 - tail], axis=1)
    return pd.DataFrame({"mean": means, "sd": draws.std(), "median": median, "lower": lower, "upper": upper})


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
    table = summary(fit, 0.9).rename(columns={"lower": "5%", "upper": "95%"})
    return heading, table, "\n".join([fit.model.priors_in_words, "", str(fit.diagnostics)])
