"""The MAP over a sequence of penalties, each solve starting from the last.

The objective is −log likelihood + penalty · Σ |β| under a Laplace prior, or + penalty / 2 · Σ β² under a
Normal, where β is each coefficient times its column's unit. Gaussian rows have sigma 1.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from pyro_regression.alerts import ConvergenceWarning, warn
from pyro_regression.data import Moments, Rows
from pyro_regression.data.moments import ROUNDING
from pyro_regression.families import Family
from pyro_regression.guides import Delta
from pyro_regression.inference.ascent import EXACT, Ledger, ascend
from pyro_regression.inference.identifiability import runs_away
from pyro_regression.inference.lasso import Lasso
from pyro_regression.inference.optimum import MOST_STEPS
from pyro_regression.inference.quadratic import Quadratic
from pyro_regression.inference.start import cold_start
from pyro_regression.inference.target import Target
from pyro_regression.model import build_model
from pyro_regression.numerics import moved
from pyro_regression.priors import Flat, Prior


class Problem(Protocol):
    units: Tensor  # per column: its spread if the columns are standardised, or else 1
    slope: Tensor  # of the log likelihood by β, where all are zero
    curvature: Tensor  # its negated second derivative by each β there

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> dict[str, Tensor]:
        """The sites `intercept` and `coef`, with a row for each of the falling `penalties`."""


def scale_of(kind: type[Prior], penalty: Tensor) -> Tensor:
    """The scale of the prior on β that amounts to this penalty."""
    return 1 / penalty if kind.kink else penalty.rsqrt()


class LeastSquares:
    """Gaussian rows. Their log likelihood is its own quadratic expansion, so each solve is the runner's one step."""

    def __init__(
        self, sums: Tensor, is_gram: bool, shift: Tensor, kind: type[Prior], centred: bool, standardize: bool
    ) -> None:
        """`sums` is the weighted rows of [1, X − shift, y − shift], or their Gram matrix."""
        ones = sums[0] if is_gram else sums[:, 0] @ sums
        count, drift = ones[0], ones[1:] / ones[0]
        self.kind, self.centre = kind, (shift + drift) * centred
        move = self.centre - shift
        if is_gram:
            half = torch.outer(move, count * (move / 2 - drift))
            gram = sums[1:, 1:] + half + half.T
            squares, before, slope = gram.diagonal()[:-1], sums.diagonal()[1:-1], gram[-1, :-1]
        else:
            rows = sums[:, 1:] - sums[:, :1] * move
            squares, before, slope = rows.square().sum(0)[:-1], sums.square().sum(0)[1:-1], rows[:, -1] @ rows[:, :-1]
        varies = squares > (ROUNDING * before).maximum(count * (ROUNDING * self.centre[:-1]) ** 2)
        self.units = torch.where(varies & standardize, (squares / count).sqrt(), 1)
        factor = varies / self.units
        self.slope, self.curvature = slope * factor, squares * factor**2
        if is_gram:
            self.quadratic = Quadratic(gram[:-1, :-1] * factor * factor[:, None])
        else:
            self.quadratic = Quadratic.of(rows[:, :-1] * factor, torch.zeros_like(factor))
            self.quadratic.rank = min(self.quadratic.rank, len(rows) - centred)

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> dict[str, Tensor]:
        with torch.inference_mode():
            beta = self._lasso(penalties, tick) if self.kind.kink else self.quadratic.ridge(self.slope, penalties)
        coef = beta / self.units
        return {"intercept": self.centre[-1] - coef @ self.centre[:-1], "coef": coef}

    def _lasso(self, penalties: Tensor, tick: Callable[[], object]) -> Tensor:
        zeros = torch.zeros_like(self.slope)
        lasso, trend, last = Lasso(self.quadratic, self.slope, zeros, zeros > 0), zeros, torch.inf
        solutions: list[Tensor] = []
        for penalty in penalties.tolist():
            # Between its corners, a path is linear in the penalty.
            pull, expected = lasso.pull, lasso.pull.add(trend, alpha=penalty - last) if solutions else None
            solutions.append(lasso.solve(torch.full_like(zeros, penalty), expected))
            trend, last = (lasso.pull - pull) / (penalty - last), penalty
            tick()
        return torch.stack(solutions)


class Generalised:
    """Any family without free parameters: the runner's own steps at each penalty."""

    def __init__(
        self, rows: Rows, moments: Moments, family: Family, kind: type[Prior], centred: bool, standardize: bool
    ) -> None:
        spread = moments.spread(centred)[:-1]
        self.kind, self.units = kind, spread if standardize else torch.ones_like(spread)
        prior, intercept = kind(scale=1 / self.units), Flat() if centred else None  # type: ignore[call-arg]
        model = build_model(rows, moments, family, prior, intercept, centred, None, torch.float64)
        self.target = Target(moved(model, spread.device), rows, moments)

        pinned = self.target.rescaled(1e-10 * float((self.units / spread).min()) / moments.count)
        null = ascend(pinned, Delta, cold_start(pinned), Ledger(MOST_STEPS), EXACT)
        if runs_away(pinned, null):
            raise ValueError(
                "The rows of a fit, or of one of its folds, have only one class or no events. "
                "Shuffle or stratify the folds, or use fewer."
            )
        self.start, first = null.estimate, self.target.first
        rows_only, _ = self.target.expand_parts(self.start.loc, None)
        per_beta = 1 / (model.coordinates.unit[first:].to(spread) * self.units)
        self.slope = rows_only.gradient[first:] * per_beta
        self.curvature = rows_only.curvature.linear_diagonal()[first:] * per_beta**2

    def solve(self, penalties: Tensor, tolerance: float, tick: Callable[[], object]) -> dict[str, Tensor]:
        estimate, points, failures = self.start._replace(curvature=cold_start(self.target).curvature), [], 0
        for scale in scale_of(self.kind, penalties).tolist():
            found = ascend(self.target.rescaled(scale), Delta, estimate, Ledger(MOST_STEPS), tolerance)
            estimate, failures = found.estimate, failures + (not found.converged)
            points.append(estimate.loc)
            tick()
        if failures:
            warn(
                f"The fit did not converge at {failures} of the penalties; leave out the smallest.", ConvergenceWarning
            )
        return {"intercept": torch.zeros_like(penalties)} | self.target.coordinates.sites(torch.stack(points))
