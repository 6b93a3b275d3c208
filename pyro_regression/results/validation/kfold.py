"""K-fold cross-validation: each row is scored by a fit to the other folds."""

from numbers import Integral

import numpy as np
import pandas as pd

from pyro_regression.data import Data, Rows
from pyro_regression.progress import Progress
from pyro_regression.randomness import checked_seed
from pyro_regression.results.result import Result
from pyro_regression.results.subgroups import label_columns
from pyro_regression.results.validation.held_out import held_out_scores, scores
from pyro_regression.results.validation.loo import TALL
from pyro_regression.results.validation.refits import refitted
from pyro_regression.results.validation.scores import CrossValidation, Responses
from pyro_regression.results.variables import Variables


def kfold(fit: Result, k: int, groups: Data, seed: int, show_progress: bool) -> CrossValidation:
    if not isinstance(k, Integral) or k < 2:
        raise ValueError(f"k must be a whole number of folds from 2 up, not {k!r}.")
    rows = fit.training_rows().counted()
    units = np.arange(len(rows)) if groups is None else _codes(fit, rows, groups)
    if not units.any():
        raise ValueError(f"There is only one {'row' if groups is None else 'group'}, so none can be held out.")
    folds = _dealt(units, int(k), checked_seed(seed))

    elpd, count = np.empty(len(rows)), folds.max() + 1
    with Progress(show_progress) as progress:
        progress.stage("Refitting without each fold", count)
        for fold in range(count):
            held_out, others = np.flatnonzero(folds == fold), rows.take(np.flatnonzero(folds != fold))
            elpd[held_out] = held_out_scores(fit, refitted(fit, others, f"fold {fold}"), others, rows.take(held_out))
            progress.tick()
    within = scores(fit.predictor, rows, len(rows) > TALL)
    return CrossValidation(
        elpd_i=pd.Series(elpd, rows.index, name="elpd"),
        lppd=float(within.sum()),
        responses=Responses.of(rows),
        folds=pd.Series(folds, rows.index, name="fold"),
        groups=None if groups is None else pd.Series(units, rows.index, name="group"),
    )


def _codes(fit: Result, rows: Rows, groups: Data) -> np.ndarray:
    """In the order of their first rows, so that the same groups get the same folds however they are labelled."""
    starts = {grouping.name: grouping.start for grouping in fit.model.groupings}
    if isinstance(groups, str) and groups in starts:
        codes = rows.column(starts[groups])
    else:
        labels = pd.DataFrame(label_columns(Variables.of_training(fit, rows), groups, "groups"))
        codes = labels.groupby(list(labels), observed=True, sort=False).ngroup().to_numpy()
    return pd.factorize(codes)[0]


def _dealt(units: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Each row's fold. The units are shuffled and dealt out, the largest first, so that the folds are about even."""
    sizes = np.bincount(units)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    order = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    return (order.argsort() % k)[units]
