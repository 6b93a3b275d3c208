"""Minimise a convex quadratic plus an L1 penalty, with exact zeros."""

import torch
from torch import Tensor

from pyro_regression.inference.quadratic import PartialInverse, Quadratic

TOLERANCE = 1e-10  # on the optimality conditions, relative to the penalty


class Lasso:
    """The x that minimises ½ Δᵀ P Δ − slopeᵀ Δ + Σ penalty · |x|, where Δ = x − start.

    An active-set method. With the signs of the non-zero entries held, the problem is a linear system.
    Each round lets in the entries that would most like to leave zero, solves that system, and drops those
    that would change sign. Each call of `solve` goes on from the last, so a path of penalties is cheap.
    """

    def __init__(self, quadratic: Quadratic, slope: Tensor, start: Tensor, unpenalised: Tensor) -> None:
        self.quadratic, self.slope, self.start, self.unpenalised = quadratic, slope, start, unpenalised
        self.norms = quadratic.diagonal.sqrt().clamp(min=1e-100)
        # The error that rounding alone leaves in the gradient.
        self.rounding = self.norms * (1e-14 * ((slope / self.norms).abs().max() + self.norms @ start.abs()))
        self.x, self.pull = start, slope  # the pull is the quadratic's negated gradient at x
        self.inverse = PartialInverse(quadratic).reset(self._active().nonzero()[:, 0])

    def solve(self, penalty: Tensor, expected_pull: Tensor | None = None) -> Tensor:
        """A guess of the pull at the solution, such as a path can make, saves a round."""
        slack, cautious = self.rounding.add(penalty, alpha=TOLERANCE), False

        def excess_at(x: Tensor, pull: Tensor) -> Tensor:
            """By how much each entry breaks its optimality condition."""
            return torch.where(x != 0, (pull - penalty * x.sign()).abs(), pull.abs() - penalty) - slack

        excess = excess_at(self.x, self.pull)
        while (worst := excess.max()) > 0:
            active, guess = self._active(), self.pull if expected_pull is None else expected_pull
            entering = self._entering((guess.abs() - penalty - slack).masked_fill_(active, 0), cautious)
            x = self._round(entering, torch.where(active, self.x, guess).sign(), penalty, cautious)

            pull, step = self.slope - self.quadratic.times(x - self.start), x - self.x
            gain = (step * (pull + self.pull) / 2 - penalty * (x.abs() - self.x.abs())).sum()
            noise, left = self.rounding @ step.abs(), excess_at(x, pull)
            if gain > noise or (gain >= -noise and left.max() < worst / 2):
                self.x, self.pull, excess, cautious = x, pull, left, False
            else:
                # A bold round can lose, and updates gather rounding. A cautious one that gains nothing is the end.
                self.inverse.reset(active.nonzero()[:, 0])
                if cautious:
                    break
                cautious = True
            expected_pull = None
        return self.x

    def response(self, right: Tensor) -> Tensor:
        """P⁻¹ · right within the entries that are free to move, and zero elsewhere."""
        entries = self.inverse.entries
        return torch.zeros_like(right).index_add_(0, entries, self.inverse.solve(right[entries].T).T)

    def _active(self) -> Tensor:
        return (self.x != 0) | self.unpenalised

    def _entering(self, excess: Tensor, cautious: bool) -> Tensor:
        wanting, count = (excess > 0).nonzero()[:, 0], self.inverse.count
        room = 1 if cautious else max(min(max(count, 8), self.quadratic.rank - count), 1)
        return wanting if len(wanting) <= room else wanting[(excess / self.norms)[wanting].topk(room).indices]

    def _round(self, entering: Tensor, signs: Tensor, penalty: Tensor, cautious: bool) -> Tensor:
        """The minimum over the active and entering entries with these signs, less those that cannot keep theirs."""
        inverse = self.inverse
        if len(entering) and not inverse.add(entering):
            cautious = True  # the step is then long, and must end where the first entry reaches zero
        entries = inverse.entries
        signs = signs.masked_fill_(self.unpenalised, 0)[entries]
        here = self.x[entries] * inverse.live
        goal = here + inverse.solve(self.pull[entries] - penalty[entries] * signs)
        while (crossing := (goal * signs <= 0) & (signs != 0) & inverse.live).any():
            if cautious:
                fractions = torch.where(crossing, (here / (here - goal)).nan_to_num(0), 2)
                here, crossing = here.lerp(goal, fractions.min()), fractions <= fractions.min()
            goal = inverse.remove(crossing.nonzero()[:, 0], goal)
        return torch.zeros_like(self.x).index_add_(0, entries, goal)
