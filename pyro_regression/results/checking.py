"""How well a model predicts: leave-one-out cross-validation, comparison, and R²."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_regression.alerts import warn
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
        ones = torch.ones_like(rows.vectors["y"])
        for vector in ("y", "weights", "trials"):
            if not torch.allclose(rows.vectors.get(vector, ones), expected.vectors.get(vector, ones), 1e-9, 0):
                raise ValueError(f"{first!r} and {name!r} were fitted on different rows: their {vector} differ.")
        if (rows.dropped and expected.dropped) and not np.array_equal(rows.origins, expected.origins):
            raise ValueError(f"{first!r} and {name!r} were fitted on different rows: each dropped others as missing.")


def bayes_r2(fit: Result) -> pd.Series:
    predictor, rows = fit.posterior("a distribution of R²"), fit.training_rows()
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
