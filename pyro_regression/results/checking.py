"""Responses against their fitted means."""

import pandas as pd
import torch

from pyro_regression.data import Rows
from pyro_regression.families import Family
from pyro_regression.families.links import LINKS
from pyro_regression.hardware import CPU
from pyro_regression.results.result import Result
from pyro_regression.workspace import workspace


def require_measured(fit: Result, what: str) -> Rows:
    """The training rows, if each y is a number that can be set against its mean."""
    if len(fit.classes):
        raise ValueError(f"Classes are not numbers, so they have no {what}. Use plot_ppc, or loo.")
    rows = fit.training_rows()
    if is_censored(rows):
        raise ValueError(f"A censored y is only a bound, so these rows have no {what}. Use plot_ppc, or loo.")
    return rows


def has_probabilities(family: Family) -> bool:
    """Whether its mean, for one trial, is one."""
    return LINKS[family.link].log_odds is not None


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
