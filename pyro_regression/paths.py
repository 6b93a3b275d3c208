"""Ridge, the LASSO and the elastic net over a grid of penalties, with cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyro_regression.alerts import listing, warn
from pyro_regression.data import Data, Moments, Rows
from pyro_regression.data.folds import Fold, make_folds
from pyro_regression.data.inputs import Missing
from pyro_regression.data.streams import is_stream
from pyro_regression.families import Family, Gaussian, as_family
from pyro_regression.inference import Settings
from pyro_regression.inference.placement import place, working_on
from pyro_regression.model import Sites
from pyro_regression.model.prior_dict import known_names
from pyro_regression.penalized.problems import Objective, Problem
from pyro_regression.penalized.validation import mean_deviance, problems
from pyro_regression.pipeline import Inputs, fit_rows
from pyro_regression.priors import numbers
from pyro_regression.progress import Progress
from pyro_regression.results import Fit
from pyro_regression.results.path import Path
from pyro_regression.tensors import moved

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula

L1_RATIOS = {"laplace": 1.0, "normal": 0.0}
TIGHT, ENOUGH_TO_VALIDATE = 1e-9, 1e-4  # in posterior sds
ALPHAS = 100  # unless the user says otherwise
LASSO_RANGE = 1e-3  # the least alpha over the greatest, as in scikit-learn
RIDGE_ABOVE, RIDGE_BELOW = 100, 1e-8  # the grid's ends, in multiples of the Hessian's trace and least diagonal entry
CLEAR_OF_ROUNDING = 1 + 1e-9  # times the alpha at which the first coefficient is about to enter
EMPTY_COLUMN = 1e-20  # of the largest diagonal entry
STILL_FALLING = 0.99  # the ratio of the last two errors below which a grid ends too soon


def fit_path(
    X: Data,
    y: Data = None,
    prior: str = "laplace",
    family: str | Family = "gaussian",
    alphas: Data = None,
    cv: Any = 5,
    standardize: bool = True,
    *,
    l1_ratio: float | None = None,
    unpenalized: str | Iterable[Any] = (),
    data: Data = None,
    link: str | None = None,
    fit_intercept: bool = True,
    weights: Data = None,
    offset: Data = None,
    trials: Data = None,
    groups: Data = None,
    missing: Missing = "raise",
    device: str | torch.device = "auto",
    progress: bool = True,
) -> Path:
    """The MAP under a "laplace" (LASSO) or "normal" (Ridge) prior, for each of `alphas`.

    `alpha` means what it does in scikit-learn's `Lasso` and `Ridge`. `alphas` is the penalties, or how many
    to space evenly in the logarithm (100). `cv` is a number of folds, a scikit-learn splitter, or None.
    An `l1_ratio` below 1 makes the LASSO scikit-learn's `ElasticNet`. `unpenalized` names columns or terms
    that are never shrunk.
    """
    l1_ratio = _l1_ratio(prior, l1_ratio)
    family = _without_parameters(as_family(family, link))
    alphas = _checked_alphas(alphas)
    inputs = Inputs.of(X, y, data, missing, weights=weights, offset=offset, trials=trials)
    formula = inputs.formula(family, fit_intercept)
    _refuse_learned_scales(formula)
    has_intercept = fit_intercept if formula is None else formula.has_intercept
    objective = Objective(family, l1_ratio, has_intercept, standardize)

    rows = _rows(inputs, formula, family)
    if formula is not None and isinstance(groups, str):
        groups = inputs.y[groups]  # the formula's frame
    with working_on(rows):
        folds = _folds(cv, rows, groups, family)
        placed, device = place(rows, device)
        objective = _with_unpenalized(objective, unpenalized, placed, device)
        solution = _solve(objective, rows, folds, alphas, placed=placed, device=device, progress=progress)
    _warn_if_still_falling(solution.fold_errors)
    return _as_path(solution, _FitAt(objective, rows.kept(), formula, solution.units.cpu(), str(device)))


class _Solution(NamedTuple):
    alphas: torch.Tensor
    prior_scales: torch.Tensor  # that amount to each alpha
    sites: Sites  # on all the rows, with a row for each alpha
    units: torch.Tensor  # of the columns
    fold_errors: np.ndarray  # (alpha, fold)


def _solve(
    objective: Objective,
    rows: Rows,
    folds: list[Fold],
    alphas: int | np.ndarray,
    *,
    placed: Rows,
    device: torch.device,
    progress: bool,
) -> _Solution:
    """On all the rows, and then in each fold. `placed` are the same rows, for work on `device`."""
    each = problems(objective, placed, folds, device)
    whole = next(each)
    grid = _grid(objective, whole, rows, alphas) if isinstance(alphas, int) else whole.gradient.new_tensor(alphas)
    penalties = _penalties(objective, grid, rows)
    errors = []
    with Progress(progress) as bar:
        bar.stage("Solving at each penalty, in each fold", len(grid) * (1 + len(folds)))
        sites = whole.solve(penalties, TIGHT, bar.tick)
        for problem, (train, test) in zip(each, folds, strict=True):
            found = problem.solve(_penalties(objective, grid, rows.take(train)), ENOUGH_TO_VALIDATE, bar.tick)
            errors.append(mean_deviance(placed.take(test).counted(), objective.family, moved(found, device)).tolist())
    fold_errors = np.reshape(errors, (len(folds), len(grid))).T
    return _Solution(grid, objective.scale_of(penalties), sites, whole.units, fold_errors)


def _warn_if_still_falling(fold_errors: np.ndarray) -> None:
    if not fold_errors.size:
        return
    curve = fold_errors.mean(1)
    if len(curve) > 2 and curve.argmin() == len(curve) - 1 and curve[-1] < STILL_FALLING * curve[-2]:
        warn("The validation error is still falling at the smallest alpha; pass alphas= that go lower.")


def _as_path(solution: _Solution, fit_at: "_FitAt") -> Path:
    index = pd.Index(solution.alphas.tolist(), name="alpha")
    return Path(
        alphas=index.to_numpy(copy=True),
        prior_scales=solution.prior_scales.cpu().numpy(),
        coefs=pd.DataFrame(solution.sites["coef"].cpu().numpy(), index, pd.Index(fit_at.rows.names, name="feature")),
        intercepts=solution.sites["intercept"].cpu().numpy(),
        fold_errors=solution.fold_errors,
        error_name="mean squared error" if fit_at.objective.family.least_squares else "mean deviance",
        fit_at=fit_at,
    )


def _refuse_learned_scales(formula: "Formula | None") -> None:
    if formula is not None and (formula.groups or formula.has_smooths):
        raise ValueError(
            "A path has one penalty for all its columns, but group effects and smooths each have a scale of their "
            "own. Use pr.fit, where prior=pr.Laplace(scale='learn') shrinks the other columns."
        )


def _rows(inputs: Inputs, formula: "Formula | None", family: Family) -> Rows:
    if is_stream(inputs.X):
        raise TypeError("A path needs its rows in memory, not a source of blocks.")
    rows = inputs.rows(formula, family, Settings())
    Settings().check_size(rows, family)
    if not rows.names:
        raise ValueError("A path needs at least one column.")
    return rows


def _folds(cv: Any, rows: Rows, groups: Data, family: Family) -> list[Fold]:
    folds = make_folds(cv, rows, groups, stratify=family.takes_labels)
    if not all(rows.take(part).observations for fold in folds for part in fold):
        raise ValueError("A fold has no rows of positive weight to train or to validate on; use fewer folds.")
    return folds


def _l1_ratio(prior: str, given: float | None) -> float:
    if not isinstance(prior, str) or prior not in L1_RATIOS:
        raise ValueError(f"A path's prior is one of {listing(L1_RATIOS)}, not {prior!r}.")
    if given is None:
        return L1_RATIOS[prior]
    if prior == "normal":
        raise ValueError("l1_ratio mixes Ridge into the LASSO, so it goes with prior='laplace', which is the default.")
    if not isinstance(given, Real) or not 0 < given <= 1:
        raise ValueError(
            f"l1_ratio must be a number above 0 and up to 1, not {given!r}. For Ridge, pass prior='normal'."
        )
    return float(given)


def _with_unpenalized(objective: Objective, given: str | Iterable[Any], rows: Rows, device: torch.device) -> Objective:
    if not isinstance(given, Iterable):
        raise TypeError(f"unpenalized must be a list of the names of columns or terms, not {given!r}.")
    names = known_names([given] if isinstance(given, str) else list(given), rows.table, "unpenalized")
    if not names:
        return objective
    columns = tuple(sorted({column for name in names for column in rows.table.columns_by_name[name]}))
    if len(columns) == len(rows.names):
        raise ValueError("unpenalized names every column, which leaves no path; use pr.fit with prior=pr.Flat().")
    span = Moments.of(rows, device).of_columns(list(columns)).span(objective.has_intercept)
    if aliased := [rows.names[column] for column in compress(columns, span.aliased.tolist())]:
        raise ValueError(
            f"The unpenalized columns {listing(aliased)} are constant, duplicates or combinations of each other, so "
            "they have no unique coefficients. Drop some, or let them be penalised."
        )
    return replace(objective, unpenalized=tuple(names), unpenalized_columns=columns)


def _without_parameters(family: Family) -> Family:
    if family in (Gaussian(), Gaussian(sigma=1.0)):
        return Gaussian(sigma=1.0)
    if family.settings or family.has_cutpoints or family.has_predictor_per_class:
        raise ValueError(f"A path's family is 'gaussian', 'bernoulli', 'binomial' or 'poisson', not {family}.")
    return family


def _checked_alphas(alphas: Data) -> int | np.ndarray:
    if alphas is None or (isinstance(alphas, Integral) and int(alphas) > 0):
        return int(alphas or ALPHAS)
    values = np.unique(numbers(alphas, "alphas"))[::-1].copy()
    if not (len(values) and (values > 0).all() and np.isfinite(values).all()):
        raise ValueError(f"alphas must be a count, or positive and finite penalties, not {alphas!r}.")
    return values


def _penalties(objective: Objective, alphas: torch.Tensor, rows: Rows) -> torch.Tensor:
    """scikit-learn's Lasso sets alpha against the mean loss, and its Ridge against the sum."""
    return alphas * rows.observations if objective.l1_ratio else alphas


def _grid(objective: Objective, problem: Problem, rows: Rows, count: int) -> torch.Tensor:
    """From where every coefficient is zero, or nearly, down to where the penalty hardly matters."""
    if objective.l1_ratio:
        first_entry = float(problem.gradient.abs().max()) / (rows.observations * objective.l1_ratio)
        largest = first_entry * CLEAR_OF_ROUNDING or 1.0
        smallest = largest * LASSO_RANGE
    else:
        diagonal = problem.hessian_diagonal
        sizes = diagonal[diagonal > EMPTY_COLUMN * diagonal.max()].tolist() or [1.0]
        largest = RIDGE_ABOVE * sum(sizes)
        smallest = RIDGE_BELOW * min(sizes)
    return problem.gradient.new_tensor(np.geomspace(largest, smallest, count))


@dataclass(frozen=True, eq=False)
class _FitAt:
    """The MAP on all the rows, at any alpha."""

    objective: Objective
    rows: Rows
    formula: "Formula | None"
    units: torch.Tensor
    device: str

    def __call__(self, alpha: float) -> Fit:
        if not 0 < alpha < np.inf:
            raise ValueError(f"alpha must be positive and finite, not {alpha!r}.")
        self.rows.require_unchanged()
        penalty = float(_penalties(self.objective, self.units.new_tensor(alpha), self.rows))
        spec = replace(self.objective.specification(penalty, self.units), formula=self.formula)
        return fit_rows(spec, self.rows, "delta", Settings(progress=False), self.device)
