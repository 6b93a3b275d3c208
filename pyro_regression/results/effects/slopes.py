"""The average derivative of the mean response, through whatever the formula makes of a variable.

Each row's design is moved along its own derivative, to either side, and the two means are subtracted. That derivative
is the smaller of the forward and the backward difference, or zero where their signs differ: the minmod limiter of Roe
(1986). A jump lies on one side only, so a term such as I(x > 3) adds nothing, as in the derivative almost everywhere.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_regression.data import Rows
from pyro_regression.data.tables import is_numeric
from pyro_regression.hardware import CPU
from pyro_regression.results.effects.averages import Population, check_table_arguments

STEP = 1e-5  # of the variable's spread or, as log(x) needs, of its own size if that is less
SMALLEST = 1e-6  # of the spread: a size below which rounding would swamp the step


def slope(population: Population, x: str, *, prob: float, threshold: float | None) -> pd.DataFrame:
    check_table_arguments(prob, threshold)
    variables = population.variables
    if variables.is_factor(x) or not is_numeric(variables.column(x)):
        raise ValueError(f"The model takes {x!r} as levels, which have no slope. Use contrast({x!r}).")
    values = variables.column(x).to_numpy(float, na_value=np.nan)
    steps = _steps(values)
    have_moved: list[bool] = []  # each chunk's rows

    def scenarios(chunk: slice) -> list[tuple[Rows, np.ndarray | float]]:
        own, step = values[chunk], steps[chunk]
        here = population.rows(chunk, x, own)
        try:
            above, below = population.rows(chunk, x, own + step), population.rows(chunk, x, own - step)
        except ValueError as error:
            raise ValueError(f"The slope needs the formula on both sides of each value of {x!r}. {error}") from error
        sides = _to_either_side(here, above, below)
        have_moved.append(not all(map(torch.equal, *map(_inputs, sides))))
        return [(rows, 1 / (2 * step)) for rows in sides]

    effects = population.effects(scenarios, 2, lambda averages: averages[:1] - averages[1:])
    if not any(have_moved):
        raise ValueError(f"In these rows the formula changes with {x!r} only in jumps, if at all. Use contrast({x!r}).")
    names = None if population.subgroups.keys.shape[1] else pd.Index([x], name="slope")
    return population.table(effects, names, prob, threshold or 0.0)


def _steps(values: np.ndarray) -> np.ndarray:
    """For each row, a step that its value takes without rounding."""
    deviations = np.abs(values - np.median(values))
    spread = float(np.median(deviations) or deviations.mean() or abs(values[0]) or 1)
    sizes = np.where(values == 0, spread, np.abs(values).clip(SMALLEST * spread, spread))
    return (values + STEP * sizes) - values


def _to_either_side(here: Rows, above: Rows, below: Rows) -> list[Rows]:
    X, X_above, X_below = (rows.block(CPU).X for rows in (here, above, below))
    change = _minmod(X_above - X, X - X_below)
    sides = [replace(here, table=replace(here.table, source=X + sign * change)) for sign in (1, -1)]
    if (offset := here.vectors.get("offset")) is None:
        return sides
    change = _minmod(above.vectors["offset"] - offset, offset - below.vectors["offset"])
    return [
        replace(rows, vectors=rows.vectors | {"offset": offset + sign * change})
        for rows, sign in zip(sides, (1, -1), strict=True)
    ]


def _inputs(rows: Rows) -> list[Tensor]:
    return [rows.table.source, *rows.vectors.values()]


def _minmod(forward: Tensor, backward: Tensor) -> Tensor:
    return torch.clamp(forward, backward.clamp(max=0), backward.clamp(min=0))
