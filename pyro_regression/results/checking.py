"""How well a model predicts: leave-one-out cross-validation, comparison, and R²."""

import warnings
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import warn
from pyro_regression.data import Rows
from pyro_regression.data.labels import labelled
from pyro_regression.hardware import CPU
from pyro_regression.inference.mcmc.correction import FEWEST_DRAWS
from pyro_regression.results.io.export import as_arviz, data_tree
from pyro_regression.results.result import Result
from pyro_regression.workspace import workspace

FEWEST_FOR_LOO = 100  # draws, for a Pareto tail to be fitted


def loo(fit: Result) -> Any:
    count = len(fit.posterior("LOO"))
    if count < FEWEST_FOR_LOO:
        raise ValueError(f"LOO needs at least {FEWEST_FOR_LOO} draws, but this fit has {count}.")
    exported = as_arviz(data_tree(fit, observed=True, log_likelihood=True))
    import arviz

    efficiency = 1.0 if fit.diagnostics.ess is None else min(fit.diagnostics.ess / max(count, FEWEST_DRAWS), 1.0)
    return arviz.loo(exported, pointwise=True, reff=efficiency)


def compare(fits: Mapping[str, Result]) -> pd.DataFrame:
    """Rank fits of the same rows by PSIS-LOO, best first.

    `elpd_diff` is each fit's shortfall from the best, and `diff_se` its standard error. `bad_k` counts the
    rows whose Pareto k is too high for their estimate to be trusted.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, Result) for fit in fits.values()):
        raise ValueError("compare takes a dict of two or more fits by name, such as {'a': fit_a, 'b': fit_b}.")
    _require_same_rows(fits)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")  # said below, with the fits' names
        results = {name: loo(fit) for name, fit in fits.items()}
    pointwise = pd.DataFrame({name: _field(result, "elpd_i", "loo_i").values for name, result in results.items()})
    shortfall, root = pointwise.rsub(pointwise[pointwise.sum().idxmax()], axis=0), len(pointwise) ** 0.5
    table = pd.DataFrame(
        {
            "elpd": pointwise.sum(),
            "se": pointwise.std(ddof=0) * root,
            "elpd_diff": shortfall.sum(),
            "diff_se": shortfall.std(ddof=0) * root,
            "p_loo": [float(_field(result, "p", "p_loo")) for result in results.values()],
            "bad_k": [int((result.pareto_k > result.good_k).sum()) for result in results.values()],
            "max_k": [float(result.pareto_k.max()) for result in results.values()],
        }
    )
    if failures := [f"{count} in {name!r}" for name, count in table["bad_k"].items() if count]:
        warn(f"Some rows have a Pareto k too high to trust their LOO: {', '.join(failures)}. See loo().pareto_k.")
    return table.sort_values("elpd", ascending=False)


def _field(result: Any, new_name: str, old_name: str) -> Any:
    """ArviZ 1.0 renamed these."""
    return result[old_name] if isinstance(result, pd.Series) else getattr(result, new_name)


def _require_same_rows(fits: Mapping[str, Result]) -> None:
    (first, expected), *others = [(name, fit.training_rows().counted()) for name, fit in fits.items()]
    for name, rows in others:
        if len(rows) != len(expected):
            raise ValueError(
                f"{first!r} and {name!r} were fitted on different rows ({len(expected):,} and {len(rows):,}), so their "
                "LOO cannot be compared. If rows were dropped for missing values, drop the same from both first."
            )
        if not _has_same_response(rows, expected):
            raise ValueError(_different_responses({first: expected.vectors["y"], name: rows.vectors["y"]}))
        for vector, default in {"weights": 1, "trials": 1, "censored": 0}.items():
            absent = torch.full_like(rows.vectors["y"], default)
            if not _are_close(rows.vectors.get(vector, absent), expected.vectors.get(vector, absent)):
                raise ValueError(f"{first!r} and {name!r} were fitted on different rows: their {vector} differ.")
        if (rows.dropped and expected.dropped) and not np.array_equal(rows.origins, expected.origins):
            raise ValueError(f"{first!r} and {name!r} were fitted on different rows: each dropped others as missing.")


def _are_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-9, atol=0)


def _has_same_response(first: Rows, second: Rows) -> bool:
    """Two fits may hold the same classes in different orders."""
    if first.labels is None or second.labels is None:
        return _are_close(first.vectors["y"], second.vectors["y"])
    own, other = (labelled(rows.vectors["y"].numpy(), rows.labels or ()).astype(str) for rows in (first, second))
    return np.array_equal(own, other) or _are_close(first.vectors["y"], second.vectors["y"])


def _different_responses(responses: dict[str, Tensor]) -> str:
    for (plain, y), (logged, other) in permutations(responses.items()):
        if any(torch.allclose(log(y), other, rtol=1e-6, atol=1e-9) for log in (torch.log, torch.log10, torch.log2)):
            return (
                f"{logged!r} was fitted to the logarithm of the response of {plain!r}. Densities of y and of log(y) "
                "are on different scales, so their LOO cannot be compared. Fit y itself with family='lognormal', "
                "which is the same model."
            )
    return f"{' and '.join(map(repr, responses))} were fitted on different rows: their y differ."


def require_measured(fit: Result, what: str) -> Rows:
    """The training rows, if each y is a number that can be set against its mean."""
    if len(fit.classes):
        raise ValueError(f"Classes are not numbers, so they have no {what}. Use plot_ppc, or loo.")
    rows = fit.training_rows()
    if is_censored(rows):
        raise ValueError(f"A censored y is only a bound, so these rows have no {what}. Use plot_ppc, or loo.")
    return rows


def is_censored(rows: Rows) -> bool:
    return "censored" in rows.vectors and bool(rows.vectors["censored"].any())


def bayes_r2(fit: Result) -> pd.Series:
    predictor, rows = fit.posterior("a distribution of R²"), require_measured(fit, "R²")
    with workspace(len(rows) * len(predictor)):
        centre = rows.vectors["y"].mean()
        sums, count = centre.new_zeros(2, 2, len(predictor)), 0.0
        for block in rows.blocks(CPU, len(predictor)):
            assert block.y is not None
            weights = torch.ones_like(block.y) if block.weights is None else block.weights
            fitted = predictor.mean(block)
            for part, values in enumerate([fitted - centre, fitted - block.y[:, None]]):
                sums[part] += torch.stack([weights @ values, weights @ values.square_()])
            count += float(weights.sum())
    explained, residual = sums[:, 1] / count - (sums[:, 0] / count) ** 2
    return pd.Series((explained / (explained + residual)).numpy(), name="r2").rename_axis("draw")
