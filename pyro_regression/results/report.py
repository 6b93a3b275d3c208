"""A fit as a table and as a report, in text and in HTML."""

from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_regression.model import Model
from pyro_regression.results.prediction import tail_of

if TYPE_CHECKING:
    from pyro_regression.results.fit import Fit

_STYLE: dict[str, Any] = {"float_format": "{:.4g}".format, "max_rows": 60}


def by_parameter(model: Model, sites: dict[str, np.ndarray]) -> pd.DataFrame:
    """`sites`, each (draw, …), with a column per parameter."""
    # A feature that is called "sigma" must not be mistaken for the parameter.
    scalars = set(model.sites) - {"coef"}
    coef = [f"coef[{name}]" if name in scalars else name for name in model.features]
    labels = [label for site in model.sites for label in (coef if site == "coef" else [site])]
    return pd.DataFrame(np.column_stack([sites[site] for site in model.sites]), columns=labels, copy=False)


def summary(fit: "Fit", prob: float) -> pd.DataFrame:
    tail, means = tail_of(prob), by_parameter(fit.model, {name: x[None] for name, x in fit.estimates.items()}).iloc[0]
    if fit.is_point:
        return means.to_frame("estimate")
    draws = fit.draws
    median, lower, upper = np.quantile(np.sort(draws.to_numpy().T), [0.5, tail, 1 - tail], axis=1)
    return pd.DataFrame({"mean": means, "sd": draws.std(), "median": median, "lower": lower, "upper": upper})


def as_text(fit: "Fit") -> str:
    heading, table, notes = _parts(fit)
    return f"{heading}\n\n{table.to_string(**_STYLE)}\n\n{notes}"


def as_html(fit: "Fit") -> str:
    heading, table, notes = _parts(fit)
    cells = table.to_html(**_STYLE, classes="tex2jax_ignore mathjax_ignore")  # or a $ in a name would start a formula
    return f"<pre>{escape(heading)}</pre>{cells}<pre>{escape(notes)}</pre>"


def _parts(fit: "Fit") -> tuple[str, pd.DataFrame, str]:
    (heading, *priors), sample = repr(fit.model).splitlines(), fit.sample
    heading += f", {sample.size:,} rows"
    if sample.dropped:
        heading += f" ({sample.dropped:,} with missing values dropped)"
    if sample.labels is not None:
        heading += f", modelling {sample.labels[1]!r} against {sample.labels[0]!r}"
    if (formula := fit.model.formula) is not None:
        heading += f"\n{formula.text}" + "".join(f", {name} = {source}" for name, source in formula.sources.items())
    table = fit.summary().rename(columns={"lower": "5%", "upper": "95%"})
    return heading, table, "\n".join([*priors, "", str(fit.diagnostics)])
