"""A path for Gaussian rows. Their log likelihood is its own quadratic expansion, so each solve is one step.

Unpenalised columns are regressed out of the others and of y beforehand, as centring does for the intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_regression.data.moments import ROUNDING
from pyro_regression.linalg.lasso import TOLERANCE, Lasso
from pyro_regression.linalg.quadratic import Quadratic
from pyro_regression.model import Sites
from pyro_regression.penalized.problems import Objective


@dataclass(frozen=True)
class LeastSquares:
    objective: Objective
    centre: Tensor  # of X and y
    units: Tensor
    regression: Tensor  # (unpenalised column, X and y)
    gradient: Tensor
    quadratic: Quadratic

    @classmethod
    def of_gram(cls, objective: Objective, gram: Tensor, shift: Tensor) -> Self:
        """From the Gram matrix of the weighted rows of [1, X − shift, y − shift]."""
        count = gram[0, 0]
        drift = gram[0, 1:] / count
        move = drift if objective.has_intercept else -shift
        half = torch.outer(move, count * (move / 2 - drift))
        centred = gram[1:, 1:] + half + half.T
        units, factors = _units(objective, centred.diagonal(), gram.diagonal()[1:], shift + move, count)

        products = centred[list(objective.unpenalized_columns)]
        regression = _regression(objective, products, factors)
        left = centred.addmm(products.T, regression, alpha=-1)
        factors = _unexplained(factors, left.diagonal(), centred.diagonal())
        quadratic = Quadratic(left[:-1, :-1] * factors * factors[:, None])
        return cls(objective, shift + move, units, regression, left[-1, :-1] * factors, quadratic)

    @classmethod
    def of_rows(cls, objective: Objective, rows: Tensor, shift: Tensor) -> Self:
        """From those rows themselves, where they are few."""
        ones, columns = rows[:, :1], rows[:, 1:]
        count = ones.square().sum()
        move = ones[:, 0] @ columns / count if objective.has_intercept else -shift
        centred = columns - ones * move
        squares = centred.square().sum(0)
        units, factors = _units(objective, squares, columns.square().sum(0), shift + move, count)

        unpenalized = centred[:, list(objective.unpenalized_columns)]
        regression = _regression(objective, unpenalized.T @ centred, factors)
        left = centred.addmm(unpenalized, regression, alpha=-1)
        X = left[:, :-1] * _unexplained(factors, left.square().sum(0), squares)
        quadratic = Quadratic.of(X, torch.zeros_like(factors))
        quadratic.rank = min(quadratic.rank, len(rows) - int(objective.has_intercept) - len(regression))
        return cls(objective, shift + move, units, regression, left[:, -1] @ X, quadratic)

    @property
    def hessian_diagonal(self) -> Tensor:
        return self.quadratic.diagonal

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Sites:
        with torch.inference_mode():
            if self.objective.l1_ratio:
                beta = self._with_l1(penalties, tolerance, tick)
            else:
                beta = self.quadratic.ridge(self.gradient, penalties)
        coef = beta / self.units
        coef[:, list(self.objective.unpenalized_columns)] = self.regression[:, -1] - coef @ self.regression[:, :-1].T
        return {"intercept": self.centre[-1] - coef @ self.centre[:-1], "coef": coef}

    def _with_l1(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> Tensor:
        """Between its knots a path is about linear in the penalty, so a solve starts from a line through the last two.

        A LASSO's rounds end at the exact solution, whatever the tolerance.
        """
        zeros, share = torch.zeros_like(self.gradient), self.objective.l1_ratio
        lasso = Lasso(self.quadratic, self.gradient, zeros, unpenalised=zeros.bool())
        tolerance = TOLERANCE if share == 1 else tolerance / 10
        trend, last_penalty, ridge = zeros, torch.inf, 0.0
        solutions: list[Tensor] = []
        for penalty in penalties.tolist():
            last_residual = lasso.residual
            expected = last_residual.add(trend, alpha=penalty - last_penalty) if solutions else None
            if share < 1:
                lasso.add_ridge((1 - share) * penalty - ridge)
                ridge = (1 - share) * penalty
            solutions.append(lasso.solve(torch.full_like(zeros, share * penalty), expected, tolerance))
            trend = (lasso.residual - last_residual) / (penalty - last_penalty)
            last_penalty = penalty
            tick()
        return torch.stack(solutions)


def _units(
    objective: Objective, squares: Tensor, before: Tensor, centre: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """Each column's unit, and what to multiply it by: zero if centring left nothing of the squares `before` it."""
    varies = (squares > (ROUNDING * before).maximum(count * (ROUNDING * centre) ** 2))[:-1]
    units = torch.where(varies & objective.standardize, (squares[:-1] / count).sqrt(), 1)
    return units, torch.where(varies, 1 / units, 0)


def _regression(objective: Objective, products: Tensor, factors: Tensor) -> Tensor:
    """From the unpenalised columns' products with all. In a fold they may be constant, or depend on each other."""
    at = list(objective.unpenalized_columns)
    scales = products[:, at].diagonal().rsqrt().where(factors[at] > 0, 0)[:, None]
    return scales * torch.linalg.pinv(products[:, at] * scales * scales.T, hermitian=True) @ (scales * products)


def _unexplained(factors: Tensor, squares: Tensor, before: Tensor) -> Tensor:
    """With zero for each column that the unpenalised ones leave nothing of, as for those themselves."""
    return factors.where((squares > ROUNDING**0.75 * before)[:-1], 0)
