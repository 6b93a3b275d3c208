"""`s(x)`: a penalised spline, written as a line and columns whose coefficients are independent Normals.

A natural cubic spline through the knots κ is  f(x) = line + Σᵢ δᵢ |x − κᵢ|³,  with δ orthogonal to every line. Its
roughness ∫ f″² is proportional to δᵀ E δ, where Eᵢⱼ = |κᵢ − κⱼ|³. Keeping E's leading eigenvectors gives the best basis
of its size (the thin plate regression spline of Wood 2003), and dividing each by the root of its eigenvalue makes the
roughness the sum of the squared coefficients.

The line that the training rows see in those columns is taken out of them. They are then scaled together so that their
squares sum to 1 in an average row: the coefficients' sd is the typical distance of the curve from a line.
"""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from pyro_regression.alerts import listing
from pyro_regression.data.formula.levels import Categories, without_c
from pyro_regression.data.labels import tidy
from pyro_regression.data.tables import is_numeric, kind_of

BASIS_SIZE = 10  # with the constant and the line, as in mgcv
SMALLEST_BASIS = 3
FEWEST_KNOTS, KNOTS_PER_COLUMN = 200, 4  # unless x has fewer distinct values
LINE = "line"


class Smooth(dict[str, np.ndarray]):
    """The columns by name."""

    penalized: dict[str, list[str]]  # the names of those under each scale, by what tells that scale from the others


@stateful_transform
def smooth(x: Any, *more: Any, k: int = BASIS_SIZE, by: Any = None, _state: dict[str, Any], **others: Any) -> Smooth:
    if more or others:
        raise ValueError("s takes one variable, and then only k= and by=. For bs='re', write (1 | g).")
    if not isinstance(k, Integral) or k < SMALLEST_BASIS:
        raise ValueError(f"k must be a whole number from {SMALLEST_BASIS} up, not {k!r}.")
    if not is_numeric(pd.Series(x)):
        raise ValueError("s takes numbers. For a factor, write (1 | g) or pass it as by=.")
    x = np.asarray(x, float)
    if not _state:
        _state |= _basis(x[np.isfinite(x)], int(k))
        _state["levels"] = _levels(by)
    curves = _evaluated(x, _state["knots"], _state["values"])
    columns = {LINE: x - _state["mean"]} | {str(number): curve for number, curve in enumerate(curves.T, 1)}
    penalized = list(columns)[1:]

    result = Smooth()
    if _state["levels"] is None:
        result |= columns if by is None else {name: each * by for name, each in ({"constant": 1} | columns).items()}
        result.penalized = {"": penalized}
        return result
    result.penalized = {}
    for level, is_member in _indicators(by, _state["levels"]).items():
        result |= {f"{level}: {name}": column * is_member for name, column in columns.items()}
        result.penalized[f"[{level}]"] = [f"{level}: {name}" for name in penalized]
    return result


def _basis(x: np.ndarray, size: int) -> dict[str, Any]:
    """The knots, and the columns' values at them."""
    distinct = np.unique(x)
    if len(distinct) < SMALLEST_BASIS:
        raise ValueError(f"a curve needs at least {SMALLEST_BASIS} distinct values, but there are {len(distinct)}.")
    count = min(len(distinct), max(FEWEST_KNOTS, KNOTS_PER_COLUMN * size))
    knots = distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]
    unit_knots = (knots - knots[0]) / (knots[-1] - knots[0])

    beside_lines = np.linalg.qr(np.vander(unit_knots, 2), mode="complete").Q[:, 2:]
    cubes = np.abs(unit_knots[:, None] - unit_knots) ** 3 @ beside_lines
    roughness, directions = np.linalg.eigh(beside_lines.T @ cubes)
    kept = np.flatnonzero(roughness > np.finfo(float).eps * count * roughness[-1])[::-1][: size - 2]
    values = cubes @ directions[:, kept] / np.sqrt(roughness[kept])

    curves, centred = _evaluated(x, knots, values), x - x.mean()
    means, slopes = curves.mean(0), centred @ curves / (centred @ centred)
    values -= means + np.outer(knots - x.mean(), slopes)
    values *= np.sign(values[0])  # an eigenvector's sign is arbitrary
    mean_square = (curves.var(0) - slopes**2 * centred.var()).sum()
    return {"knots": knots, "values": values / np.sqrt(mean_square), "mean": x.mean()}


def _evaluated(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(row, column). Beyond the outer knots, each column goes on as a line."""
    from scipy.interpolate import CubicSpline  # slow to import, so only where it is used

    spline = CubicSpline(knots, values, bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    curves, is_outside = spline(inside), x != inside
    curves[is_outside] += spline(inside[is_outside], 1) * (x - inside)[is_outside, None]
    return curves


def _levels(by: Any) -> list[Any] | None:
    """None, unless `by` is a factor."""
    if by is None:
        return None
    column = pd.Series(without_c(by))
    if is_numeric(column) and kind_of(column) != "boolean" and not isinstance(by, Categories):
        return None
    return list(map(tidy, pd.Categorical(column).remove_unused_categories().categories))


def _indicators(by: Any, levels: list[Any]) -> dict[Any, np.ndarray]:
    codes, found = pd.factorize(pd.Series(without_c(by)))
    if unseen := [tidy(level) for level in found if level not in levels]:
        raise ValueError(f"by= has the level {listing(unseen)}, but the fit knows only {listing(levels)}.")
    positions = np.array([levels.index(level) for level in found] + [-1])[codes]
    return {level: np.where(codes < 0, np.nan, positions == at) for at, level in enumerate(levels)}
