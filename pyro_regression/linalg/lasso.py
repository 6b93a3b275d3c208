"""Minimise a convex quadratic plus an L1 penalty, with exact zeros.

    x* = argmin  ½ Δᵀ P Δ − gradientᵀ Δ + Σⱼ penaltyⱼ · |xⱼ|,      Δ = x − start

x is optimal when the residual r = gradient − P Δ has rⱼ = penaltyⱼ · sign(xⱼ) wherever xⱼ ≠ 0, and |rⱼ| ≤ penaltyⱼ
elsewhere. With the signs of the non-zero entries held, that is a linear system. This is an active-set method in the
manner of Osborne, Presnell and Turlach (2000), which lets many entries in at once.

Each round is some fifty small operations and four decisions, so callers bring the problem to the CPU.
"""

import torch
from torch import Tensor

from pyro_regression.linalg.quadratic import TINY, PartialInverse, Quadratic

TOLERANCE = 1e-10  # on the optimality conditions, relative to the penalty
ROUNDING = 1e-14  # in the residual, relative to the terms that it is the difference of
# A problem with a minimum needs far fewer rounds. One without, as heavy-tailed rows can make, would go on.
SPARE_ROUNDS, ROUNDS_PER_ENTRY = 50, 5
FIRST_ENTRANTS = 8  # into an empty active set. After that a round may double it
ENTRIES_PER_ROUND = 30  # an inverse costs a round for every so many entries


class Lasso:
    """Each round lets in the entries that most break their condition, solves the system, and drops the entries that
    would change sign. Each call of `solve` goes on from the last, so a path of penalties is cheap.
    """

    def __init__(self, quadratic: Quadratic, gradient: Tensor, start: Tensor, unpenalised: Tensor) -> None:
        self.quadratic = quadratic
        self.gradient = gradient
        self.start = start
        self.unpenalised = unpenalised
        self.norms = quadratic.diagonal.sqrt().clamp(min=TINY)
        self.rounding = ROUNDING * self.norms * ((gradient / self.norms).abs().max() + self.norms @ start.abs())
        self.x = start
        self.residual = gradient
        self.inverse = PartialInverse(quadratic).reset(self._active().nonzero()[:, 0])
        self.rounds = 0  # since the inverse was last exact

    def add_ridge(self, change: float) -> None:
        """To P's diagonal, which must not grow once an entry is active.

        The old inverse then still gives steps that gain, but they take more rounds. It is made anew as soon as those
        have cost as much as that does.
        """
        self.quadratic.add_ridge(change)
        self.residual = self.residual.sub(self.x - self.start, alpha=change)
        if self.rounds * ENTRIES_PER_ROUND >= self.inverse.count:
            self.inverse.reset(self._active().nonzero()[:, 0])
            self.rounds = 0

    def solve(self, penalty: Tensor, expected_residual: Tensor | None = None, tolerance: float = TOLERANCE) -> Tensor:
        """A guess of the residual at the solution, such as a path can make, saves a round."""
        slack = self.rounding.add(penalty, alpha=tolerance)

        def worst_violation(x: Tensor, residual: Tensor) -> Tensor:
            violations = torch.where(x != 0, (residual - penalty * x.sign()).abs(), residual.abs() - penalty)
            return (violations - slack).max()

        is_cautious = False
        worst = worst_violation(self.x, self.residual)
        for _ in range(SPARE_ROUNDS + ROUNDS_PER_ENTRY * len(self.x)):
            if not worst > 0:
                break
            self.rounds += 1
            active = self._active()
            guess = self.residual if expected_residual is None else expected_residual
            entering = self._entering((guess.abs() - penalty - slack).masked_fill_(active, 0), is_cautious)
            x = self._round(entering, torch.where(active, self.x, guess).sign(), penalty, is_cautious)

            residual = self.gradient - self.quadratic.times(x - self.start)
            step = x - self.x
            gain = (step * (residual + self.residual) / 2 - penalty * (x.abs() - self.x.abs())).sum()
            noise = self.rounding @ step.abs()
            remaining = worst_violation(x, residual)
            if gain > noise or (gain >= -noise and remaining < worst / 2):
                self.x, self.residual = x, residual
                worst = remaining
                is_cautious = False
            else:
                # A bold round can lose, and updates gather rounding. A cautious one that gains nothing is the end.
                self.inverse.reset(active.nonzero()[:, 0])
                if is_cautious:
                    break
                is_cautious = True
            expected_residual = None
        return self.x

    def solve_active(self, right: Tensor) -> Tensor:
        """P⁻¹ · right within the entries that are free to move, and zero elsewhere."""
        entries = self.inverse.entries
        return torch.zeros_like(right).index_add_(0, entries, self.inverse.solve(right[entries].T).T)

    def _active(self) -> Tensor:
        return (self.x != 0) | self.unpenalised

    def _entering(self, violations: Tensor, is_cautious: bool) -> Tensor:
        candidates = (violations > 0).nonzero()[:, 0]
        count = self.inverse.count
        most = 1 if is_cautious else max(min(max(count, FIRST_ENTRANTS), self.quadratic.rank - count), 1)
        if len(candidates) <= most:
            return candidates
        return candidates[(violations / self.norms)[candidates].topk(most).indices]

    def _round(self, entering: Tensor, signs: Tensor, penalty: Tensor, is_cautious: bool) -> Tensor:
        """The minimum over the active and entering entries with these signs, less those that cannot keep theirs."""
        inverse = self.inverse
        if len(entering) and not inverse.add(entering):
            is_cautious = True  # the step is then long, and must end where the first entry reaches zero
        entries = inverse.entries
        signs = signs.masked_fill_(self.unpenalised, 0)[entries]
        here = self.x[entries] * inverse.live
        goal = here + inverse.solve(self.residual[entries] - penalty[entries] * signs)
        while (crossing := (goal * signs <= 0) & (signs != 0) & inverse.live).any():
            if is_cautious:
                fractions = torch.where(crossing, (here / (here - goal)).nan_to_num(0), torch.inf)
                here = here.lerp(goal, fractions.min())
                crossing = fractions <= fractions.min()
            goal = inverse.remove(crossing.nonzero()[:, 0], goal)
        return torch.zeros_like(self.x).index_add_(0, entries, goal)
