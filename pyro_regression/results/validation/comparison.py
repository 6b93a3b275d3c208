"""Rank models by how well they predict the same rows."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.alerts import warn
from pyro_regression.data.labels import labelled
from pyro_regression.results.result import Result
from pyro_regression.results.validation.loo import loo
from pyro_regression.results.validation.scores import CrossValidation, Responses, standard_error

USAGE = "compare takes a dict of two or more fits by name, or of what their loo() or kfold() gave: {'a': …, 'b': …}."


def compare(fits: Mapping[str, Any], *, progress: bool = True) -> pd.DataFrame:
    """Rank fits of the same rows, best first: by PSIS-LOO, or by the results of their own `loo` or `kfold`.

    `elpd_diff` is each fit's shortfall from the best, and `diff_se` its standard error. `bad_k` counts the
    rows whose Pareto k is too high for their estimate to be trusted.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ValueError(USAGE)
    given = {name: _unwrapped(each) for name, each in fits.items()}
    _require_same_rows(
        {
            name: Responses.of(each.training_rows().counted()) if isinstance(each, Result) else each.responses
            for name, each in given.items()
        }
    )
    results = {
        name: loo(each, refit=False, show_progress=progress) if isinstance(each, Result) else each
        for name, each in given.items()
    }
    groups = _shared_groups(results)
    best = max(results.values(), key=lambda scores: scores.elpd)
    table = pd.DataFrame(
        [
            {
                "elpd": scores.elpd,
                "se": scores.se,
                "elpd_diff": best.elpd - scores.elpd,
                "diff_se": standard_error(best.elpd_i.to_numpy() - scores.elpd_i.to_numpy(), groups),
                "p_loo": scores.p,
                "bad_k": scores.bad_k,
                "max_k": np.nan if scores.pareto_k is None else scores.pareto_k.max(),
            }
            for scores in results.values()
        ],
        list(results),
    )
    if failures := [f"{count} in {name!r}" for name, count in table["bad_k"].items() if count]:
        warn(
            f"Some rows have a Pareto k too high to trust their LOO: {', '.join(failures)}. Compare what "
            "loo(refit=True) gives or, if they are many, kfold()."
        )
    return table.sort_values("elpd", ascending=False)


def _unwrapped(given: Any) -> Result | CrossValidation:
    """What `loo` gives is ArviZ's, and holds ours."""
    found = getattr(given, "scores", given)
    if not isinstance(found, Result | CrossValidation):
        raise ValueError(USAGE)
    return found


def _shared_groups(results: Mapping[str, CrossValidation]) -> pd.Series | None:
    """Any that were held out whole. It warns where the results are of different tasks."""
    (first, count), *others = [(name, scores.fold_count) for name, scores in results.items()]
    whole = {name: scores.groups for name, scores in results.items() if scores.groups is not None}
    if not whole:
        if different := [name for name, own in others if own != count]:
            warn(
                f"{first!r} and {different[0]!r} were scored in different numbers of folds. Fewer folds train on fewer "
                "rows, and so score lower. To rank the models, use one method for all."
            )
        return None
    first, groups = next(iter(whole.items()))
    if different := [name for name in results if name not in whole or not np.array_equal(whole[name], groups)]:
        warn(
            f"{first!r} was scored on groups that it had not seen, and {different[0]!r} on other groups or on single "
            "rows. Those tasks differ, so this does not rank the models. Give each kfold the same groups=."
        )
    return groups


def _require_same_rows(responses: Mapping[str, Responses]) -> None:
    (first, expected), *others = responses.items()
    for name, rows in others:
        if len(rows.origins) != len(expected.origins):
            raise ValueError(
                f"{first!r} and {name!r} were fitted on different rows ({len(expected.origins):,} and "
                f"{len(rows.origins):,}), so their scores cannot be compared. If rows were dropped for missing values, "
                "drop the same from both first."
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


def _has_same_response(first: Responses, second: Responses) -> bool:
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
                "are on different scales, so their scores cannot be compared. Fit y itself with family='lognormal', "
                "which is the same model."
            )
    return f"{' and '.join(map(repr, responses))} were fitted on different rows: their y differ."
