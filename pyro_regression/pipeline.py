"""The steps that every public call shares: read the data, place them, and run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pyro_regression.alerts import caller_scope
from pyro_regression.data import Data, Moments, Rows, read_rows
from pyro_regression.data.inputs import Missing
from pyro_regression.data.tables import as_table
from pyro_regression.families import Family
from pyro_regression.guides import make_guide
from pyro_regression.hardware import CPU, choose_device, has_room, workspace
from pyro_regression.inference import Settings, train
from pyro_regression.model import InterceptPrior, Model, PriorSpec, build_model
from pyro_regression.results import Fit, Sample

if TYPE_CHECKING:
    from pyro_regression.data.formula import Formula


def formula_of(X: Data, y: Data, fit_intercept: bool, per_row: dict[str, Data]) -> "Formula | None":
    if not isinstance(X, str):
        return None
    from pyro_regression.data.formula import Formula  # formulaic is slow to import

    return Formula.of(X, y, fit_intercept, caller_scope(), **per_row)


@contextmanager
def reading(formula: "Formula | None", X: Data, y: Data, missing: Missing, per_row: dict[str, Data]) -> Iterator[Rows]:
    """The checked rows, under the settings of torch that work on them needs."""
    with workspace(0):
        if formula is None:
            rows = read_rows(as_table(X), y, missing, **per_row)
        else:
            rows = formula.training_rows(y if isinstance(X, str) else X, missing, **per_row)
        with workspace(len(rows) * len(rows.names)):
            yield rows


def place(rows: Rows, device: str | torch.device) -> tuple[Rows, torch.device]:
    """The rows as the runner should read them, and its device."""
    numbers = len(rows) * len(rows.names)
    device = choose_device(device, rows.table.device, numbers)
    return rows.resident(device) if has_room(device, numbers) else rows, device


def fit_rows(
    rows: Rows,
    formula: "Formula | None",
    family: Family,
    prior: PriorSpec,
    intercept_prior: InterceptPrior,
    fit_intercept: bool,
    guide: str,
    settings: Settings,
    device: str | torch.device = "auto",
    dtype: torch.dtype = torch.float64,
) -> Fit:
    distinct = rows.distinct()
    placed, device = place(distinct, device)
    moments = Moments.of(placed, device)
    model = build_model(distinct, moments, family, prior, intercept_prior, fit_intercept, formula, dtype)
    return run(model, make_guide(model, guide), rows, placed, moments, settings)


def run(model: Model, guide: Callable[..., Any], rows: Rows, placed: Rows, moments: Moments, settings: Settings) -> Fit:
    draws, estimates, losses, diagnostics = train(model, guide, placed, moments, settings)
    sites, means = ({name: site.cpu().numpy() for name, site in group.items()} for group in (draws, estimates))
    sample = Sample(len(rows), rows.dropped, rows.labels)
    seed = settings.generator(CPU).initial_seed() ^ 2  # not the stream that made the posterior's draws
    return Fit(model, guide, np.array(losses), diagnostics, sites, means, sample, seed, rows)
