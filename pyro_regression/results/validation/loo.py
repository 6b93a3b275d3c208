"""Leave-one-out cross-validation, in blocks of rows, with refits where importance sampling fails.

A refit need not have a single draw near an outlier. So its density is not averaged over those draws, but found by
bridge sampling between the fits with and without the row. Where even those do not overlap, fits with a part of its
weight lie between them:

    log p(yᵢ | the other rows) = Σⱼ log Z(tⱼ₊₁) / Z(tⱼ),      Z(t) = E[p(yᵢ | draw)ᵗ] without the row,      0 ≤ t ≤ 1.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.data import Block, Rows
from pyro_regression.inference.mcmc.bridge import bridge
from pyro_regression.inference.mcmc.correction import FEWEST_DRAWS
from pyro_regression.progress import Progress
from pyro_regression.results.prediction import Predictor, amended
from pyro_regression.results.result import Result
from pyro_regression.results.validation.psis import good_k, leave_one_out
from pyro_regression.results.validation.refits import refitted
from pyro_regression.results.validation.scores import CrossValidation, Responses
from pyro_regression.workspace import reserved_heap, workspace

FEWEST_FOR_LOO = 100  # draws, for a Pareto tail to be fitted

# Of very many rows, most hardly move the posterior. A few draws score those, and the others then get all.
TALL, FEW_DRAWS = 50_000, 500
SLIGHT = 0.005  # a row's effective number of parameters, up to which its log weights have an sd of 0.07
DOUBTFUL_K = 0.5
INFLUENTIAL = 0.5  # a row's effective number of parameters. The draws then seldom show how heavy its tail is

LEAST_OVERLAP = 0.03  # of two fits' draws, at which the bridge between them has an error of about 0.1
MOST_HALVINGS = 8  # of the row's weight


def loo(fit: Result, refit: bool, show_progress: bool) -> CrossValidation:
    predictor = fit.posterior("LOO")
    if len(predictor) < FEWEST_FOR_LOO:
        raise ValueError(f"LOO needs at least {FEWEST_FOR_LOO} draws, but this fit has {len(predictor)}.")
    rows, limit = fit.training_rows().counted(), good_k(len(predictor))
    with Progress(show_progress) as progress:
        progress.stage("Leaving out each row", len(rows))
        elpd, k, within = _by_importance(fit, rows, progress).T
        is_influential = (k > DOUBTFUL_K) & (within - elpd > INFLUENTIAL)
        failures = np.flatnonzero((k > limit) | is_influential).tolist() if refit else []
        progress.stage("Refitting without each doubtful row", len(failures))
        for row in failures:
            elpd[row], k[row] = _by_refitting(fit, rows, row), 0.0
            progress.tick()
    return CrossValidation(
        elpd_i=pd.Series(elpd, rows.index, name="elpd"),
        lppd=float(within.sum()),
        responses=Responses.of(rows),
        pareto_k=pd.Series(k, rows.index, name="pareto_k"),
        good_k=limit,
    )


def _by_importance(fit: Result, rows: Rows, progress: Progress) -> np.ndarray:
    """What `leave_one_out` gives, side by side."""
    predictor, ess = fit.predictor, fit.diagnostics.ess
    draws = len(predictor) if fit.diagnostics.method == "supplied" else max(len(predictor), FEWEST_DRAWS)
    efficiency = 1.0 if ess is None else min(ess / draws, 1.0)
    few = predictor.thinned(FEW_DRAWS) if len(rows) > TALL else predictor

    def with_all_draws(block: Block) -> Tensor:
        return torch.column_stack(leave_one_out(predictor.log_likelihood(block), efficiency))

    def compute(block: Block) -> Tensor:
        progress.tick(len(block.X))
        if len(few) == len(predictor):
            return with_all_draws(block)
        elpd, k, within = leave_one_out(few.log_likelihood(block), 1.0)
        is_sure = (within - elpd < SLIGHT) & (k < DOUBTFUL_K)
        return amended(torch.column_stack([elpd, k, within]), ~is_sure, block, with_all_draws)

    with reserved_heap(len(rows) * len(few)):
        return few.over(rows, compute)


class _Tempered(NamedTuple):
    share: float  # of the row's weight
    log_likelihood: Tensor  # of the whole row, at each draw


def _by_refitting(fit: Result, rows: Rows, row: int) -> float:
    def tempered(share: float) -> _Tempered:
        weights = rows.vectors.get("weights", torch.ones_like(rows.vectors["y"])).clone()
        weights[row] *= share
        without = f"{1 - share:.1%} of row {rows.origins[row]}" if share else f"row {rows.origins[row]}"
        predictor = refitted(fit, replace(rows, vectors=rows.vectors | {"weights": weights}), without)
        return _Tempered(share, of_the_row(predictor))

    def of_the_row(predictor: Predictor) -> Tensor:
        return torch.from_numpy(predictor.over(rows.take(np.array([row])), predictor.log_likelihood)[0])

    return _log_ratio(tempered(0.0), _Tempered(1.0, of_the_row(fit.predictor)), tempered, MOST_HALVINGS)


def _log_ratio(low: _Tempered, high: _Tempered, tempered: Callable[[float], _Tempered], halvings: int) -> float:
    step = high.share - low.share
    with workspace(0):
        log_ratio, overlap = bridge(step * high.log_likelihood, step * low.log_likelihood)
    if overlap >= LEAST_OVERLAP or not halvings:
        return float(log_ratio)
    middle = tempered(low.share + step / 2)
    return _log_ratio(low, middle, tempered, halvings - 1) + _log_ratio(middle, high, tempered, halvings - 1)


def as_arviz_loo(scores: CrossValidation, draws: int) -> Any:
    """ArviZ's own result. Under 0.23 it has the names of 1.x too, and under both it holds `scores`."""
    import arviz
    import xarray

    def by_row(values: Any, name: str) -> xarray.DataArray:
        return xarray.DataArray(np.array(values), {"row": scores.responses.origins}, "row", name)

    elpd_i, pareto_k = by_row(scores.elpd_i, "loo_i"), by_row(scores.pareto_k, "pareto_shape")
    own = {"elpd": scores.elpd, "p": scores.p, "elpd_i": elpd_i}
    shared = {"n_samples": draws, "n_data_points": len(elpd_i), "warning": scores.bad_k > 0, "pareto_k": pareto_k}
    shared |= {"scale": "log", "good_k": scores.good_k}
    if hasattr(arviz, "from_datatree"):  # 0.23
        fields = {"elpd_loo": scores.elpd, "se": scores.se, "p_loo": scores.p, "loo_i": elpd_i}
        return arviz.ELPDData(fields | shared | own | {"scores": scores})
    from arviz_stats import utils

    result_type = getattr(utils, "ELPDDataLOO", partial(utils.ELPDData, kind="loo"))  # the subclass is newer than 1.3.0
    result = result_type(se=scores.se, **own, **shared)
    result["scores"] = scores
    return result
